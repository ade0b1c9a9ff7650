"""The tracker: when to segment a frame, and when a track starts, hides and ends."""

import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PIL import Image

from owseg.core.images import ImageLike, read_image
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.postprocess.selection import DISTINCT_IOU, with_one_owner
from owseg.tracking.carrying import move
from owseg.tracking.detections import Detections
from owseg.tracking.flow import Flow, Thumbnail, thread_limit
from owseg.tracking.matching import match, merges
from owseg.tracking.motion import STILL, Motion
from owseg.tracking.occlusion import nested_pairs, visible_masks, whole_masks
from owseg.tracking.track import State, Template, Track

MEMORY = 32
"""For how many frames an object that no key frame finds can still get its id back."""

SCENES_KEPT = 2
"""A flash or a dropout looks like a cut, so the tracks of the last scenes wait for their return."""

FEWEST_BETWEEN_KEYS = 4
"""Only a cut brings a key frame sooner, so that failing flow has a bounded cost."""

FAILED_SHARE = 0.3
FAILED_AREA = 0.03
"""A key frame comes early if this share of the objects, or of the frame, no longer fits."""

UNSEEN_SHARE = 0.25
"""It also does once the camera has brought this much new ground into the frame."""

LEAST_VISIBLE = 0.25
PARTLY_COVERED = 0.2
WHOLLY_COVERED = 0.9

GROWN = 1.2
"""A mask that is this much larger than a covered track's template shows more of the object."""

Shown = dict[Track, bytes]
"""The RLE counts of each track that a frame shows."""


class Tracker:
    """Made by `Model.tracker`. It follows the objects of one video, and is not thread-safe."""

    def __init__(
        self,
        detect: Callable[[Image.Image], Detections],
        key_every: int,
        one_owner: bool = False,
        threads: int = 1,
    ) -> None:
        self._detect, self._key_every = detect, key_every
        self._one_owner, self._threads = one_owner, threads
        self._ids = itertools.count(1)
        self._tracks: list[Track] = []
        self._scenes = deque[tuple[Thumbnail, list[Track]]](maxlen=SCENES_KEPT)
        self._frame: Thumbnail | None = None
        self._nested: set[tuple[int, int]] = set()
        self._has_names = False
        self._since_key, self._camera_since_key = 0, STILL

    def update(self, image: ImageLike) -> Instances:
        """Take the next frame, and return its objects with their `track_ids`, best first."""
        photo = read_image(image)
        with thread_limit(self._threads):
            frame, is_cut = self._advance(Thumbnail.of(photo))
        masks = whole_masks(self._tracks, frame)
        shown = self._carried(masks, frame)
        if is_cut or self._wants_key_frame(frame, shown):
            shown = self._key_frame(self._detect(photo), frame, masks, shown)
        objects = self._instances(shown, frame)
        return with_one_owner(objects) if self._one_owner else objects

    def _advance(self, frame: Thumbnail) -> tuple[Thumbnail, bool]:
        """Move the tracks into a frame. Return it with its exposure, and whether it is a cut."""
        before, self._since_key = self._frame, self._since_key + 1
        for track in self._tracks:
            track.unseen_for += 1
            track.template_age += 1
        flow = self._flow_from(before, self._tracks, frame)
        is_cut = not (flow and before and before.size == frame.size)
        if not flow:
            flow = self._cut(before, frame)
        if not flow:
            self._frame = frame
            return frame, True
        self._frame = flow.after
        self._camera_since_key = self._camera_since_key.then(flow.camera)
        if self._tracks:
            move(self._tracks, flow)
        return self._frame, is_cut

    def _cut(self, before: Thumbnail | None, frame: Thumbnail) -> Flow | None:
        """Put the scene's tracks aside. Take up an earlier scene's if the frame continues it."""
        if before and self._tracks:
            self._scenes.append((before, self._tracks))
        self._tracks = []
        for scene in self._scenes:
            if flow := self._flow_from(*scene, frame):
                self._scenes.remove(scene)
                self._tracks = scene[1]
                return flow
        return None

    def _flow_from(
        self, before: Thumbnail | None, tracks: list[Track], frame: Thumbnail
    ) -> Flow | None:
        """Return the flow into a frame. If that has another size, scale the tracks to it."""
        if not before or not (flow := Flow.between(before.resized_like(frame), frame)):
            return None
        for track in tracks:
            track.pose = track.pose.then(Motion.scaling(frame.size[1] / before.size[1]))
        return flow

    def _carried(self, masks: Masks, frame: Thumbnail) -> Shown:
        """Return the visible mask of each track that can be shown without a key frame."""
        rows = [i for i, track in enumerate(self._tracks) if track.state != "lost"]
        tracks = [self._tracks[i] for i in rows]
        visible = visible_masks(tracks, masks[rows], frame, self._nested)
        carried = dict(zip(tracks, visible.counts, strict=True))
        found = {
            track: counts
            for track, counts in carried.items()
            if track.state == "found" and track.covered < WHOLLY_COVERED
        }
        return _with_hidden(found, carried, frame)

    def _wants_key_frame(self, frame: Thumbnail, shown: Shown) -> bool:
        if self._since_key >= self._key_every:
            return True
        if self._since_key < FEWEST_BETWEEN_KEYS:
            return False
        unseen = ~frame.holds(self._camera_since_key.inverse()(frame.grid()))
        failed = [track.area for track in shown if not track.fits]
        return bool(
            unseen.mean() > UNSEEN_SHARE
            or len(failed) > FAILED_SHARE * len(shown)
            or sum(failed) > FAILED_AREA * np.prod(frame.size)
        )

    def _key_frame(
        self, found: Detections, frame: Thumbnail, whole: Masks, carried: Shown
    ) -> Shown:
        """Match the masks of a key frame to the tracks, and return the mask of each track shown."""
        masks, tracks = found.instances.masks, self._tracks
        visible = Masks(tuple(map(carried.get, tracks, whole.counts)), frame.size)
        ious = np.maximum(whole.iou(masks), visible.iou(masks))
        merged = merges(tracks, visible, masks, frame)
        shown = {
            self._renewed(track, found, row, frame): masks.counts[row]
            for row, track in match(tracks, ious, found, merged.sum(axis=0) == 0).items()
        }
        missed = []
        for track, own in zip(tracks, merged, strict=True):
            if track in shown:
                continue
            track.state = _missed(track, is_merged=bool(own.any()))
            if track.unseen_for < MEMORY:
                missed.append(track)
        self._tracks, self._has_names = [*shown, *missed], found.instances.categories is not None
        self._since_key, self._camera_since_key = 0, STILL
        self._nested = nested_pairs(list(shown), Masks(tuple(shown.values()), frame.size), frame)
        return _with_hidden(shown, carried, frame)

    def _renewed(self, track: Track | None, found: Detections, row: int, frame: Thumbnail) -> Track:
        """Update a track from its mask in a key frame, or start one."""
        own = found.instances[row]
        template = Template.of(own.masks, found.descriptors[row], frame)
        track = track or Track(next(self._ids), template)
        # A partly covered object keeps its earlier template, to be whole once it is in view again.
        is_covered = track.state != "lost" and track.covered > PARTLY_COVERED and track.fits
        if not is_covered or track.template_age >= MEMORY or template.area > GROWN * track.area:
            track.template, track.template_age, track.pose = template, 0, STILL
        assert own.scores is not None
        track.score, track.unseen_for, track.state = own.scores.item(), 0, "found"
        if own.categories is not None:
            track.vote(own.categories.item())
        return track

    def _instances(self, shown: Shown, frame: Thumbnail) -> Instances:
        objects = Instances.from_masks(
            Masks(tuple(shown.values()), frame.size),
            scores=np.array([track.score for track in shown], float),
            track_ids=np.array([track.id for track in shown], np.int64),
        )
        if self._has_names:
            objects = replace(objects, categories=np.array([track.name for track in shown], str))
        return objects[objects.masks.areas() > 0].ranked()


def _missed(track: Track, is_merged: bool) -> State:
    """Return the state of a track that a key frame has not found."""
    if track.state == "lost" or track.unseen_for >= MEMORY:
        return "lost"
    return "hidden" if is_merged or track.covered > PARTLY_COVERED or not track.fits else "lost"


def _with_hidden(shown: Shown, carried: Shown, frame: Thumbnail) -> Shown:
    """Add the hidden tracks that are in view after all, unless another track has their mask.

    They then count as found until the next key frame, so that none flickers.
    """
    shown = dict(shown)
    for track, counts in carried.items():
        if track.state == "hidden" and track.fits and track.visible >= LEAST_VISIBLE:
            ious = Masks((counts,), frame.size).iou(Masks(tuple(shown.values()), frame.size))
            if not (ious > DISTINCT_IOU).any():
                shown[track], track.state = counts, "found"
    return shown
