"""The project's file: its history, its backup, other readers, exports and its first format."""

import io
import os
import sqlite3
import threading
import zipfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import owseg
from builders import coco_rle
from owseg.app import actions, backups, classes, exports, history, migration
from owseg.app.history import Change, Label
from owseg.app.importing import add_photos
from owseg.app.project import Conflict, Project
from owseg.app.sources import read_sources
from owseg.datasets.loading import read_dataset
from test_project import finish_with_square, write_coco, write_version_1


@pytest.fixture
def project(shapes, tmp_path):
    (tmp_path / "project").mkdir()
    with closing(Project(tmp_path / "project")) as project:
        add_photos(project, read_sources([shapes], project.folder, {}), ["cat", "dog"])
        yield project


def counts(mask):
    return coco_rle(mask)["counts"].encode()


def content(project):
    queries = ("* FROM objects", "* FROM classes", "* FROM given_names", "state FROM photos")
    return [list(map(tuple, project.run(f"SELECT {query}"))) for query in queries]


def test_random_actions_are_undone_and_redone_exactly(project):
    random, states = np.random.default_rng(0), [content(project)]
    for step in range(80):
        photo = int(random.integers(1, 3))
        known = [None, *(row[0] for row in project.run("SELECT id FROM classes"))]
        some = int(random.choice([0, *history.labels_of(project, photo)]))
        label = Label(counts(random.random((6, 5)) < 0.5), random.choice(known), id=some)
        kind = random.choice(["draw", "draw", "delete", "state", "add class", "merge"])
        if kind == "add class":
            classes.typed_class(project, f"class {step}")
        elif kind == "merge" and known[1:]:
            classes.remove_class(project, known[-1], known[-2])
        elif kind == "state":
            history.record(project, photo, Change(state=random.choice(["finished", "skipped"])))
        else:
            history.record(
                project, photo, Change([label]) if kind == "draw" else Change([], [some])
            )
        states += [] if content(project) == states[-1] else [content(project)]
    assert len(states) > 50
    for state in states[-2::-1]:
        actions.set_undone(project, actions.next_undo(project).id, True)
        assert content(project) == state
    assert not actions.next_undo(project)
    for state in states[1:]:
        actions.set_undone(project, actions.next_redo(project).id, False)
        assert content(project) == state


def test_undo_never_overwrites_later_work(project):
    ids = history.record(project, 1, Change([Label(counts(np.eye(4)))] * 2))
    history.rename(project, ids, 1)
    first = actions.next_undo(project)
    history.rename(project, ids[:1], 2)
    with pytest.raises(Conflict, match="later work"):
        actions.set_undone(project, first.id, True)
    assert [each.class_id for each in history.labels_of(project, 1).values()] == [2, 1]


def test_undo_makes_no_suggestion_of_a_mask_that_was_worked_on_since(project):
    history.insert(project, 1, [Label(counts(np.eye(4)), is_accepted=False)])
    (label,) = history.labels_of(project, 1).values()
    history.record(project, 1, Change([label := replace(label, is_accepted=True)]))
    accepting = actions.next_undo(project)
    history.record(project, 1, Change([replace(label, counts=counts(np.eye(4)[::-1]))]))
    with pytest.raises(Conflict, match="later work"):
        actions.set_undone(project, accepting.id, True)
    actions.set_undone(project, actions.next_undo(project).id, True)
    actions.set_undone(project, accepting.id, True)
    assert not history.labels_of(project, 1)[label.id].is_accepted


def test_history_grows_with_the_strokes_and_not_with_the_mask(project):
    mask = np.random.default_rng(0).random((240, 320)) < 0.5
    (object_id,) = history.record(project, 1, Change([Label(counts(mask))]))
    before = project.path.stat().st_size
    for row in range(40):
        mask[row, :4] ^= True
        history.record(project, 1, Change([Label(counts(mask), id=object_id)]))
    assert project.path.stat().st_size - before < len(counts(mask))


def test_photos_that_are_set_aside_are_no_labels_and_stay_aside(project, shapes, tmp_path):
    for photo, state in enumerate(["finished", "skipped", "removed"], start=1):
        project.set_size(photo, (240, 320))
        history.record(project, photo, Change([Label(counts(np.eye(240, 320)))], state=state))
    add_photos(project, read_sources([shapes.rename(tmp_path / "moved")], project.folder, {}))
    assert (project.summary()["photos"], project.summary()["unnamed"]) == (2, 1)
    assert project.place(4) == {"index": 1, "previous": 1, "next": None}
    assert len(read_dataset(project.folder, photos=True).samples) == 1


def test_a_reader_does_not_hold_up_an_edit(api, tmp_path):
    with closing(sqlite3.connect(tmp_path / "project/project.sqlite")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM photos").fetchone()
        finish_with_square(api, 1)
        assert len(read_dataset(tmp_path / "project").samples) == 1


def test_a_copy_of_the_backup_is_sound_however_slowly_it_is_made(project, tmp_path):
    backups.back_up(project)
    with (project.folder / "backup.sqlite").open("rb", 0) as file:
        start = file.read(10_000)
        history.record(project, 1, Change([Label(counts(np.eye(3000)))]))
        backups.back_up(project)
        (tmp_path / "copy").write_bytes(start + file.read())
    for path, objects in ((tmp_path / "copy", 0), (project.folder / "backup.sqlite", 1)):
        with closing(sqlite3.connect(path)) as copy:
            assert copy.execute("PRAGMA integrity_check").fetchone() == ("ok",)
            assert copy.execute("SELECT COUNT(*) FROM objects").fetchone() == (objects,)


def test_a_damaged_project_leaves_its_backup_alone_and_is_restored(serve, shapes, tmp_path):
    with serve(shapes, classes="square") as api:
        finish_with_square(api, 1)
    path = tmp_path / "project/project.sqlite"
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("UPDATE project SET revision = revision + 1")
    path.write_bytes(path.read_bytes()[:-4096] + bytes(4096))
    with pytest.raises(owseg.InputError, match="Move it away"), serve():
        pass
    path.unlink()
    assert len(read_dataset(path.parent).samples) == 1
    with serve() as api:
        assert api.get("/project")["finished"] == 1


def test_a_project_is_read_without_writing_to_its_folder(serve, shapes, tmp_path, monkeypatch):
    with serve(shapes, classes="square") as api:
        finish_with_square(api, 1)
    monkeypatch.setattr(os, "access", lambda *_: False)  # Permissions do not bind root.
    os.utime(folder := tmp_path / "project", (0, 0))
    assert (len(read_dataset(folder).samples), folder.stat().st_mtime) == (1, 0)


def test_an_export_with_a_key_is_written_once_and_can_be_downloaded(api, monkeypatch):
    may_write, convert = threading.Event(), exports.convert
    monkeypatch.setattr(exports, "convert", lambda *a, **k: may_write.wait() and convert(*a, **k))
    monkeypatch.setattr(exports, "SECONDS_TO_WAIT", 0.01)
    finish_with_square(api, 1)
    request = {"format": "yolo", "key": "k"}
    for _ in range(2):
        assert api.call("POST", "/export", request, 202) == {"writing": True}
    may_write.set()
    monkeypatch.setattr(exports, "SECONDS_TO_WAIT", 60)
    assert api.call("POST", "/export", request) == api.call("POST", "/export", request)
    (export,) = api.get("/exports")["exports"]
    archive = zipfile.ZipFile(io.BytesIO(api.http.get("/api/exports/yolo-1.zip").content))
    for name in ("yolo/data.yaml", "yolo/images/000.png"):
        assert archive.read(name) == Path(export["path"], name).read_bytes()
    api.get("/exports/...zip", 404)


def test_a_killed_export_is_cleared_up(serve, project):
    (staging := project.folder / "exports/yolo-1/.owseg/staging-a/yolo").mkdir(parents=True)
    (staging / "000.png").touch()
    with serve():
        assert not list((project.folder / "exports").iterdir())


def test_a_page_of_another_project_is_refused(api):
    for stated, status in (("another", 421), (api.get("/project")["id"], 200)):
        assert api.http.get("/api/ping", headers={"X-Owseg-Project": stated}).status_code == status


@pytest.fixture
def first_format(tmp_path):
    """Two imported photos with edits, and a renamed and a deleted class, as format 1 held them."""
    return write_version_1(tmp_path, "version-1-imported.sql")


def test_format_1_keeps_every_step_and_imports_nothing_twice(serve, first_format, tmp_path):
    """The expected states are those that the program of format 1 showed."""
    cat, dogs, longer = (1, 2, 800), (2, 1, 1800), (1, 2, 1180)
    expected = {
        1: [
            (True, longer),
            (False, longer),
            (True, longer),
            (True, longer, dogs),
            (True, cat, dogs),
        ],
        2: [
            (True, (3, 2, 2600), (5, 1, 32)),
            (True, (3, 2, 2600)),
            (True, (3, 2, 800), (4, 1, 1800)),
        ],
    }
    before = read_dataset(first_format, photos=True)
    with serve(write_coco(tmp_path / "a.json", ["000.png", "001.png"])) as api:
        after = read_dataset(first_format, photos=True)
        assert [each.objects.masks.counts for each in after.samples] == [
            each.objects.masks.counts for each in before.samples
        ]
        assert after.class_ids == before.class_ids == {"dog": 3, "feline": 7}
        api.open(2)
        api.travel("redo")
        for photo, states in expected.items():
            api.open(photo)
            for state in states:
                objects = [(e["id"], e["class"], e["area"]) for e in api.photo["objects"]]
                assert (api.photo["state"] == "finished", *objects) == state
                api.travel("undo")
        assert api.call("POST", "/classes", {"name": "new"})["chosen"] == 4


def test_a_failed_migration_leaves_format_1_whole(serve, first_format, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(migration, "_values", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError), serve():
            pass
    assert len(read_dataset(first_format).samples) == 2
    with serve() as api:
        assert api.open(1)["undo"]
