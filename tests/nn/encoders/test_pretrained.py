import shutil

import pytest

from owseg import InputError
from owseg.nn.encoders.pretrained import FILES, Pretrained


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_file_is_named(tiny_dino, tmp_path, name):
    file = shutil.copytree(tiny_dino, tmp_path / "dino") / name
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(InputError, match=f"{name} is damaged"):
        Pretrained.named(str(file.parent))
