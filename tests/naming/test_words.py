"""Words from the command to the files. A fake SigLIP sees red as an apple, and green as a cat."""

import json
import pickle

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

import owseg
from builders import instances
from owseg import InputError, UsageError
from owseg.cli.main import main
from owseg.datasets.loading import read_dataset
from owseg.naming import siglip
from owseg.naming.storage import write_examples
from owseg.naming.vocabulary import EMBEDDED, MEAN_MASK, Vocabulary, read_words


@pytest.fixture(autouse=True)
def passes(monkeypatch):
    """Replace both towers, and list the picture's size in each pass of the image tower."""
    rows, passes = load_file(EMBEDDED), []
    channels = np.float32([rows["apple"], rows["cat"], rows["wall"]])

    def embed_patches(photo, weights, patches, threads):
        passes.append(photo.size)
        return np.asarray(photo.resize((32, 24)), np.float32) @ channels

    monkeypatch.setattr(siglip, "embed_patches", embed_patches)
    monkeypatch.setattr(siglip, "checkpoint", lambda: ("tokens", "weights"))
    monkeypatch.setattr(siglip, "embed_words", lambda words, _: channels[[0] * len(words)])
    return passes


@pytest.fixture(scope="module")
def sample(shapes):
    return read_dataset(shapes, photos=True).samples[3]


def shapes_by_name(found, sample):
    iou = found.masks.iou(sample.objects.masks)
    assert (iou.max(axis=1) > 0.5).all()
    return sorted(zip(found.categories, sample.objects.categories[iou.argmax(axis=1)], strict=True))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["cat"], [("cat", "disc")]),
        ("Cat, red_fruit", [("Cat", "disc"), ("red_fruit", "square")]),
        (["umbrella", "bus", "laptop"], []),
        (["animal", "food"], [("animal", "disc"), ("food", "square")]),
        (["animal", "cat"], [("cat", "disc")]),
    ],
)
def test_words_give_their_own_kinds_and_nothing_else(tiny_model, sample, passes, words, expected):
    found = tiny_model.with_words(words).predict(sample.photo())
    assert shapes_by_name(found, sample) == expected
    assert (found.scores >= 0.5).all()
    assert passes == [sample.size[::-1]]


def test_every_question_about_a_photo_shares_one_pass(tiny_model, sample, passes):
    image = tiny_model.with_words(["cat"]).encode(sample.photo())
    assert len(image.objects(min_score=0)) > len(image.objects()) == 1
    assert shapes_by_name(image.proposals(5)[:1], sample) == [("cat", "disc")]
    assert image.chooser.name_masks(image, sample.objects).tolist() == ["object", "cat"]
    assert len(passes) == 1


def test_a_small_mask_in_a_large_photo_is_named_from_its_own_tile(tiny_model, passes):
    photo = Image.new("RGB", (2400, 1800), (255, 0, 0))
    photo.paste((0, 255, 0), box := (1000, 900, 1008, 908))
    image, speck = tiny_model.with_words(["cat"]).encode(photo), instances([box], (1800, 2400))
    names = [image.chooser.name_masks(image, speck, tile)[0] for tile in (False, 64, 64)]
    assert names == ["object", "cat", "cat"]
    assert passes == [(2400, 1800), (64, 48)]


def test_tiles_keep_the_words_and_a_blank_photo_gives_nothing(tiny_model, sample, passes):
    model = tiny_model.with_words(["cat"])
    assert shapes_by_name(model.predict(sample.photo(), tile=112), sample) == [("cat", "disc")]
    assert passes == [(128, 96), (112, 84), (112, 84)]
    assert model.predict(Image.new("RGB", (64, 48), (0, 0, 30))).categories.tolist() == []


def test_tracks_keep_their_words(tiny_model, sample):
    frames = tiny_model.with_words(["cat"]).track([sample.photo()] * 3, key_every=2)
    assert [(x.categories.tolist(), x.track_ids.tolist()) for x in frames] == [(["cat"], [1])] * 3


def test_a_stored_model_needs_no_text_tower(tiny_model, sample, tmp_path, monkeypatch):
    mine = tiny_model.with_words(["red fruit", "bus"])
    mine.save(tmp_path)
    monkeypatch.delattr(siglip, "embed_words")
    loaded = owseg.load(tmp_path, device="cpu", precision="float32")
    assert (loaded.classes, loaded.digest) == ({"red fruit": 1, "bus": 2}, mine.digest)
    assert mine.digest != tiny_model.with_words(["fruit", "bus"]).digest
    assert shapes_by_name(loaded.predict(sample.photo()), sample) == [("red fruit", "square")]
    assert pickle.loads(pickle.dumps(loaded.examples)).class_ids == loaded.classes


def test_an_exports_copy_of_the_image_tower_is_kept_and_used(tiny_model, tmp_path, monkeypatch):
    tower = {f"{siglip.IMAGE_TOWER}.weight": np.float32([1, 2])}
    monkeypatch.setattr(siglip, "image_tower", lambda _: tower)
    mine = tiny_model.with_words(["cat"])
    mine.save(tmp_path)
    write_examples(tmp_path / "examples.safetensors", mine.examples, self_contained=True)
    monkeypatch.delattr(siglip, "checkpoint")
    owseg.load(tmp_path, device="cpu").save(tmp_path / "again")
    path = owseg.load(tmp_path / "again", device="cpu").examples.tower
    assert path.parent.name == "again"
    assert load_file(path)["vision_model.weight"].tolist() == [1, 2]


@pytest.mark.parametrize("find", ["bus,cat", "bus --find cat"])
def test_the_command_writes_the_names_and_resumes_with_them(tiny_run, shapes, tmp_path, find):
    out, first, second = tmp_path / "out", *(shapes.parent / f"train/{i}.png" for i in (2, 3))
    with pytest.raises(SystemExit, match="0"):
        main(f"predict {first} -o {out} --model {tiny_run.model} --find {find}".split())
    with pytest.raises(UsageError, match="it had other examples or words"):
        owseg.predict(second, out, find=["cat"], resume=True)
    owseg.predict(first, out, find=["bus", "cat"], resume=True)
    content = json.loads(owseg.predict(second, out, resume=True).instances.read_text())
    assert content["categories"] == [{"id": 1, "name": "bus"}, {"id": 2, "name": "cat"}]
    assert [each["category_id"] for each in content["annotations"]] == [2, 2]
    with pytest.raises(UsageError, match="not both"):
        owseg.predict(first, tmp_path / "both", model=tiny_run.model, find="cat", examples=shapes)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_words_come_from_a_file_as_editors_save_it(tmp_path, encoding):
    path = tmp_path / "words.txt"
    path.write_bytes("café table\r\n\r\n mug ,Mug\r\n".encode(encoding))
    assert read_words(path, "find") == read_words(str(path), "find") == ["café table", "mug"]


def test_a_word_never_means_a_file_but_a_missing_list_is_reported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cat").write_text("dog")
    assert read_words("cat", "find") == ["cat"]
    with pytest.raises(InputError, match=r"words\.txt"):
        read_words("words.txt", "find")


@pytest.mark.parametrize(
    "words", ["", " , ", [], [3], None, ["?"], ["x" * 101], ["a\0"], [*map(str, range(2001))]]
)
def test_what_is_no_list_of_words_is_refused(words):
    with pytest.raises(UsageError, match="`find`"):
        read_words(words, "find")


def test_the_shipped_embeddings_are_those_of_the_vocabulary():
    vocabulary = Vocabulary.shipped()
    assert load_file(EMBEDDED).keys() == {*vocabulary.broad, *vocabulary.things, MEAN_MASK}
    assert {"owl", "bee"} < set(vocabulary.phrases("animals", []))
    assert "owl" not in vocabulary.phrases("animal", ["birds"])
