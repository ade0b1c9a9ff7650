"""Names from class names, with a fake SigLIP that sees red as an apple, and blue as a bus."""

from contextlib import closing

import numpy as np
from PIL import Image
from safetensors.numpy import load_file

from fake_model import FakeModel, draw_photos
from owseg.app.assistant import Prepared
from owseg.app.class_words import ClassWords
from owseg.app.classes import typed_class
from owseg.app.project import Project
from owseg.app.suggester import Suggester
from owseg.core.instances import Instances
from owseg.naming import siglip
from owseg.naming.described import ExamplePhoto, described, described_proposals
from owseg.naming.fitted import Examples
from owseg.naming.vocabulary import EMBEDDED


def test_class_names_suggest_names_on_request_until_there_are_examples(tmp_path, monkeypatch):
    (path,), rows = draw_photos(tmp_path / "photos", 1), load_file(EMBEDDED)
    image = FakeModel().encode(path)
    image.photo, image.threads = Image.open(path), 1
    patches = np.asarray(image.photo) @ np.float32([rows["apple"], rows["wall"], rows["bus"]])
    monkeypatch.setattr(siglip, "embed_patches", lambda *_: patches)
    monkeypatch.setattr(siglip, "checkpoint", lambda: ("tokens", "weights"))
    objects = image.objects()[np.argsort(image.objects().boxes[:, 0])]
    prepared = Prepared(image, objects, described_proposals(image), b"")
    with closing(Project(tmp_path)) as project:
        words = ClassWords(project, 1)

        def suggested(examples=None):
            labels = Suggester(project, prepared, examples, words).suggestions()
            return [each.class_id for each in labels]

        apple, _ = (typed_class(project, name) for name in ("Apple", "giraffe"))
        assert suggested() == [None, None]
        words.switch(True)
        assert suggested() == [apple, None]
        bus = typed_class(project, "bus")
        assert suggested() == [apple, bus]
        assert Suggester(project, prepared, None, words).guess(objects.masks[1]) == bus

        labels = described(image, Instances.from_masks(objects.masks[0], categories=[str(bus)]))
        assert suggested(Examples.fit([ExamplePhoto(prepared.proposals, labels, True)])) == [bus]
