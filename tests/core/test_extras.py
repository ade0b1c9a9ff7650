import pytest

from owseg import UsageError
from owseg.core import extras


@pytest.mark.parametrize(("present", "extra"), [([], "video"), (["cv2"], "av")])
def test_the_advised_extra_leaves_a_user_s_own_opencv_alone(present, extra, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", present.__contains__)
    with pytest.raises(UsageError, match=rf'install "owseg\[{extra}\]"$'):
        extras.require("video", "Tracking")


@pytest.mark.parametrize(
    ("order", "warns"), [(["gpu", "cpu"], True), (["cpu", "gpu"], False), (["gpu"], False)]
)
def test_a_package_that_ours_overwrote_gets_its_repair(order, warns, tmp_path, monkeypatch, caplog):
    for name in order:
        content = {"cpu": "small", "gpu": "much larger"}[name]
        (tmp_path / "engine.so").write_text(content)
        (metadata := tmp_path / f"engine_{name}-1.0.dist-info").mkdir()
        (metadata / "RECORD").write_text(f"engine.so,,{len(content)}\n")
    monkeypatch.syspath_prepend(tmp_path)
    extras.warn_if_overwritten.__wrapped__("engine-cpu", "engine-gpu")
    assert ("pip install engine-gpu" in caplog.text) == warns
