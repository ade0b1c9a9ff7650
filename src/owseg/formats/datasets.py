"""Finding a dataset's annotation file and its images."""

from dataclasses import replace
from pathlib import Path

from PIL import Image

from owseg.core.errors import InputError
from owseg.core.images import PathLike, read_image, size_of
from owseg.core.progress import log
from owseg.core.sample import Dataset, Sample
from owseg.formats.coco import read_coco


def read_dataset(data: PathLike) -> Dataset:
    """Read an annotation file, or the only one in a dataset's folder. No image is opened."""
    path = Path(data)
    if path.is_dir():
        files = annotation_files(path)
        if len(files) != 1:
            listed = f" ({', '.join(file.name for file in files[:5])})" if files else ""
            raise InputError(
                f"{path} holds {len(files) or 'no'} JSON files{listed}. Name the COCO file itself."
            )
        path = files[0]
    return read_coco(path)


def annotation_files(folder: Path) -> list[Path]:
    files = [*folder.glob("*.[jJ][sS][oO][nN]"), *folder.glob("annotations/*.json")]
    return sorted(file for file in files if not file.name.startswith("."))


def with_images(dataset: Dataset, images: PathLike | None = None) -> Dataset:
    """Set each sample's path, looking under `images` or else in the usual places."""
    folders = [Path(images)] if images is not None else _usual_folders(dataset)
    folders = [folder for folder in dict.fromkeys(folders) if folder.is_dir()]
    paths = [_find(sample, folders) for sample in dataset.samples]
    missing = [sample for sample, path in zip(dataset.samples, paths, strict=True) if not path]
    if missing:
        first = missing[0].names[0] if missing[0].names else f"image {missing[0].id}, with no name"
        where = images or ", ".join(map(str, folders))
        raise InputError(
            f"{dataset.source}: {len(missing)} of its {len(paths)} images are not in {where}. "
            f"The first is {first}.\nPass their folder as --images."
        )
    samples = [replace(s, path=path) for s, path in zip(dataset.samples, paths, strict=True)]
    return replace(dataset, samples=samples)


def read_photo(sample: Sample) -> Image.Image:
    """Read a sample's image, which must have the size that its masks were drawn at."""
    assert sample.path is not None
    image = read_image(sample.path)
    if size_of(image) != sample.size:
        raise InputError(
            f"{sample.path} is {image.width}x{image.height} once any EXIF rotation is applied, but "
            f"its annotations are for {sample.size[1]}x{sample.size[0]}.\n"
            "Use the copy that was annotated, and remove its EXIF tag if it was shown unrotated."
        )
    return image


def warn_of_many_crowds(dataset: Dataset) -> None:
    """CVAT and supervision mark ordinary RLE masks as crowds. In COCO, 1% are."""
    crowds = sum(int(sample.objects.is_crowd.sum()) for sample in dataset.samples)
    total = sum(len(sample.objects) for sample in dataset.samples)
    if crowds > 0.05 * total:
        log.warning(
            f"{dataset.source}: {crowds} of {total} annotations are crowds, and are ignored. "
            'If they are single objects, set their "iscrowd" to 0.'
        )


def _usual_folders(dataset: Dataset) -> list[Path]:
    here, stem = dataset.source.parent, dataset.source.stem
    above = here.absolute().parent
    split = stem.rpartition("_")[2]  # instances_val2017.json belongs with val2017/.
    stated = [dataset.image_folder] if dataset.image_folder else []
    beside = [here / stem, here / split, here / "images" / split, here / "images", here]
    return [*stated, *beside, above / split, above / "images" / split, above / "images", above]


def _find(sample: Sample, folders: list[Path]) -> Path | None:
    candidates = (folder / name for folder in folders for name in sample.names)
    return next((path for path in candidates if path.is_file()), None)
