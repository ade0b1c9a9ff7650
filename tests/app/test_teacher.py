from contextlib import closing

from fake_model import FakeModel, draw_photos
from owseg.app import history
from owseg.app.classes import typed_class
from owseg.app.importing import add_photos
from owseg.app.project import Project
from owseg.app.sources import read_sources
from owseg.app.teacher import Teacher
from owseg.naming.described import described_proposals


def test_among_many_finished_photos_only_the_newest_is_encoded(tmp_path):
    paths, encoded = draw_photos(tmp_path / "photos", 60, (48, 64)), []

    def encode(photo):
        encoded.append(photo)
        image = FakeModel().encode(paths[photo - 1])
        return image, described_proposals(image)

    def finish(photo, class_id):
        project.set_size(photo, (48, 64))
        label = history.Label(
            FakeModel().encode(paths[photo - 1]).objects().masks.counts[0], class_id
        )
        history.record(project, photo, history.Change([label], state="finished"))

    def learn(teacher):
        encoded.clear()
        while teacher.fit.version != project.labels_version:
            teacher.step(project.labels_version)
        assert teacher.fit.photos == 40
        return encoded

    with closing(Project(tmp_path)) as project:
        with project.transaction():
            add_photos(project, read_sources([tmp_path / "photos"], tmp_path, {}))
            common = typed_class(project, "common")
            for photo in range(1, 58):
                finish(photo, common)
        teacher = Teacher(project, "digest", encode)
        assert len(learn(teacher)) == 40
        for photo in (59, 58):
            finish(photo, common)
            assert learn(teacher) == [photo]
        assert learn(Teacher(project, "digest", encode)) == []
        finish(60, typed_class(project, "rare"))
        assert learn(Teacher(project, "digest", encode)) == [60]
        assert len(learn(Teacher(project, "another model", encode))) == 40
    assert len(list((tmp_path / ".cache").iterdir())) == 80
