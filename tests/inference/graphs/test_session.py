import onnxruntime
import pytest
from skimage import data

import owseg
from owseg import UsageError
from owseg.inference.graphs import session

PHOTO = data.coffee()


@pytest.mark.parametrize(
    ("threads", "stated", "cores", "used"),
    [(2, "4", 8, 2), (None, "3", 8, 3), (None, "", 2, 2), (16, "", 2, 2)],
)
def test_thread_limits_reach_onnx_runtime(monkeypatch, threads, stated, cores, used):
    monkeypatch.setenv("OMP_NUM_THREADS", stated)
    monkeypatch.setattr(session, "cpu_count", lambda **_: cores)
    model = owseg.load("fast", device="cpu", threads=threads)
    for each, expected in ((model, used), (model.with_threads(1), 1)):
        for graph in (each.runner.graphs["network"], each.runner.graphs["masks"]):
            assert (
                graph.session(each.threads).get_session_options().intra_op_num_threads == expected
            )


@pytest.mark.parametrize("is_tuned", [False, True])
def test_only_encoders_keep_an_arena_if_the_allocator_is_tuned(monkeypatch, is_tuned):
    monkeypatch.setattr(session, "keeps_freed_memory", lambda: is_tuned)
    graphs = owseg.load("fast", device="cpu").runner.graphs
    options = [graphs[role].session(1).get_session_options() for role in ("encoder0", "network")]
    assert [each.enable_cpu_mem_arena for each in options] == [True, not is_tuned]


def test_a_device_that_onnx_runtime_lacks_is_named():
    with pytest.raises(UsageError, match="no device 'mps'"):
        owseg.load("fast", device="mps", runtime="onnx").encode(PHOTO)


@pytest.fixture
def broken_cuda(monkeypatch):
    """List a CUDA provider that fails to start, and collect what each session was asked for."""
    asked, original = [], onnxruntime.InferenceSession

    def falling_back(path, options, providers):
        asked.extend(providers)
        return original(path, options, ["CPUExecutionProvider"])

    monkeypatch.setattr(onnxruntime, "get_available_providers", session.PROVIDERS.values)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: asked.append("libraries"))
    monkeypatch.setattr(onnxruntime, "InferenceSession", falling_back)
    return asked


@pytest.mark.parametrize(
    ("device", "visible", "gpu"), [("cuda:1", "", 1), ("cuda", "", 3), ("cuda", "5", 0)]
)
def test_each_rank_asks_for_its_own_gpu(broken_cuda, monkeypatch, device, visible, gpu):
    for name, value in {"WORLD_SIZE": 4, "LOCAL_RANK": 3, "CUDA_VISIBLE_DEVICES": visible}.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(UsageError, match=f"could not start CUDA on GPU {gpu}"):
        owseg.load("fast", device=device, runtime="onnx").encode(PHOTO)
    assert broken_cuda == ["libraries", ("CUDAExecutionProvider", {"device_id": gpu})]


def test_falling_back_to_the_cpu_is_mentioned(broken_cuda, caplog):
    assert (
        len(owseg.load("fast", runtime="onnx", settings={"image_size": 64}).predict(PHOTO, 2)) == 2
    )
    assert "runs on the CPU" in caplog.text
