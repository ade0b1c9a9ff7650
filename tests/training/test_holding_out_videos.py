import numpy as np
import pytest

from owseg import Instances, Masks
from owseg.core.sample import FramePosition, Sample
from owseg.training.data.splits import split
from owseg.training.recipe import LoopSettings

OBJECTS = Instances.from_masks(Masks.from_dense(np.ones((1, 4, 4), bool)))


@pytest.mark.parametrize("lengths", [[10] * 8, [100, 6], [6, 100], [30]])
def test_a_video_is_held_out_whole_and_most_frames_are_trained_on(lengths, caplog):
    samples = [
        Sample(f"{video}/{t}", (), (4, 4), OBJECTS, frame=FramePosition(str(video), t))
        for video, length in enumerate(lengths)
        for t in range(length)
    ]
    kept, scored = split(samples, LoopSettings(holdout=0.2, most_held_out=5), ())
    assert {each.frame.video for each in kept}.isdisjoint(each.frame.video for each in scored)
    assert len(kept) > len(samples) / 2
    assert len(scored) == (5 if lengths[1:] else 0)
    assert ("frames of one video" in caplog.text) == (len(lengths) == 1)
