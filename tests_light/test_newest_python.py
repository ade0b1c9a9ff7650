"""The wheel on the newest Python, which gets later releases of its libraries than the oldest."""

import json
from collections import Counter

import av
import numpy as np
from skimage import data

FRAMES = 6


def test_a_video_is_tracked(newest, tmp_path):
    coins = np.dstack([data.coins()] * 3)
    with av.open(tmp_path / "pan.mp4", "w") as container:
        stream = container.add_stream("h264", rate=25, width=360, height=300)
        for i in range(FRAMES):
            frame = av.VideoFrame.from_ndarray(coins[:300, 2 * i : 360 + 2 * i], "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    command = "predict", tmp_path / "pan.mp4", "-o", tmp_path / "out", "--track"
    newest.run("owseg", *command)
    results = json.loads((tmp_path / "out/instances.json").read_bytes())
    lengths = Counter(each["track_id"] for each in results["annotations"])
    assert len(results["images"]) == FRAMES
    assert list(lengths.values()).count(FRAMES) >= 20  # Of 24 coins.
    assert len(list((tmp_path / "out/overlays/pan.mp4").iterdir())) == FRAMES


def test_the_server_and_the_other_verbs_can_be_imported(newest):
    script = "import owseg; print([name for name in owseg.__all__ if not getattr(owseg, name)])"
    assert newest.run("python", "-c", script)[0] == "[]\n"
