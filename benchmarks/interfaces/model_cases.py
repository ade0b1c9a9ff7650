"""The interfaces that run the default model, against the least work that each has to do."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path

from inputs import DENSE, FEW, crowded_photo
from timing import Case, writing

import owseg
from owseg.datasets.loading import read_dataset

ENCODING = "`model.encode`"
PREDICTING = "`model.predict` of each"


@cache
def warm_model(work: Path) -> owseg.Model:
    model = owseg.load(device="cpu", threads=1)
    model.encode(photos(work)[0]).prompt(points=[(1, 1)])
    model.predict(photos(work)[0])
    return model


def photos(work: Path) -> list[Path]:
    return sorted((FEW.folder(work) / "images").iterdir())


def each_of(work: Callable[[Path], object], paths: Iterable[Path]) -> Callable[[], object]:
    return lambda: [work(path) for path in paths]


def predicting(work: Path) -> Iterator[Case]:
    model, few, large = warm_model(work), photos(work), DENSE.folder(work) / "images/0.jpg"
    usual = partial(model.encode, few[0])
    inputs = {"640 x 480": few[0], "24 megapixels": large, "288 coins": crowded_photo(work)}
    for title, path in inputs.items():
        ours = partial(model.predict, path)
        yield Case("`model.predict`", title, ours, f"{ENCODING} at 640 x 480", usual)
    ours = partial(model.predict, few[0], 1000)
    yield Case("`model.predict`", "1,000 proposals", ours, f"{ENCODING} at 640 x 480", usual)
    ours, plain = partial(model.predict_batch, few), each_of(model.predict, few)
    yield Case("`model.predict_batch`", "3 photos", ours, PREDICTING, plain)
    for title, paths in (("3 photos", few), ("24 megapixels", [large])):
        ours = writing(partial(owseg.predict, paths, model=model))
        yield Case("`predict`", title, ours, PREDICTING, each_of(model.predict, paths))
    ours = partial(owseg.evaluate, FEW.folder(work) / "instances.json", model=model)
    plain = each_of(partial(model.predict, proposals=300), few)
    yield Case("`evaluate` a model", FEW.title, ours, PREDICTING, plain)


def asking(work: Path) -> Iterator[Case]:
    model = warm_model(work)
    for each, title in ((FEW, "640 x 480"), (DENSE, "24 megapixels")):
        sample = read_dataset(each.folder(work) / "instances.json", photos=True).samples[0]
        encode, objects = partial(model.encode, sample.path), sample.objects
        image, (height, width) = encode(), sample.size
        click = partial(image.prompt, points=[(width / 2, height / 2)])
        yield Case("`image.prompt`, a click", title, click, ENCODING, encode)
        title = f"{title}, {len(objects):,} masks"
        yield Case("`image.describe`", title, partial(image.describe, objects), ENCODING, encode)


def examples(work: Path) -> Iterator[Case]:
    model = warm_model(work)
    for each in (FEW, DENSE):
        folder = each.folder(work)
        ours = partial(model.with_examples, folder / "instances.json")
        plain = each_of(partial(model.predict, proposals=300), list((folder / "images").iterdir()))
        yield Case("`model.with_examples`", each.title, ours, PREDICTING, plain)


def training(work: Path) -> Iterator[Case]:
    model, data = warm_model(work), FEW.folder(work) / "instances.json"
    ours = writing(partial(owseg.train, data, steps=3, device="cpu"))
    yield Case(
        "`train`, 3 steps", FEW.title, ours, PREDICTING, each_of(model.predict, photos(work))
    )


PARTS = {"predict": predicting, "prompt": asking, "examples": examples, "train": training}
