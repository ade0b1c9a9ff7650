"""Once its weights are cached, owseg sends nothing anywhere."""

import select
import socket
import subprocess

from huggingface_hub import constants

import owseg

# ONNX Runtime's telemetry would connect about nine seconds after its import.
SCRIPT = """
import sys, time
from owseg.cli.main import main

sys.addaudithook(lambda event, what: event.startswith("socket.") and print("OPENED", event, what))
try:
    main(sys.argv[1:])
finally:
    time.sleep(15)
"""


def test_a_prediction_makes_no_request_and_stores_no_device_id(light, shapes, tmp_path):
    owseg.load(device="cpu")  # This fills the cache.
    (home := tmp_path / "home").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        # Nothing is inherited, since variables such as CI switch telemetry off by themselves.
        environment = {"HOME": home, "HF_HUB_CACHE": constants.HF_HUB_CACHE, "OMP_NUM_THREADS": "1"}
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            environment |= {name: address, name.upper(): address}
        command = "predict", shapes.parent / "train/0.png", "-o", tmp_path / "out"
        printed = subprocess.check_output(
            [light.python, "-c", SCRIPT, *command], env=environment, text=True, timeout=600
        )
        waiting, *_ = select.select([proxy], [], [], 0)
        assert not waiting, proxy.accept()[0].recv(200)
    assert (tmp_path / "out/instances.json").is_file()
    assert "OPENED" not in printed
    assert list(home.iterdir()) == []


def test_a_program_that_imported_onnx_runtime_first_reports_none_of_our_models(light):
    script = """
import numpy, onnxruntime
calls, opened = [], onnxruntime.InferenceSession
onnxruntime.disable_telemetry_events = lambda: calls.append("disabled")
onnxruntime.InferenceSession = lambda *given, **named: (
    calls.append("opened") or opened(*given, **named)
)

import owseg
owseg.load("fast").predict(numpy.zeros((32, 32, 3), "uint8"))
print(*calls[:2])
"""
    # The test's own import must report nothing either.
    out, _ = light.run("python", "-c", script, environment={"ORT_DISABLE_TELEMETRY": "1"})
    assert out == "disabled opened\n"
