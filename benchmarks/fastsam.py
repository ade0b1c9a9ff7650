"""Time FastSAM-s's network for `speed.py`, which runs this file in an environment of its own.

The network is YOLOv8s-seg with one class. Its weights are random, which leaves its arithmetic as it
is. No photo is read and no mask is made. ultralytics is under the AGPL, so owseg never imports it.

For each line "HEIGHT WIDTH" on standard input, this prints the seconds of two passes: in torch's
default memory layout, and channels-last, which ultralytics' own predictor chooses on an x86 CPU.
"""

import math
import os
import sys
import tempfile
import time
from copy import deepcopy

SIDE = 640
STRIDE = 32


def main(device: str) -> None:
    import torch
    from ultralytics import settings
    from ultralytics.nn.tasks import SegmentationModel

    settings.update(sync=False)
    torch.set_num_threads(1)
    network = SegmentationModel("yolov8s-seg.yaml", nc=1, verbose=False)
    network = network.fuse(verbose=False).eval().to(device)
    layouts = torch.contiguous_format, torch.channels_last
    networks = [deepcopy(network).to(memory_format=layout) for layout in layouts]
    clock = time.process_time if device == "cpu" else time.perf_counter

    @torch.inference_mode()
    def seconds(network: torch.nn.Module, pixels: torch.Tensor) -> float:
        start = clock()
        network(pixels)
        pixels[0, 0, 0, 0].item()  # Reading a value waits for a GPU.
        return clock() - start

    for line in sys.stdin:
        size = [int(side) for side in line.split()]
        padded = [math.ceil(side * SIDE / max(size) / STRIDE) * STRIDE for side in size]
        pixels = torch.rand(1, 3, *padded, device=device)
        print(*(seconds(each, pixels) for each in networks), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as config:
        # No telemetry and no download, and the user's own settings of ultralytics stay as they are.
        os.environ |= {
            "YOLO_OFFLINE": "true",
            "YOLO_AUTOINSTALL": "false",
            "YOLO_VERBOSE": "false",
            "YOLO_CONFIG_DIR": config,
        }
        main(sys.argv[1])
