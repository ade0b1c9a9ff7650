import json

import pytest
import torch
from safetensors.torch import save_file

from builders import write_json
from owseg import InputError
from owseg.inference import migrations
from owseg.inference.model_folder import RECORD, SHIPPED
from owseg.inference.weights import read_tensors, write_tensors


@pytest.fixture(autouse=True)
def _renames(monkeypatch):
    rows = [
        ("tois", "head", "decoder.head"),
        (".*", r"layers.(\d+).reader", r"layers.\1.attention"),
        ("tois", "decoder", "query_decoder"),
        ("udos", "pyramid", "neck"),
    ]
    monkeypatch.setattr(migrations, "RENAMED_WEIGHTS", rows)


@pytest.mark.parametrize("role", ["", "weight/", "exp_avg_sq/", "average/", "objective/teacher."])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("head.0.weight", "query_decoder.head.0.weight"),
        ("head", "query_decoder.head"),
        ("layers.12.reader.bias", "layers.12.attention.bias"),
        ("heads.0.weight", "heads.0.weight"),
        ("box.head.weight", "box.head.weight"),
        ("pyramid.bias", "pyramid.bias"),
    ],
)
def test_renames_apply_in_order_to_whole_prefixes_of_their_own_method(role, old, new):
    assert migrations.current_name("tois", role + old) == role + new


@pytest.mark.parametrize("record_version", [1, 2])
def test_a_file_is_migrated_by_its_own_version_and_not_by_its_folders(tmp_path, record_version):
    record = json.loads((SHIPPED / "tois" / RECORD).read_bytes())
    write_json(tmp_path / RECORD, record | {"format_version": record_version})
    tensors = {"decoder.bias": torch.ones(1)}
    save_file(tensors, tmp_path / "old")
    write_tensors(tmp_path / "new", tensors)
    save_file(tensors, tmp_path / "future", {"format_version": "99"})
    assert list(read_tensors(tmp_path / "old")) == ["query_decoder.bias"]
    assert list(read_tensors(tmp_path / "new")) == ["decoder.bias"]
    with pytest.raises(InputError, match="format version 99"):
        read_tensors(tmp_path / "future")
