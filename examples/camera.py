"""Follow the objects that a camera sees, and say when each comes and goes. Stop it with Ctrl-C.

python examples/camera.py [CAMERA] [--model M] [--examples DATA] [--picture FILE]
"""

import argparse
import queue
import threading
from contextlib import suppress
from pathlib import Path

import cv2

import owseg

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument(
    "camera", nargs="?", default="0", help="its number, its address, or a video file"
)
parser.add_argument("--model", default="fast")
parser.add_argument("--examples", help="labelled photos, to follow only such objects")
parser.add_argument("--picture", help="save the last frame here, with its masks")
options = parser.parse_args()

model = owseg.load(options.model)
if options.examples:
    model = model.with_examples(options.examples)

camera = cv2.VideoCapture(int(options.camera) if options.camera.isdecimal() else options.camera)
if not camera.isOpened():
    raise SystemExit(f"Camera {options.camera} cannot be opened.")


def frames():
    """Yield a file's frames in turn. Of a live source, drop those that arrive during the work."""
    if Path(options.camera).is_file():
        while (bgr := camera.read()[1]) is not None:
            yield bgr
        return
    # A network stream ignores CAP_PROP_BUFFERSIZE, so a thread must keep its buffer empty.
    latest = queue.Queue(maxsize=1)

    def read():
        while (bgr := camera.read()[1]) is not None:
            with suppress(queue.Empty):
                latest.get_nowait()
            latest.put(bgr)
        latest.put(None)

    threading.Thread(target=read, daemon=True).start()
    while (bgr := latest.get()) is not None:
        yield bgr


tracker, before, last = model.tracker(), set(), None
with suppress(KeyboardInterrupt):
    for bgr in frames():
        frame = bgr[..., ::-1]
        objects = tracker.update(frame)
        for each in objects:
            if (track_id := each.track_ids.item()) not in before:
                name = "object" if each.categories is None else each.categories.item()
                print(f"{name} #{track_id} is at {each.boxes[0].astype(int).tolist()}")
        now = set(objects.track_ids.tolist())
        for track_id in sorted(before - now):
            print(f"#{track_id} is gone")
        before, last = now, (objects, frame)

if options.picture and last:
    objects, frame = last
    objects.draw(frame).save(options.picture)
