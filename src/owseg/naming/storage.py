"""Fitted examples or embedded words as a safetensors file."""

import json
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from owseg.core.errors import unreadable
from owseg.core.storage.files import replacing
from owseg.formats.annotations import UNNAMED
from owseg.inference.model_folder import FORMAT_VERSION, check_version
from owseg.naming import siglip
from owseg.naming.chooser import Chooser
from owseg.naming.fitted import Examples
from owseg.naming.namer import Namer
from owseg.naming.regression import KernelRidge
from owseg.naming.selector import Selector
from owseg.naming.words import Words

Arrays = dict[str, NDArray[Any]]

WORD_FIELDS = ("phrases", "owners", "things", "mean_mask")


def write_examples(path: Path, chooser: Chooser, self_contained: bool = False) -> None:
    """Write examples or words. `self_contained` adds what words would otherwise download."""
    if isinstance(chooser, Words):
        arrays = {f"words.{name}": getattr(chooser, name) for name in WORD_FIELDS}
        about: dict[str, Any] = {"has_tower": self_contained or bool(chooser.own_tower)}
        arrays |= siglip.image_tower(chooser.tower) if about["has_tower"] else {}
    else:
        assert isinstance(chooser, Examples)
        arrays, about = _fields_of(chooser)
    about |= {
        "format_version": FORMAT_VERSION,
        "digest": chooser.digest,
        "class_ids": chooser.class_ids,
    }
    # safetensors writes an array's memory as it lies, and takes it for row-major.
    row_major = {
        name: values.astype(values.dtype, "C", copy=False) for name, values in arrays.items()
    }
    with replacing(path) as scratch:
        scratch.write_bytes(save(row_major, {"examples": json.dumps(about)}))


def read_examples(path: Path) -> Chooser:
    try:
        with safe_open(path, "numpy") as file:
            about = json.loads((file.metadata() or {})["examples"])
            names = [name for name in file.offset_keys() if not name.startswith(siglip.IMAGE_TOWER)]
            arrays = {name: file.get_tensor(name) for name in names}
        check_version(path, about["format_version"])
        if "words.phrases" not in arrays:
            return _examples_from(arrays, about)
        return Words(
            **{name: arrays[f"words.{name}"] for name in WORD_FIELDS},
            class_ids=about["class_ids"],
            digest=about["digest"],
            own_tower=path.absolute() if about["has_tower"] else None,
        )
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise unreadable(path, error) from error


def _fields_of(examples: Examples) -> tuple[Arrays, dict[str, Any]]:
    namer, selector = examples.namer, examples.selector
    arrays = {
        "namer.centre": namer.centre,
        "namer.scale": namer.scale,
        "namer.rows": namer.votes.rows,
        "namer.weights": namer.votes.weights,
    }
    about = {"classes": namer.classes, "least_kernel": namer.least_kernel}
    if selector:
        arrays["selector.centre"] = selector.centre
        arrays["selector.rows"] = selector.corrections.rows
        arrays["selector.weights"] = selector.corrections.weights
        about |= {"top_score": selector.top_score, "margin": selector.margin}
    return arrays, about


def _examples_from(arrays: Arrays, about: dict[str, Any]) -> Examples:
    votes, selector = KernelRidge(arrays["namer.rows"], arrays["namer.weights"]), None
    centre, scale, class_ids = arrays["namer.centre"], arrays["namer.scale"], about["class_ids"]
    namer = Namer(tuple(about["classes"]), centre, scale, votes, about["least_kernel"])
    if "top_score" in about:
        corrections = KernelRidge(arrays["selector.rows"], arrays["selector.weights"])
        centre = arrays["selector.centre"]
        selector = Selector(centre, about["top_score"], corrections, about["margin"])
    else:  # Version 2 listed this class only for models that were trained on partial labels.
        class_ids.setdefault(UNNAMED, max(class_ids.values()) + 1)
    return Examples(namer, selector, class_ids, about["digest"])
