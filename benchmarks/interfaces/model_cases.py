"""The interfaces that run the default model, against the least work that each has to do."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path

import httpx
from inputs import DENSE, FEW, Input, crowded_photo
from timing import Case, writing

import owseg
from owseg.app.serving.serve import serving
from owseg.datasets.loading import read_dataset

ENCODING = "`model.encode`"
PREDICTING = "`model.predict` of each"


@cache
def warm_model(work: Path) -> owseg.Model:
    model = owseg.load(device="cpu", threads=1)
    model.encode(photos(work)[0]).prompt(points=[(1, 1)])
    model.predict(photos(work)[0])
    return model


def photos(work: Path, dataset: Input = FEW) -> list[Path]:
    return sorted((dataset.folder(work) / "images").iterdir())


def each_of(work: Callable[[Path], object], paths: Iterable[Path]) -> Callable[[], object]:
    return lambda: [work(path) for path in paths]


def single_photos(work: Path) -> Iterator[Case]:
    model, small, large = warm_model(work), photos(work)[0], photos(work, DENSE)[0]
    requests = [
        ("`model.predict`", "640 x 480", small, None),
        ("`model.predict`", DENSE.title, large, None),
        ("`model.predict`, many masks", "288 coins", crowded_photo(work), None),
        ("`model.predict`, many masks", "1,000 proposals", small, 1000),
    ]
    for interface, title, path, proposals in requests:
        ours = partial(model.predict, path, proposals)
        yield Case(interface, title, ours, ENCODING, partial(model.encode, path))


def asking(work: Path) -> Iterator[Case]:
    model = warm_model(work)
    for each, title in ((FEW, "640 x 480"), (DENSE, DENSE.title)):
        sample = read_dataset(each.folder(work) / "instances.json", photos=True).samples[0]
        encode, objects = partial(model.encode, sample.path), sample.objects
        image, (height, width) = encode(), sample.size
        click = partial(image.prompt, points=[(width / 2, height / 2)])
        yield Case("`image.prompt`, a click", title, click, ENCODING, encode)
        describe = partial(image.describe, objects)
        yield Case("`image.describe`", f"{len(objects):,} masks", describe, ENCODING, encode)


def datasets(work: Path) -> Iterator[Case]:
    model = warm_model(work)
    for each in (FEW, DENSE):
        data, paths = each.folder(work) / "instances.json", photos(work, each)
        objects = PREDICTING, each_of(model.predict, paths)
        proposals = "300 proposals of each", each_of(partial(model.predict, proposals=300), paths)
        works = {
            "`model.predict_batch`": (partial(model.predict_batch, paths), objects),
            "`predict`": (writing(partial(owseg.predict, paths, model=model)), objects),
            "`evaluate` a model": (partial(owseg.evaluate, data, model=model), proposals),
            "`model.with_examples`": (partial(model.with_examples, data), proposals),
        }
        for interface, (ours, baseline) in works.items():
            yield Case(interface, each.title, ours, *baseline)


def served(work: Path) -> Iterator[Case]:
    model = warm_model(work)
    with serving(lambda: model, port=0) as address, httpx.Client(trust_env=False) as client:
        for each, title in ((FEW, "640 x 480"), (DENSE, DENSE.title)):
            path = photos(work, each)[0]
            ours = partial(
                client.post, f"{address}/v1/predict", content=path.read_bytes(), timeout=600
            )
            yield Case(
                "`serve`, a request", title, ours, "`model.predict`", partial(model.predict, path)
            )


def training(work: Path) -> Iterator[Case]:
    for each in (FEW, DENSE):
        data = each.folder(work) / "instances.json"
        ours = writing(partial(owseg.train, data, steps=3, device="cpu"))
        plain = each_of(warm_model(work).predict, photos(work, each))
        yield Case("`train`, 3 steps", each.title, ours, PREDICTING, plain)


PARTS = {
    "predict": single_photos,
    "prompt": asking,
    "datasets": datasets,
    "serve": served,
    "train": training,
}
