import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch

import owseg
from owseg import InputError
from owseg.training.data.loader import stack_features
from owseg.training.trainer import Trainer
from processes import lines_in

SCRIPT = """
import json, multiprocessing, sys
import owseg
multiprocessing.set_start_method("spawn")
print("The script has started.")
owseg.train(sys.argv[1], sys.argv[2], steps=40, device="cpu", settings=json.loads(sys.argv[3]))
"""


def test_padded_maps_line_up_with_their_images_whatever_their_stride():
    sizes = [(160, 320), (320, 160)]
    images = [
        {str(s): torch.full((1, 1, height // s, width // s), 1.0) for s in (8, 20)}
        for height, width in sizes
    ]
    for maps in stack_features(images, sizes, (320, 320)).values():
        quarters = torch.nn.functional.adaptive_avg_pool2d(maps, 2)[:, 0]
        assert quarters.tolist() == [[[1, 1], [0, 0]], [[1, 0], [1, 0]]]


@pytest.mark.skipif(os.name == "nt", reason="signals a process group")
def test_workers_need_no_main_guard_outlast_sigterm_and_change_nothing(shapes, tmp_path):
    settings = {"method": "ssn", "image_size": 64, "ssn_width": 4, "flip": True, "parts": "grid"}
    (script := tmp_path / "script.py").write_text(SCRIPT)
    run, whole = tmp_path / "run", tmp_path / "whole"
    command = [sys.executable, script, shapes, run, json.dumps(settings | {"workers": 1})]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=environment, start_new_session=True
    ) as process:
        while lines_in(run / "metrics.jsonl") < 3:
            assert process.poll() is None
            time.sleep(0.002)
        os.killpg(process.pid, signal.SIGTERM)
        assert process.communicate(timeout=60)[0] == "The script has started.\n"
    assert process.returncode == 128 + signal.SIGTERM
    owseg.train(shapes, run, resume=True, device="cpu", settings={"workers": 0})
    owseg.train(shapes, whole, steps=40, device="cpu", settings=settings)
    for name in ("metrics.jsonl", "model/model.safetensors"):
        assert (run / name).read_bytes() == (whole / name).read_bytes()


def test_a_photo_that_breaks_during_the_run_is_named(shapes, tmp_path, monkeypatch):
    data = shutil.copytree(shapes.parent, tmp_path / "data") / "train.json"
    monkeypatch.setattr(Trainer, "begin", lambda *_: (data.parent / "train/2.png").write_text("?"))
    with pytest.raises(InputError, match=r"2\.png"):
        owseg.train(data, tmp_path / "run", recipe="ssn", steps=2, settings={"crop": 32})
