"""Reading and checking safetensors files, for torch or for ONNX Runtime.

Each file states its own format version. A folder's files cannot be replaced at once, so a run
that is killed while it writes a checkpoint may hold files of two versions.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from safetensors import SafetensorError, safe_open

from owseg.core.errors import InputError, unreadable
from owseg.inference.migrations import current_name
from owseg.inference.model_folder import WEIGHTS, ModelRecord, check_version, read_record


def read_weights(path: Path, framework: Literal["pt", "np"]) -> dict[str, Any]:
    """Read a file in a model folder, with its tensors under today's names."""
    try:
        with safe_open(path, framework) as file:
            version = int((file.metadata() or {}).get("format_version", 1))
            tensors = {key: file.get_tensor(key) for key in file.offset_keys()}
    except (OSError, SafetensorError) as error:
        raise unreadable(path, error) from error
    check_version(path, version)
    # Such a model would find nothing in any photo, with no error. Only NaN differs from itself.
    if path.name == WEIGHTS and any((value != value).any() for value in tensors.values()):
        raise InputError(f"{path} is damaged (some of its weights are NaN). Copy it again.")
    if version == 1:
        method = read_record(path.parent).method
        return {current_name(method, key): value for key, value in tensors.items()}
    return tensors


def check_encoders(folder: Path, record: ModelRecord, hashes: Mapping[str, str]) -> None:
    """Trained heads give nonsense, and no error, on any weights but the ones they learned from."""
    for name, sha256 in hashes.items():
        if sha256 not in record.encoders.values():
            raise InputError(
                f"The weights of {name} are not the ones that {folder} was trained on.\n"
                f"Its {WEIGHTS} was changed or damaged. Restore the one whose SHA-256 is in "
                "model.json, or train the model again."
            )


def check_shapes(
    source: Path, expected: Mapping[str, Sequence[int]], stored: Mapping[str, Sequence[int]]
) -> None:
    one, other = ({(name, tuple(each[name])) for name in each} for each in (expected, stored))
    if misfits := sorted(name for name, _ in one ^ other):
        raise InputError(
            f"The weights in {source} do not fit these settings, starting with {misfits[0]}.\n"
            "Keep the encoders and widths that they were trained with, and switch on no new head."
        )
