"""Measure tracking on real clips: J, and the time of a frame.

python benchmarks/video.py CLIPS [--model M] [--follow | --sam2] [--every N] [--fastsam PYTHON]
python benchmarks/video.py CLIPS --model fast --image-size 416
python benchmarks/video.py CLIPS --memory 2000

CLIPS holds NAME/frames/ and NAME/masks/, with one object in each clip. J is the mean IoU, over a
clip, of the track that fits the first frame best. With --follow, the first frame's true box is
followed, and with --sam2 that is done by SAM 2.1 tiny's video tracker in bfloat16. Times are CPU
seconds on one thread, from decoded frames. Every tenth frame is also segmented as a photo.
"""

import argparse
import itertools
import resource
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image

import owseg
from owseg import Instances, Masks
from owseg.model import KEY_EVERY

PHOTO_EVERY = 10


def read_clip(folder: Path, every: int) -> tuple[list[Image.Image], Masks]:
    frames, masks = (sorted((folder / name).iterdir())[::every] for name in ("frames", "masks"))
    truth = Masks.from_dense([np.array(Image.open(path)) for path in masks])
    return [Image.open(path).convert("RGB") for path in frames], truth


def followed(model: owseg.Model, frames: list[Image.Image], box: np.ndarray) -> Iterator[Instances]:
    yield from model.track(frames, follow=model.encode(frames[0]).prompt(box=box)[:1])


def by_sam2(frames: list[Image.Image], box: np.ndarray) -> Iterator[Instances]:
    import torch
    from transformers import Sam2VideoModel, Sam2VideoProcessor

    torch.set_num_threads(1)
    name, size = "facebook/sam2.1-hiera-tiny", frames[0].size[::-1]
    model = Sam2VideoModel.from_pretrained(name, dtype=torch.bfloat16)
    processor = Sam2VideoProcessor.from_pretrained(name)
    session = processor.init_video_session(video=frames, dtype=torch.bfloat16)
    processor.add_inputs_to_inference_session(session, 0, 1, input_boxes=[[box.tolist()]])
    for output in model.propagate_in_video_iterator(session, start_frame_idx=0):
        (masks,) = processor.post_process_masks([output.pred_masks.float()], [size])
        yield Instances.from_masks(Masks.from_dense(masks[0].numpy()), track_ids=[1])


def j_of(results: list[Instances], truth: Masks) -> float:
    chosen = results[0].track_ids[results[0].masks.iou(truth[0]).argmax()]
    masks = (each.masks[each.track_ids == chosen] for each in results)
    return 100 * np.mean([own.iou(truth[t]).sum() for t, own in enumerate(masks)])


def memory(model: owseg.Model, clips: list[Path], count: int) -> None:
    """Play the clips forwards and backwards in turn, and print the peak memory as it goes."""
    paths = [sorted((clip / "frames").iterdir()) for clip in clips]
    looped = itertools.cycle(path for own in paths for path in own + own[::-1])
    endless = (Image.open(path).reduce(2) for path in looped)
    for done, _ in enumerate(model.track(itertools.islice(endless, count)), start=1):
        if done % (count // 8) == 0:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"{done} frames: {peak:.0f} MB", flush=True)


def measure(model: owseg.Model, clips: list[Path], options: argparse.Namespace, peer) -> None:
    scores, seconds = [], defaultdict(list)
    for clip in clips:
        frames, truth = read_clip(clip, options.every)
        if options.sam2:
            results = by_sam2(frames, truth.boxes()[0])
        elif options.follow:
            results = followed(model, frames, truth.boxes()[0])
        else:
            results = model.track(frames, key_every=options.key_every)
        found, own = [], []
        for t, frame in enumerate(frames):
            start = time.process_time()
            found.append(next(results))
            own.append(time.process_time() - start)
            if t % PHOTO_EVERY == 0 and not options.sam2:
                start = time.process_time()
                model.predict(frame)
                seconds["a photo"].append(time.process_time() - start)
                if peer:
                    seconds["FastSAM-s"].append(peer(next((clip / "frames").iterdir()))[1])
        scores.append(j_of(found, truth))
        seconds["a frame"] += own
        print(
            f"{clip.name:18} J {scores[-1]:5.1f}, {1000 * np.mean(own):4.0f} ms a frame, the "
            f"slowest {max(own) / np.median(own):.1f} times the median",
            flush=True,
        )
    print(f"Mean J {np.mean(scores):.1f}")
    frame = np.mean(seconds["a frame"])
    for name, own in seconds.items():
        print(f"{name:10} {1000 * np.mean(own):4.0f} ms; a frame is {frame / np.mean(own):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clips", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--follow", action="store_true")
    parser.add_argument("--sam2", action="store_true")
    parser.add_argument("--every", type=int, default=1, help="take every N-th frame")
    parser.add_argument("--key-every", type=int, default=KEY_EVERY)
    parser.add_argument("--image-size", type=int, help="by default the model's")
    parser.add_argument("--fastsam", type=Path, help="a Python with ultralytics")
    parser.add_argument("--memory", type=int, metavar="FRAMES")
    options = parser.parse_args()
    clips = sorted(options.clips.glob("*/"))
    if options.memory:  # Small frames leak as surely as large ones, and in less time.
        small = owseg.load(options.model, threads=1, settings={"image_size": 256})
        return memory(small, clips, options.memory)
    settings = {"image_size": options.image_size} if options.image_size else None
    model = owseg.load(options.model, threads=1, settings=settings)
    if not options.sam2:  # The first calls open the networks.
        frames, truth = read_clip(clips[0], 1)
        list(followed(model, frames[:2], truth.boxes()[0])), model.predict(frames[0])
    with ExitStack() as stack:
        peer = None
        if options.fastsam:
            from speed import fastsam

            peer = stack.enter_context(fastsam(options.fastsam, "cpu"))
            peer(next((clips[0] / "frames").iterdir()))
        return measure(model, clips, options, peer)


if __name__ == "__main__":
    main()
