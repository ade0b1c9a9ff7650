import pytest

from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.sample import FramePosition, Sample
from owseg.datasets.sequences import in_natural_order, with_frame_positions


@pytest.mark.parametrize(
    "names",
    [
        "2.png 10.png",
        "9.875.png 10.0.png 10.125.png 10.25.png 10.5.png",
        "t0.5s.png t0.75s.png t1s.png t1.25s.png",
        "cam2_1700000000.04.jpg cam2_1700000000.1.jpg cam2_1700000000.12.jpg",
        "frame.9.png frame.10.png",
        "take1.1.png take1.2.png take1.10.png",
        "2024.1.9.png 2024.1.10.png 2024.2.1.png 2024.10.1.png",
        "take1.0.png take1.5.png take1.10.png take1.15.png",
        "frame.0.25.png frame.0.5.png frame.1.0.png",
        "0.050.png 0.100.png 1.000.png",
        "f2.80_0.25.png f2.80_0.5.png",
        "1.png a.png",
        "-10.png -2.png -0.5.png 0.png 1.png",
        "t-1.5s.png t-0.25s.png t0.0s.png t0.25s.png",
        "t-2.png t-1.png t+0.png t+1.png",
        "shot_-20ms.png shot_-10ms.png shot_0ms.png",
        "clip_-001.jpg clip_-002.jpg clip_-003.jpg",
        "frame4.png frame-1.png frame-2.png frame-3.png",
        "frame-1.png frame-2.png frame-10.png",
        "2024-01-09.png 2024-01-10.png 2024-02-01.png",
        "1.png 1-1.png 1-2.png 2.png",
        "-0,5.png -0,25.png 0,125.png 0,25.png 0,5.png 1,0.png",
        "1,2.png 1,9.png 1,10.png",
        "1,0.25.png 1,0.5.png",
    ],
)
def test_frames_are_ordered_by_the_numbers_in_their_names(names):
    assert in_natural_order(reversed(names.split())) == names.split()


@pytest.mark.parametrize("folder", ["a.ts", "a.MXF", "a.mp4", "photos.v2"])
def test_frames_that_come_back_from_a_tool_are_still_of_their_video(folder):
    nothing = Instances(masks := Masks((), (4, 4)), masks.boxes())
    (sample,) = with_frame_positions([Sample("1", (f"{folder}/000007.jpg",), (4, 4), nothing)])
    assert sample.frame == (None if folder == "photos.v2" else FramePosition(folder, 7))
