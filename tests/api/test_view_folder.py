import pytest

import owseg


def test_a_browser_that_is_a_snap_gets_the_page_in_the_home_folder(shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert owseg.view(shapes).page.parents[1] == tmp_path
    (home / "snap/firefox").mkdir(parents=True)
    assert owseg.view(shapes).page.parents[1] == home / "owseg-views"


def test_a_folder_without_predictions_is_named(shapes, tmp_path):
    with pytest.raises(owseg.InputError, match=r"holds no instances\.json"):
        owseg.view(shapes, tmp_path / "out", predictions=tmp_path)
