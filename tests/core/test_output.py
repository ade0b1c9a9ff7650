import itertools
import os
import signal
from pathlib import Path

import pytest

from owseg.core.errors import UsageError
from owseg.core.storage.files import remove_partial_files, replacing
from owseg.core.storage.layout import FreeNames
from owseg.core.storage.output import OutputFolder


def write(folder, files, replacing=()):
    with OutputFolder(folder) as output, output.writing(replacing) as staging:
        for name, text in files.items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).write_text(text)


def visible(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and ".owseg" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in paths}


def test_own_files_are_replaced_and_other_files_stay(tmp_path):
    write(tmp_path, {"set/a.txt": "1", "set/b.txt": "1"})
    (tmp_path / "set/mine.txt").write_text("mine")
    write(tmp_path, {"set/a.txt": "2"})
    assert visible(tmp_path) == {"set/a.txt": "2", "set/b.txt": "1", "set/mine.txt": "mine"}


def test_a_correction_is_kept_while_the_rest_is_added(tmp_path):
    write(tmp_path, {"a.txt": "guess"})
    (tmp_path / "a.txt").write_text("truth")
    write(tmp_path, {"a.txt": "guess", "b.txt": "guess"})
    assert visible(tmp_path) == {"a.txt": "truth", "b.txt": "guess"}


@pytest.mark.parametrize(("name", "cause"), [("a.txt", "has changed"), ("b.txt", "not owseg's")])
def test_a_conflict_is_named_and_changes_nothing(tmp_path, name, cause):
    write(tmp_path, {"a.txt": "12345"})
    written = (tmp_path / "a.txt").stat()
    (tmp_path / name).write_text("54321")
    os.utime(tmp_path / name, ns=(written.st_atime_ns, written.st_mtime_ns))
    before = visible(tmp_path)
    with pytest.raises(UsageError, match=f"{name} .*{cause}"):
        write(tmp_path, {"0.txt": "new", "a.txt": "new", "b.txt": "new"})
    assert visible(tmp_path) == before


def test_only_unchanged_own_files_are_removed(tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/same.txt").write_text("same")
    write(tmp_path, {"set/a.txt": "1", "set/b.txt": "1", "set/c.txt": "1", "set/same.txt": "same"})
    (tmp_path / "set/b.txt").write_text("2")
    write(tmp_path, {"set/c.txt": "1"}, replacing=visible(tmp_path))
    assert visible(tmp_path) == {"set/b.txt": "2", "set/c.txt": "1", "set/same.txt": "same"}


def test_a_second_writer_is_refused_until_the_first_ends(tmp_path):
    with OutputFolder(tmp_path) as first, first.writing() as staging:
        (staging / "a.txt").write_text("first")
        with pytest.raises(UsageError, match="Another owseg"):
            write(tmp_path, {"a.txt": "second"})
    write(tmp_path, {"b.txt": "second"})
    assert visible(tmp_path) == {"a.txt": "first", "b.txt": "second"}


def test_a_failure_leaves_no_trace(tmp_path):
    with pytest.raises(TypeError):
        write(tmp_path / "new/out", {"a.txt": "1", "b.txt": None})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("link", ["set", ".owseg", "set/a.txt"])
def test_links_are_never_written_through(tmp_path, link):
    outside, path = tmp_path / "outside", tmp_path / "out" / link
    outside.mkdir()
    path.parent.mkdir(parents=True)
    path.symlink_to(outside / "a.txt" if path.suffix == ".txt" else outside)
    with pytest.raises(UsageError):
        write(tmp_path / "out", {"set/a.txt": "1"})
    assert not list(outside.iterdir())


def test_a_link_to_itself_is_no_folder(tmp_path):
    (tmp_path / "out").symlink_to("out")
    with pytest.raises(UsageError, match="broken link"):
        write(tmp_path / "out", {})


def killed_at(step, work):
    """Run `work` in a child that dies before its n-th step on disk. Return whether it did."""
    if not (child := os.fork()):
        steps = itertools.count()

        def counted(method):
            def call(*arguments, **options):
                if next(steps) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
                return method(*arguments, **options)

            return call

        for name in ("open", "rename", "replace", "unlink", "rmdir"):
            setattr(Path, name, counted(getattr(Path, name)))
        try:
            work()
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] != 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_kill_at_any_step_gives_the_old_output_or_the_new(tmp_path):
    old = {"index.json": "old", "set/a.txt": "old"}
    new = {"index.json": "new", "set/a.txt": "new", "more/a.txt": "new", "more/b.txt": "new"}
    for step in itertools.count():
        folder = tmp_path / str(step)
        write(folder, old)
        if not killed_at(step, lambda folder=folder: write(folder, new)):
            break
        assert len(list(folder.glob("more/*"))) in (0, 2)
        assert visible(folder)["index.json"] == "old" or visible(folder) == new
        write(folder, {})
        assert visible(folder) in (old, new)
        assert [path.name for path in (folder / ".owseg").iterdir()] == ["files-0.jsonl"]
        write(folder, dict.fromkeys(new, "newer"))
        assert set(visible(folder).values()) == {"newer"}
    assert step > 10


def test_partial_files_are_removed_and_lookalikes_stay(tmp_path):
    (tmp_path / ".notes.partial").touch()
    with replacing(tmp_path / "deep/a.txt") as scratch:
        left = scratch
        scratch.touch()
    left.touch()
    remove_partial_files(tmp_path)
    assert set(visible(tmp_path)) == {".notes.partial", "deep/a.txt"}


@pytest.mark.parametrize(
    ("name", "safe"),
    [
        ("../../a.jpg", "a.jpg"),
        ("/etc/a.jpg", "etc/a.jpg"),
        ("..\\..\\a.jpg", "a.jpg"),
        ("C:\\photos\\a.jpg", "photos/a.jpg"),
        ("x/D:a.jpg", "x/a.jpg"),
        ("x/...jpg", "x/image.jpg"),
        ("..", "image"),
        ("12:30 a.jpg", "12:30 a.jpg"),
    ],
)
def test_names_stay_inside(name, safe):
    assert str(FreeNames().take(name)) == safe
