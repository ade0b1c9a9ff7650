"""`owseg export`."""

import owseg
from owseg.cli import options


def export(
    output: options.Output, model: options.ModelName = None, settings: options.Changes = None
) -> None:
    """Write a model as ONNX, to run without torch, and check it against the original."""
    run = owseg.export(**options.forwarded(locals()))
    for check in run.checks:
        print(f"{check.image + ':':<10}{check.matched} of the best {check.masks} masks agree")
    print(f"Model:    {run.model}")
