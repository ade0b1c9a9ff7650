"""Fitted examples as a safetensors file."""

import json
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from owseg.core.errors import unreadable
from owseg.core.storage.files import replacing
from owseg.formats.annotations import UNNAMED
from owseg.inference.model_folder import FORMAT_VERSION, check_version
from owseg.naming.fitted import Examples
from owseg.naming.namer import Namer
from owseg.naming.regression import KernelRidge
from owseg.naming.selector import Selector


def write_examples(path: Path, examples: Examples) -> None:
    namer, selector = examples.namer, examples.selector
    arrays = {
        "namer.centre": namer.centre,
        "namer.scale": namer.scale,
        "namer.rows": namer.votes.rows,
        "namer.weights": namer.votes.weights,
    }
    about = {
        "format_version": FORMAT_VERSION,
        "digest": examples.digest,
        "class_ids": examples.class_ids,
        "classes": namer.classes,
        "least_kernel": namer.least_kernel,
    }
    if selector:
        arrays["selector.centre"] = selector.centre
        arrays["selector.rows"] = selector.corrections.rows
        arrays["selector.weights"] = selector.corrections.weights
        about |= {"top_score": selector.top_score, "margin": selector.margin}
    # safetensors writes an array's memory as it lies, and takes it for row-major.
    row_major = {name: values.copy("C") for name, values in arrays.items()}
    with replacing(path) as scratch:
        scratch.write_bytes(save(row_major, {"examples": json.dumps(about)}))


def read_examples(path: Path) -> Examples:
    try:
        with safe_open(path, "numpy") as file:
            about = json.loads((file.metadata() or {})["examples"])
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        check_version(path, about["format_version"])
        votes, selector = KernelRidge(arrays["namer.rows"], arrays["namer.weights"]), None
        if "top_score" in about:
            corrections = KernelRidge(arrays["selector.rows"], arrays["selector.weights"])
            centre = arrays["selector.centre"]
            selector = Selector(centre, about["top_score"], corrections, about["margin"])
        centre, scale = arrays["namer.centre"], arrays["namer.scale"]
        namer = Namer(tuple(about["classes"]), centre, scale, votes, about["least_kernel"])
        class_ids = about["class_ids"]
        if not selector:  # Version 2 listed this class only for models trained on partial labels.
            class_ids.setdefault(UNNAMED, max(class_ids.values()) + 1)
        return Examples(namer, selector, class_ids, about["digest"])
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise unreadable(path, error) from error
