"""Files from the Hugging Face Hub, downloaded once and then read from its cache."""

import errno
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

# The rest of it is imported only for a download, since it loads an HTTP client.
from huggingface_hub import constants

from owseg.core.errors import InputError, is_out_of_memory
from owseg.core.progress import log
from owseg.core.storage.files import cached_sha256


@dataclass(frozen=True)
class Pin:
    """The version of a repository that is wanted, as far as it is known.

    Attributes:
        revision: the commit to download. Without it, that is the latest.
        sha256: the hash of its weights. Any cached commit that has those weights will do.
        folder: a model's own copy, which is used in place of any other.
        megabytes: the size of a large download, which is stated before it starts.
    """

    revision: str | None = None
    sha256: str | None = None
    folder: Path | None = None
    megabytes: int | None = None


PINS = {
    "facebook/sam2.1-hiera-tiny": Pin(
        "de431c4043854a71d8101e17995dfe596bf101a5",
        "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7",
    ),
    "facebook/dinov2-small": Pin(
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
    "facebook/dinov2-base": Pin(
        "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
        megabytes=346,
    ),
    "google/siglip-base-patch16-224": Pin(
        "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
        "2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8",
        megabytes=815,
    ),
    "timm/resnet50.tv_in1k": Pin(
        "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
        "5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888",
    ),
}
"""The encoders of the shipped models, words and papers' recipes. An upload must not change them."""


def fetch(
    names: Sequence[str], files: Sequence[str], pins: Mapping[str, Pin] | None = None
) -> list[Path]:
    """Return, for each Hub repository or local folder in `names`, a folder that holds `files`.

    Cached files are used without asking the Hub, so that an offline machine never waits. Cached
    weights that do not have their pinned hash are downloaded again.

    Args:
        names: a repository's may end in `@revision`. A branch, such as `@main`, is looked up anew.
        files: their names, with the weights last.
        pins: the versions that a stored model recorded, by name.
    """
    wanted = {name: _pin_for(name, pins or {}) for name in names}
    folders = {name: folder for name in names if (folder := _on_disk(name, files, wanted[name]))}
    missing = [name for name in wanted if name not in folders]
    for name in missing:
        _check_name(name, files)
    for name in missing:
        size = f" ({wanted[name].megabytes} MB)" if wanted[name].megabytes else ""
        log.info(f"Downloading {name}{size} from the Hugging Face Hub, this once.")
        try:
            folders[name] = _download(name, files, wanted[name].revision)
        except Exception as error:  # What the client raises depends on its HTTP library.
            if is_out_of_memory(error):
                raise
            lacking = {other: pin for other, pin in wanted.items() if other not in folders}
            raise InputError(_explained(error, name, files, lacking)) from error
    for name, pin in wanted.items():
        weights = folders[name] / files[-1]
        is_pinned = pin.sha256 and pin.revision and pin.revision == revision_of(name, folders[name])
        if is_pinned and name not in missing and cached_sha256(weights) != pin.sha256:
            download_again(name, weights, "its SHA-256 has changed")
    return [folders[name] for name in names]


def download_again(name: str, file: Path, damage: str) -> None:
    """Replace a damaged file that `fetch` found for `name`, or say how to.

    Deleting a link would not help, since the Hub's client points it at the same data again.
    """
    from huggingface_hub import hf_hub_download

    fault, revision = f"{file} is damaged ({damage}).", revision_of(name, file.parent)
    if revision is None:
        raise InputError(f"{fault} Copy it again.")
    log.warning(f"{fault} Downloading it again.")
    try:
        # In a cache without links, older clients leave a file that exists in place.
        if not file.is_symlink():
            file.unlink()
        hf_hub_download(_repository(name), file.name, revision=revision, force_download=True)
    except Exception as error:  # What the client raises depends on its HTTP library.
        raise InputError(
            f"{fault} Downloading it failed ({type(error).__name__}).\n"
            f"Where there is a network, run: {_command(name, [file.name], revision)} "
            "--force-download"
        ) from error


def revision_of(name: str, folder: Path) -> str | None:
    """Return the commit of the folder that `fetch` found for `name`, unless it is a local one."""
    return folder.name if folder != Path(name) and folder.parent.name == "snapshots" else None


def _pin_for(name: str, recorded: Mapping[str, Pin]) -> Pin:
    """A model may record a hash and no commit. Ours is the right one if the hashes agree."""
    ours = PINS.get(name, Pin(name.partition("@")[2] or None))
    theirs = recorded.get(name, Pin())
    if theirs.folder:
        return theirs
    is_ours = theirs.revision in (None, ours.revision) and theirs.sha256 in (None, ours.sha256)
    return ours if is_ours else theirs


def _repository(name: str) -> str:
    return name.partition("@")[0]


def _on_disk(name: str, files: Sequence[str], pin: Pin) -> Path | None:
    def is_complete(folder: Path) -> bool:
        return all((folder / file).is_file() for file in files)

    if pin.folder and not is_complete(pin.folder):
        raise InputError(f"{pin.folder} must hold {' and '.join(files)}. Copy the model again.")
    if pin.folder:
        return pin.folder
    if is_complete(Path(name)):
        return Path(name)
    # The cache is read directly, because a download by commit leaves no branch to look up.
    repository = Path(constants.HF_HUB_CACHE, f"models--{_repository(name).replace('/', '--')}")
    cached = {each.name: each for each in repository.glob("snapshots/*") if is_complete(each)}
    if pin.revision in cached:
        return cached[pin.revision]
    if pin.revision and not pin.sha256:
        return None
    main = repository / "refs/main"
    latest = main.read_text() if main.is_file() else None
    for revision in sorted(cached, key=lambda each: (each != latest, each)):
        if pin.sha256 is None or pin.sha256 == cached_sha256(cached[revision] / files[-1]):
            return cached[revision]
    return None


def _check_name(name: str, files: Sequence[str]) -> None:
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(_repository(name))
    except ValueError as error:
        raise InputError(
            f"{name} is neither a folder with {' and '.join(files)} nor a Hub name."
        ) from error


def _download(name: str, files: Sequence[str], revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    for file in files:
        path = Path(hf_hub_download(_repository(name), file, revision=revision))
        folder = path.parents[file.count("/")]
        revision = folder.name  # All files come from one commit, even during an upload.
    return folder


def _explained(
    error: Exception, name: str, files: Sequence[str], lacking: Mapping[str, Pin]
) -> str:
    from huggingface_hub import errors

    match error:
        case OSError(errno=errno.EACCES | errno.EROFS | errno.ENOSPC | errno.ENOTDIR):
            return (
                f"{name} cannot be stored in {constants.HF_HUB_CACHE} ({error.strerror}).\n"
                "Set HF_HOME to a folder that can be written, and has room."
            )
        case errors.GatedRepoError():
            return f"{name} is gated. Accept its terms on the Hub, then run: hf auth login"
        case errors.RepositoryNotFoundError():
            return (
                f"{name} is neither a folder here nor a repository on the Hub.\n"
                "If it is private, run: hf auth login"
            )
        case errors.RevisionNotFoundError():
            return (
                f"{name} has no revision {lacking[name].revision} on the Hub.\n"
                f"If its latest weights are the same, this will do: {_command(name, files, None)}"
            )
    # A mirror of the Hub answers a plain 404, which the client reports as a failed connection.
    answer = getattr(error.__cause__, "response", None)
    if isinstance(error, errors.RemoteEntryNotFoundError) or (answer and answer.status_code == 404):
        return f"The Hub has no {name} that holds both {' and '.join(files)}."
    commands = "; ".join(_command(other, files, pin.revision) for other, pin in lacking.items())
    return (
        f"{name} is neither a folder here nor in the Hub's cache, and downloading it failed "
        f"({type(error).__name__}).\n"
        f"Where there is a network, run this and copy ~/.cache/huggingface/hub here: {commands}"
    )


def _command(name: str, files: Sequence[str], revision: str | None) -> str:
    command = f"hf download {_repository(name)} {' '.join(files)}"
    return f"{command} --revision {revision}" if revision else command
