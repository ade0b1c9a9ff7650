"""A plot of recall against the number of predictions per image."""

import io
from pathlib import Path

from owseg.core.errors import UsageError, check_links
from owseg.core.extras import require
from owseg.core.storage.files import remove_partial_versions, replacing
from owseg.evaluation.metrics import Tally

SUFFIXES = (".png", ".svg", ".pdf")


def check_plot(path: Path) -> None:
    require("plot", "Drawing a `plot`")
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"`plot` takes a file that ends in {', '.join(SUFFIXES)}, not {path}.")
    if path.exists() or path.is_symlink():
        raise UsageError(f"{path} exists. Give `plot` another file, or delete it.")
    check_links(path)


def plot_recall(path: Path, masks: Tally, boxes: Tally) -> None:
    from matplotlib.figure import Figure  # It takes a second to load.

    figure = Figure((6, 4), dpi=150, layout="constrained")
    axes = figure.add_subplot(
        xscale="log", xlabel="Predictions per image", ylabel="Average recall (%)"
    )
    for name, tally in (("Masks", masks), ("Boxes", boxes)):
        if curve := tally.curve():
            axes.plot(list(curve), list(curve.values()), marker="o", label=name)
            axes.legend()
    classes = "unseen classes" if boxes.seen else "all classes"
    axes.set(
        title=f"Protocol {boxes.protocol.name}, {classes}, {boxes.objects} objects", ylim=(0, None)
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    picture = io.BytesIO()
    figure.savefig(picture, format=path.suffix[1:].lower())
    remove_partial_versions(path)
    with replacing(path) as scratch:
        scratch.write_bytes(picture.getvalue())
        check_plot(path)  # The file may have appeared while the model ran.
