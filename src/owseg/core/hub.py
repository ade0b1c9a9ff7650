"""Files from the Hugging Face Hub, downloaded once and then read from its cache."""

from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError, RepositoryNotFoundError

from owseg.core.errors import InputError
from owseg.core.progress import log


def fetch(names: Sequence[str], files: Sequence[str]) -> list[Path]:
    """Give, for each Hub repository or local folder in `names`, a folder that holds `files`."""
    folders = {name: folder for name in names if (folder := _on_disk(name, files))}
    for name in [name for name in names if name not in folders]:
        log.info(f"Downloading {name} from the Hugging Face Hub, this once.")
        try:
            folders[name] = _download(name, files, local_files_only=False)
        except RepositoryNotFoundError as error:
            raise InputError(
                f"{name} is neither a folder here nor a repository on the Hub."
            ) from error
        except Exception as error:  # What the client raises depends on its HTTP library.
            lacking = [other for other in names if other not in folders]
            commands = " and ".join(f"`hf download {other} {' '.join(files)}`" for other in lacking)
            raise InputError(
                f"{name} is neither a folder here nor in the Hub's cache, and downloading it "
                f"failed ({type(error).__name__}).\n"
                f"Where there is a network, run {commands}, "
                "then copy ~/.cache/huggingface/hub here."
            ) from error
    return [folders[name] for name in names]


def _on_disk(name: str, files: Sequence[str]) -> Path | None:
    """Cached files are used without asking the Hub, so that an offline machine never waits."""
    if all((Path(name) / file).is_file() for file in files):
        return Path(name)
    try:
        return _download(name, files, local_files_only=True)
    except LocalEntryNotFoundError:
        return None
    except ValueError as error:
        raise InputError(
            f"{name} is neither a folder with {' and '.join(files)} nor a Hub name."
        ) from error


def _download(name: str, files: Sequence[str], local_files_only: bool) -> Path:
    paths = [hf_hub_download(name, file, local_files_only=local_files_only) for file in files]
    return Path(paths[-1]).parent
