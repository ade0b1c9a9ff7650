"""Follow the objects that a camera sees, and say when each comes and goes. Stop it with Ctrl-C.

python examples/camera.py [CAMERA] [--model M] [--examples DATA] [--picture FILE]
"""

import argparse
from contextlib import suppress

import cv2

import owseg

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("camera", nargs="?", default="0", help="its number, or a video file")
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
camera.set(cv2.CAP_PROP_BUFFERSIZE, 1)  # Drop the frames that arrive during a key frame.

tracker, before, last = model.tracker(), set(), None
with suppress(KeyboardInterrupt):
    while (bgr := camera.read()[1]) is not None:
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
camera.release()

if options.picture and last:
    objects, frame = last
    objects.draw(frame).save(options.picture)
