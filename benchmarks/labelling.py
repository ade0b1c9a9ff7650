"""Measure the labelling app through its HTTP interface: its speed, and the work that it saves.

python benchmarks/labelling.py speed DATA [--model M] [--photos 5000] [--megapixels 24]
python benchmarks/labelling.py actions DATA... [--model M] [--first 12] [--step-through]
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

import owseg
from owseg.app.importing import add_photos
from owseg.app.label import serving
from owseg.app.photo_files import NewPhoto
from owseg.app.project import Project
from owseg.app.sources import Found
from owseg.core.masks import Masks
from owseg.core.memory import tune_for_images
from owseg.core.rle import encode_crop
from owseg.core.sample import Dataset, Sample
from owseg.datasets.loading import read_dataset

sys.path.append(str(Path(__file__).parents[1] / "tests" / "app"))
from client import Client

GOOD_IOU = 0.5
FIRST_COUNTED = 4
MOST_DABS = 200
LEAST_FREE_SHARE = 0.3
TIMED_PHOTOS = 8
CLICKS_A_PHOTO = 5


def deepest(mask: np.ndarray) -> tuple[list[float], float]:
    """Return the xy point of a mask that is farthest from its outline, and that distance."""
    ((rows, columns),) = ndimage.find_objects(mask.view(np.uint8))
    depth = ndimage.distance_transform_edt(np.pad(mask[rows, columns], 1))
    y, x = np.unravel_index(depth.argmax(), depth.shape)
    return [float(columns.start + x - 0.5), float(rows.start + y - 0.5)], float(depth.max())


class Labeller:
    """Corrects a photo until each annotation has a mask with its name and an IoU of 0.5.

    Every click, drag and key on the page is an action, also a failed attempt, a change of tool and
    the answer to a question. A right-click rejects, a click in Add accepts, and one key names all
    the masks just clicked. The labeller knows only what the page shows.
    """

    def __init__(self, api: Client, sample: Sample, steps_through: bool) -> None:
        self.actions = Counter[str]()
        self._api, self._classes, self._steps_through = api, api.classes(), steps_through
        self._truth = sample.objects[~sample.objects.is_crowd & (sample.objects.masks.areas() > 0)]
        self.objects = len(self._truth)
        self._found: dict[int, int] = {}
        self._selected: list[int] = []

    def correct(self) -> None:
        suggested = self._api.photo["objects"]
        iou = self._masks(suggested).iou(self._truth.masks)
        pairs = zip(*linear_sum_assignment(iou >= GOOD_IOU, maximize=True), strict=True)
        found = {truth: suggested[i] for i, truth in pairs if iou[i, truth] >= GOOD_IOU}
        self._found = {truth: each["id"] for truth, each in found.items()}
        wrong = [each["id"] for each in suggested if each["id"] not in self._found.values()]
        misnamed = [truth for truth, each in found.items() if each["class"] != self._class(truth)]
        for class_id in set(map(self._class, misnamed)):
            ids = [self._found[truth] for truth in misnamed if self._class(truth) == class_id]
            if ids := [each for each in ids if each in self._api.ids()]:
                self._do("rename", len(ids) + 1, "name", ids=ids, class_=class_id)
        # Finishing accepts all that is left or drops it, so the labeller takes the shorter way.
        wrong = [each for each in wrong if each in self._api.ids()]
        right, needs_add = self._unreviewed(), bool(self._missed())
        if len(wrong) <= len(right) + (bool(right) and not needs_add):
            self._do("reject", len(wrong), "delete", ids=wrong)
        else:
            self._do("accept", len(right), "accept", ids=right)
            needs_add |= bool(right)
        if needs_add:
            self.actions["tool"] += 1  # To Add. The next photo opens with Select again.
        # A new mask may displace a right one, which then has to be made again.
        for _ in range(3):
            for truth in self._missed():
                self._add(truth)
        self._do("finish", 1, "finish", accept=self._unreviewed())
        if self._missed() or len(self._api.ids("accepted")) != self.objects:
            raise RuntimeError(f"{self._api.photo['name']} is not labelled as it is annotated.")

    def _unreviewed(self) -> list[int]:
        return [each for each in self._api.ids("suggested") if each in self._found.values()]

    def _missed(self) -> list[int]:
        drawn = {each["id"]: each for each in self._api.photo["objects"]}
        return [
            truth
            for truth in range(self.objects)
            if not self._fits(drawn.get(self._found.get(truth)), self._truth.masks[truth])
        ]

    def _add(self, truth: int) -> None:
        """Try a click and its alternatives, then a box, and then the brush."""
        target, drawn = self._truth.masks[truth], None
        wanted = target.dense()[0]
        # A click on a mask takes that mask, so an object that others cover needs a box.
        free = wanted & ~self._masks(self._api.photo["objects"]).union().dense()[0]
        if free.sum() > LEAST_FREE_SHARE * wanted.sum():
            drawn = self._alternative(self._do("click", 1, "add", point=deepest(free)[0]), target)
        if not self._fits(drawn, target):
            boxed = self._do("box", 1, "add", box=target.boxes()[0].tolist(), ids=self._selected)
            is_left = drawn and drawn["id"] in self._api.ids()
            if is_left and drawn["id"] != (boxed and boxed["id"]):
                self._do("delete", 1, "delete", ids=[drawn["id"]])
            if boxed and boxed["id"] in self._found.values():
                self._forget(boxed)
            drawn = None if boxed and boxed["id"] in self._found.values() else boxed
        if not self._fits(drawn, target):
            self.actions["tool"] += 2 if drawn else 3  # With no mask, Esc clears the selection.
            drawn = self._brush(drawn, target)
        if not self._fits(drawn, target):
            raise RuntimeError(f"{MOST_DABS} strokes did not mend an object.")
        if drawn["class"] != self._class(truth):
            self._do("name", 1, "name", ids=[drawn["id"]], class_=self._class(truth))
        self._found[truth] = drawn["id"]

    def _forget(self, drawn: dict) -> None:
        """Note it if a box has replaced another object's mask."""
        (truth,) = [truth for truth, each in self._found.items() if each == drawn["id"]]
        if not self._fits(drawn, self._truth.masks[truth]):
            del self._found[truth]

    def _alternative(self, drawn: dict | None, target: Masks) -> dict | None:
        """Pick the right one of the masks that the page shows side by side, if there is one."""
        shown = [drawn] if drawn else []
        while (
            shown and len(shown) < len(drawn["alternatives"]) and not self._fits(shown[-1], target)
        ):
            # Stepping through the masks stands in for looking at their pictures.
            shown.append(self._do("alternative", self._steps_through, "cycle", id=drawn["id"]))
        if len(shown) < 2 or self._steps_through:
            return shown[-1] if shown else None
        if self._fits(shown[-1], target):
            self.actions["alternative"] += 1
            return shown[-1]
        return self._do("alternative", 0, "cycle", id=drawn["id"])

    def _brush(self, drawn: dict | None, target: Masks) -> dict | None:
        wanted = target.dense()[0]
        for _ in range(MOST_DABS):
            if self._fits(drawn, target):
                break
            have = self._masks([drawn] if drawn else []).union().dense()[0]
            erase = bool((have & ~wanted).sum() > (wanted & ~have).sum())
            point, radius = deepest(have & ~wanted if erase else wanted & ~have)
            self._clear(point)
            if radius < 2:  # The rim of so small a dab would spoil as much as the dab mends.
                radius -= 0.01
            stroke = {"points": [point], "radius": radius, "erase": erase}
            drawn = self._do("brush", 1, "brush", ids=[drawn["id"]] if drawn else [], **stroke)
        return drawn

    def _clear(self, point: list[float]) -> None:
        """Review the suggestions at a point, since a stroke that starts on one would take it."""
        for each in self._api.photo["objects"]:
            if (
                each["state"] == "suggested"
                and self._masks([each]).dense()[0, int(point[1]), int(point[0])]
            ):
                is_right = each["id"] in self._found.values()
                self.actions["tool"] += 2
                self._do(
                    "brush", 1 + is_right, "accept" if is_right else "delete", ids=[each["id"]]
                )

    def _do(self, kind: str, actions: int, op: str, **fields: object) -> dict | None:
        """Count and send an edit, and return the object that it leaves selected."""
        self.actions[kind] += actions
        answer = self._api.edit(op, (200, 400, 409) if op == "add" else (200, 409), **fields)
        if "question" in answer:
            self.actions["answer"] += 1
            self._api.http.headers["X-Owseg-Answers"] = "keep-stacked"
            answer = self._api.edit(op, **fields)
            self._api.http.headers["X-Owseg-Answers"] = ""
        drawn = [
            each for each in self._api.photo["objects"] if each["id"] == answer.get("selected")
        ]
        kept = [each for each in self._selected if each in self._api.ids()]
        self._selected = [each["id"] for each in drawn] or kept
        return drawn[0] if drawn else None

    def _fits(self, drawn: dict | None, target: Masks) -> bool:
        return bool(drawn) and self._masks([drawn]).iou(target)[0, 0] >= GOOD_IOU

    def _masks(self, drawn: list[dict]) -> Masks:
        return Masks(tuple(each["counts"].encode() for each in drawn), self._truth.masks.size)

    def _class(self, truth: int) -> int:
        return self._classes[self._truth.categories[truth]]


def count_actions(
    data: list[Path], model: owseg.Model, first: int, steps_through: bool, scratch: Path
) -> None:
    all_actions, all_objects = Counter[str](), 0
    for number, path in enumerate(data):
        samples = read_dataset(path, photos=True).samples[:first]
        classes = sorted({name for each in samples for name in each.objects.categories.tolist()})
        actions, objects, paths = Counter[str](), 0, [sample.path for sample in samples]
        with serving(paths, scratch / str(number), model=model, classes=classes) as links:
            api = Client(links.page, answers="")
            for position, sample in enumerate(samples, start=1):
                api.open(position)
                (labeller := Labeller(api, sample, steps_through)).correct()
                if position >= FIRST_COUNTED:
                    actions, objects = actions + labeller.actions, objects + labeller.objects
        report(str(path), actions, objects)
        all_actions, all_objects = all_actions + actions, all_objects + objects
    report("Together", all_actions, all_objects)


def report(title: str, actions: Counter[str], objects: int) -> None:
    kinds = ", ".join(f"{kind} {count}" for kind, count in actions.most_common() if count)
    print(
        f"{title}: {actions.total()} actions for {objects} objects, which is "
        f"{actions.total() / max(1, 2 * objects):.2f} of a click and a name for each ({kinds})",
        flush=True,
    )


def enlarged(sample: Sample, megapixels: float | None, path: Path) -> Sample:
    """Copy a photo to `path`, scaled together with its masks."""
    if not megapixels:
        return replace(sample, path=Path(shutil.copyfile(sample.path, path)))
    scale = (megapixels * 1e6 / np.prod(sample.size)) ** 0.5
    height, width = (round(side * scale) for side in sample.size)
    sample.photo().resize((width, height), Image.Resampling.BICUBIC).save(path, quality=90)
    rows, columns = ((np.arange(side) / scale).astype(int) for side in (height, width))
    crops = sample.objects.masks.sampled(rows, columns)
    size = (height, width)
    masks = Masks(tuple(encode_crop(crop, top, left, size) for top, left, crop in crops), size)
    return replace(sample, path=path, size=size, objects=replace(sample.objects, masks=masks))


def fill_project(samples: list[Sample], count: int, scratch: Path) -> None:
    """Make a project of links to the photos, all finished with their labels but the first ones."""
    photos, listed = [], []
    for i in range(count):
        sample = samples[i % len(samples)]
        (scratch / f"link-{i}.jpg").hardlink_to(sample.path)
        photos.append(NewPhoto(scratch, f"link-{i}.jpg"))
        if i > TIMED_PHOTOS + 2:
            listed.append(replace(sample, is_finished=True))
        else:
            listed.append(replace(sample, objects=sample.objects[:0], is_finished=False))
    (scratch / "project").mkdir()
    with closing(Project(scratch / "project")) as project:
        add_photos(project, Found(photos, [Dataset(scratch, listed, ())]))


def wait_until_idle() -> None:
    while True:
        before = time.process_time()
        time.sleep(1)
        if time.process_time() - before < 0.01:
            return


def time_requests(samples: list[Sample], model: owseg.Model, scratch: Path) -> None:
    seconds = defaultdict(list)

    def timed(title: str, call, *arguments, **fields) -> None:
        start, cpu = time.perf_counter(), time.process_time()
        call(*arguments, **fields)
        seconds[title].append((time.perf_counter() - start, time.process_time() - cpu))

    def open_and_show(photo: int) -> None:
        api.open(photo)
        api.http.get(f"/api/photos/{photo}/image").raise_for_status()

    def click(title: str, sample: Sample) -> None:
        for left, top, right, bottom in sample.objects.masks.boxes()[:CLICKS_A_PHOTO]:
            timed(
                title, api.edit, "add", (200, 400), point=[(left + right) / 2, (top + bottom) / 2]
            )

    with serving((), scratch / "project", model=model) as links:
        api = Client(links.page)
        api.open(1)
        for photo, sample in enumerate(samples, start=1):
            wait_until_idle()
            if photo > 1:
                click("click, idle", samples[photo - 2])
                timed("finish", api.edit, "finish", accept=api.ids())
            timed("open a prepared photo", open_and_show, photo)
            if photo > 1:  # The finished photo is now being learned, and another one encoded.
                click("click, during background work", sample)
        wait_until_idle()
        timed("project", api.get, "/project")
        timed("gallery", api.get, "/photos?status=finished&offset=60")
        timed("grid", api.get, f"/objects?class={min(api.classes().values())}")
    for title, values in seconds.items():
        wall, cpu = 1000 * np.array(values).T
        print(
            f"{title}, {len(wall)} times: median {np.median(wall):.0f} ms, slowest {wall.max():.0f}"
            f" (CPU time of all threads: {np.median(cpu):.0f} and {cpu.max():.0f})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=["speed", "actions"])
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--model")
    parser.add_argument("--first", type=int, default=12)
    parser.add_argument("--step-through", action="store_true", help="count a key for each mask")
    parser.add_argument("--photos", type=int, default=5000)
    parser.add_argument("--megapixels", type=float)
    options = parser.parse_args()
    tune_for_images()
    model = owseg.load(options.model)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if options.measure == "actions":
            count_actions(options.data, model, options.first, options.step_through, scratch)
            return
        originals = read_dataset(options.data[0], photos=True).samples[:TIMED_PHOTOS]
        samples = [
            enlarged(sample, options.megapixels, scratch / f"{i}.jpg")
            for i, sample in enumerate(originals)
        ]
        fill_project(samples, options.photos, scratch)
        time_requests(samples, model, scratch)


if __name__ == "__main__":
    main()
