"""The safetensors files of model folders and checkpoints.

Each file states its own format version. A folder's files cannot be replaced at once, so a run
that is killed while it writes a checkpoint may hold files of two versions.
"""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from owseg.core.errors import InputError
from owseg.core.files import replacing
from owseg.inference.migrations import current_name
from owseg.inference.model_folder import FORMAT_VERSION, check_version, read_record


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read a file in a model folder, with its tensors under today's names."""
    try:
        with safe_open(path, "pt") as file:
            version = int((file.metadata() or {}).get("format_version", 1))
            tensors = {key: file.get_tensor(key) for key in file.offset_keys()}
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). Copy it again.") from error
    check_version(path, version)
    if version == 1:
        method = read_record(path.parent).method
        return {current_name(method, key): value for key, value in tensors.items()}
    return tensors


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    on_host = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
    with replacing(path) as scratch:
        scratch.write_bytes(save(on_host, {"format_version": str(FORMAT_VERSION)}))
