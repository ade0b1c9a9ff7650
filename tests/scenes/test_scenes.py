import io
import shutil

import numpy as np
import pytest
from PIL import Image

import owseg
from builders import instances, save
from owseg.core.instances import Instances
from owseg.core.sample import Sample
from owseg.scenes.canvas import SceneCanvas, Shadow
from owseg.scenes.compose import compose
from owseg.scenes.library import Library
from owseg.scenes.store import SceneStore
from owseg.training.run_folder import RunFolder

NO_SHADOW = Shadow(0, np.zeros(2))


def square(colour, side):
    return Image.new("RGBA", (side, side), colour)


@pytest.fixture
def library(tmp_path):
    """One black photo with a red object, and a blue thing that only its parts know."""
    pixels = np.zeros((200, 300, 3))
    pixels[20:80, 30:80, 0], pixels[120:170, 200:260, 2] = 255, 255
    objects = instances([(30, 20, 80, 80)], (200, 300), categories=["brick"])
    sample = Sample("1", ("a.png",), (200, 300), objects, save(tmp_path / "a.png", pixels))
    return Library([sample], lambda _: instances([(200, 120, 260, 170)], (200, 300)))


def test_a_mask_is_what_stays_visible_and_a_buried_object_is_a_crowd():
    canvas = SceneCanvas(Image.new("RGB", (100, 60)), NO_SHADOW)
    canvas.paste(square("red", 20), np.array([20, 20]))
    canvas.paste(square("lime", 20), np.array([30, 20]))
    canvas.paste(square("blue", 20), np.array([32, 20]))
    canvas.paste(square("white", 20), np.array([100, 30]))
    canvas.paste(square("white", 20), np.array([-50, 500]))
    objects, parts = canvas.labels()
    assert objects.boxes.tolist() == [
        [10, 10, 20, 30],
        [20, 10, 22, 30],
        [22, 10, 42, 30],
        [90, 20, 100, 40],
    ]
    assert objects.is_crowd.tolist() == [False, True, False, False]
    assert len(parts) == 0


def test_an_object_that_would_not_show_is_not_pasted():
    canvas = SceneCanvas(Image.new("RGB", (50, 50), (100, 100, 100)), NO_SHADOW)
    canvas.paste(square((104, 100, 100), 20), np.array([25, 25]))
    assert len(canvas.labels()[0]) == 0


@pytest.mark.parametrize("seed", range(5))
def test_a_resized_photo_keeps_its_masks_on_their_pixels(library, seed):
    random, (sample,) = np.random.default_rng(seed), library.samples
    source = np.concatenate([random.uniform(0, 45, 2), random.uniform((240, 160), (300, 200))])
    canvas = SceneCanvas(Image.new("RGB", (400, 300)), NO_SHADOW)
    canvas.show_photo(sample, library.parts(sample), source, np.array([50, 20, 390, 280]))
    for found, channel in zip(canvas.labels(), (0, 2), strict=True):
        painted, (mask,) = np.asarray(canvas.image)[..., channel] > 127, found.masks.dense()
        assert (painted & mask).sum() / (painted | mask).sum() > 0.98


def test_backgrounds_come_from_where_no_object_or_part_is(library):
    patches = [library.empty_patch(np.random.default_rng(seed), 0.3) for seed in range(20)]
    assert [np.asarray(patch).max() for patch in patches] == [0] * 20


@pytest.mark.parametrize("seed", range(12))
def test_a_scene_is_a_function_of_its_seed_and_pasted_masks_never_overlap(library, seed):
    scene, again = (compose(library, np.random.default_rng(seed), 128, 0.5) for _ in range(2))
    assert (scene.jpeg, scene.objects.masks) == (again.jpeg, again.objects.masks)
    assert Image.open(io.BytesIO(scene.jpeg)).size[::-1] == scene.objects.masks.size
    assert (scene.objects.masks + scene.parts.masks).dense().sum(axis=0).max() <= 1
    assert not (scene.is_synthetic and len(scene.parts))


def test_a_training_set_with_nothing_to_cut_out_still_gives_scenes(tmp_path):
    objects = instances([(0, 0, 8, 8)], (8, 8))
    sample = Sample("1", ("a.png",), (8, 8), objects, save(tmp_path / "a.png", np.zeros((8, 8, 3))))
    library = Library([sample], lambda each: Instances.empty(each.size))
    scenes = [compose(library, np.random.default_rng(seed), 128, 0) for seed in range(8)]
    assert all(len(scene.objects) for scene in scenes)


def test_stored_scenes_are_the_composed_ones_and_only_they_are_removed(library, tmp_path):
    store = SceneStore(tmp_path / "cache", "digest", 3, 7, 128, 0.5)
    for number, stored in enumerate(store.scenes(library)):
        scene = compose(library, np.random.default_rng([7, number]), 128, 0.5)
        assert stored.sample.path.read_bytes() == scene.jpeg
        assert (stored.sample.objects.masks, stored.parts.masks) == (
            scene.objects.masks,
            scene.parts.masks,
        )
        assert stored.sample.objects.is_crowd.tolist() == scene.objects.is_crowd.tolist()
    (store.folder / "notes.txt").touch()
    store.remove()
    assert [path.name for path in store.folder.iterdir()] == ["notes.txt"]


def test_scenes_lengthen_an_epoch_change_the_weights_and_leave_no_files(
    shapes, tiny_settings, tmp_path
):
    def train(name, **changes):
        settings = (
            tiny_settings | {"epochs": 1, "min_steps": 1, "choose_min_score": False} | changes
        )
        return owseg.train(shapes, tmp_path / name, settings=settings, device="cpu")

    drawn, cut_out = train("a", scenes=4, drawn_shapes=1), train("b", scenes=4, drawn_shapes=0)
    assert drawn.steps == (4 + 4) / 2
    assert len({(run.model / "model.safetensors").read_bytes() for run in (drawn, cut_out)}) == 2
    assert not (tmp_path / "a/features").exists()


def test_a_run_with_scenes_resumes_to_the_same_bits_and_composes_none_once_finished(
    shapes, tiny_settings, tmp_path, monkeypatch
):
    def train(name, **options):
        settings = tiny_settings | {"scenes": 4, "checkpoint_every": 2, "choose_min_score": False}
        run = owseg.train(
            shapes, tmp_path / name, steps=4, settings=settings, device="cpu", **options
        )
        return (run.model / "model.safetensors").read_bytes()

    def die_at_step_3(self, step, metrics):
        if step == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "add_metrics", die_at_step_3)
        with pytest.raises(KeyboardInterrupt):
            train("stopped")
    shutil.rmtree(tmp_path / "stopped/features")
    whole = train("whole")
    assert train("stopped", resume=True) == whole
    monkeypatch.setattr(SceneStore, "write", lambda *_: pytest.fail("A scene was composed."))
    assert train("whole", resume=True) == whole
