"""A folder of photos as samples without objects."""

from functools import partial
from pathlib import Path

from owseg.core.errors import InputError
from owseg.core.images import read_image, size_of
from owseg.core.instances import Instances
from owseg.core.parallel import in_parallel
from owseg.core.sample import Sample
from owseg.datasets.sources import list_sources


def folder_samples(
    folder: Path, is_upright: bool, workers: int | None = None
) -> tuple[list[Sample], list[str]]:
    """Return the photos that can be read, and a message for each of the others."""
    listed = list_sources([folder])
    read = partial(_sample, listed.root or folder, is_upright)
    results = list(in_parallel(read, list(listed.images), workers, "Checking"))
    failures = [each for each in results if isinstance(each, str)]
    return [each for each in results if isinstance(each, Sample)], listed.problems + failures


def _sample(folder: Path, is_upright: bool, name: str) -> Sample | str:
    try:
        size = size_of(read_image(folder / name, is_upright))
    except InputError as error:
        return str(error)
    return Sample(name, (name,), size, Instances.empty(size), folder / name, is_upright)
