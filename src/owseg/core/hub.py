"""Files from the Hugging Face Hub, downloaded once and then read from its cache."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError

from owseg.core.errors import InputError


def fetch(name: str, files: Sequence[str]) -> Path:
    """Return a folder that holds `files` of the Hub repository, or local folder, `name`."""
    if all((Path(name) / file).is_file() for file in files):
        return Path(name)
    # Cached files are used without asking the Hub, so that a machine that is offline never waits.
    with suppress(LocalEntryNotFoundError, ValueError):
        return _download(name, files, local_files_only=True)
    try:
        return _download(name, files, local_files_only=False)
    except Exception as error:  # What the client raises depends on its version and HTTP library.
        raise InputError(
            f"{name} is not on this machine and could not be downloaded "
            f"({type(error).__name__}).\n"
            f"Where there is a network, run `hf download {name} {' '.join(files)}`, "
            "then copy ~/.cache/huggingface/hub to this machine."
        ) from error


def _download(name: str, files: Sequence[str], local_files_only: bool) -> Path:
    paths = [hf_hub_download(name, file, local_files_only=local_files_only) for file in files]
    return Path(paths[-1]).parent
