"""The interfaces that need no model, against plain scripts on pycocotools and Pillow."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from inputs import DENSE, FEW, MANY, SCORED, SMALL
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from skimage.segmentation import felzenszwalb
from timing import Case, writing

from owseg import Masks, check, convert, evaluate, parts, view
from owseg.datasets.loading import read_dataset
from owseg.formats.writers import WRITERS, output_of

READING = "Plain reading"
READ_BACK = ("coco", "yolo", "cvat", "label-studio", "labelme", "id-maps")


def read_masks(folder: Path) -> list[dict]:
    coco = COCO(folder / "instances.json")
    return [coco.annToRLE(each) for each in coco.anns.values()]


def read_all(folder: Path) -> None:
    read_masks(folder)
    for path in (folder / "images").iterdir():
        with Image.open(path) as photo:
            photo.load()


def save_boxes(folder: Path, output: Path) -> None:
    coco = COCO(folder / "instances.json")
    output.mkdir()
    for image in coco.imgs.values():
        with Image.open(folder / "images" / image["file_name"]) as photo:
            for each in coco.imgToAnns[image["id"]]:
                x, y, width, height = each["bbox"]
                photo.crop((x, y, x + width, y + height)).save(output / f"{each['id']}.png")


def coco_evaluate(folder: Path) -> None:
    truth = COCO(folder / "instances.json")
    results = truth.loadRes(str(folder / "results.json"))
    for kind in ("segm", "bbox"):
        scorer = COCOeval(truth, results, kind)
        scorer.params.useCats, scorer.params.maxDets = 0, [1, 10, 100, 300, 1000]
        scorer.evaluate()
        scorer.accumulate()


def loading(work: Path) -> Iterator[Case]:
    for each in (SMALL, MANY):
        folder = each.folder(work)
        ours = partial(read_dataset, folder / "instances.json")
        yield Case("Loading COCO", each.title, ours, "pycocotools", partial(read_masks, folder))
    for each in (SMALL, DENSE):
        folder = each.folder(work)
        ours = partial(check, folder / "instances.json")
        yield Case("`check`", each.title, ours, READING, partial(read_all, folder))


def formats(work: Path) -> Iterator[Case]:
    for name in READ_BACK:
        for each in (SMALL, DENSE):
            folder = each.folder(work)
            if not (converted := folder / "converted" / output_of(name)).exists():
                convert(folder / "instances.json", folder / "converted", formats=name)
            title = f"`check` of {'COCO as RLE' if name == 'coco' else name}"
            ours = partial(check, converted)
            yield Case(title, each.title, ours, READING, partial(read_all, folder))


def converting(work: Path) -> Iterator[Case]:
    for name in WRITERS:
        for each in (SMALL, DENSE):
            folder = each.folder(work)
            ours = writing(partial(convert, folder / "instances.json", formats=name))
            baseline = READING, partial(read_all, folder)
            if name == "cutouts":
                baseline = "Saving each box as PNG", writing(partial(save_boxes, folder))
            yield Case(f"`convert` to {name}", each.title, ours, *baseline)


def evaluating(work: Path) -> Iterator[Case]:
    for each in (SMALL, SCORED):
        folder = each.folder(work)
        ours = partial(evaluate, folder / "instances.json", predictions=folder / "results.json")
        peer = partial(coco_evaluate, folder)
        yield Case("`evaluate` a file", each.title, ours, "COCOeval, masks and boxes", peer)


def viewing(work: Path) -> Iterator[Case]:
    for each in (SMALL, DENSE):
        folder = each.folder(work)
        ours = writing(partial(view, folder / "instances.json"))
        yield Case("`view`", each.title, ours, READING, partial(read_all, folder))


def making_parts(work: Path) -> Iterator[Case]:
    def segment(folder: Path) -> None:
        for path in folder.iterdir():
            with Image.open(path) as photo:
                photo.thumbnail((640, 640))
                felzenszwalb(np.asarray(photo), scale=50, sigma=0.8, min_size=10)

    writing(partial(parts, FEW.folder(work) / "images"))()  # This compiles the kernels.
    for each in (FEW, DENSE):
        folder = each.folder(work) / "images"
        ours, peer = writing(partial(parts, folder)), partial(segment, folder)
        yield Case("`parts`", each.title, ours, "One `felzenszwalb` at 640 px", peer)


def masks(work: Path) -> Iterator[Case]:
    for each, title in ((SMALL, "150 masks"), (DENSE, "1,000 at 24 MP")):
        records = read_masks(each.folder(work))
        ours = Masks(tuple(record["counts"] for record in records), each.size)
        pairs = {
            "areas": (ours.areas, partial(_areas, records)),
            "boxes": (ours.boxes, partial(coco_mask.toBbox, records)),
            "iou": (partial(ours.iou, ours), partial(_iou, records)),
            "union": (ours.union, partial(coco_mask.merge, records)),
        }
        for name, (own, peer) in pairs.items():
            yield Case(f"`Masks.{name}`", title, own, "pycocotools", peer)
        if each is DENSE:
            ours, records, title = ours[:5], records[:5], "5 at 24 MP"
        decode = partial(coco_mask.decode, records)
        yield Case("`Masks.dense`", title, ours.dense, "pycocotools", decode)
        encode = partial(Masks.from_dense, pixels := ours.dense())
        yield Case("`Masks.from_dense`", title, encode, "pycocotools", partial(_encode, pixels))


def _areas(records: list[dict]) -> list[int]:
    return [coco_mask.area(record) for record in records]


def _iou(records: list[dict]) -> np.ndarray:
    return coco_mask.iou(records, records, [0] * len(records))


def _encode(pixels: np.ndarray) -> list[dict]:
    return [coco_mask.encode(np.asfortranarray(mask.view(np.uint8))) for mask in pixels]


PARTS = {
    "loading": loading,
    "formats": formats,
    "convert": converting,
    "evaluate": evaluating,
    "view": viewing,
    "parts": making_parts,
    "masks": masks,
}
