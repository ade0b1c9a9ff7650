import re
from pathlib import Path

import owseg
from owseg.methods.registry import METHODS, Method

PAGE = Path(__file__).parents[1] / "CONTRIBUTING.md"


def test_the_pages_method_learns(shapes, random_resnet, tmp_path, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    made = {"__name__": __name__}
    exec(code, made)
    pieces = (made[name] for name in ("BlobsConfig", "Blobs", "BlobsObjective"))
    monkeypatch.setitem(METHODS, "blobs", Method(*pieces))
    (tmp_path / "blobs.toml").write_text('method = "blobs"\nimage_size = 128\n')
    options = {"recipe": tmp_path / "blobs.toml", "settings": {"encoders": [random_resnet]}}
    run = owseg.train(shapes, tmp_path / "run", steps=30, **options)
    assert owseg.evaluate(shapes, model=run.model).mask["AP50"] > 90
