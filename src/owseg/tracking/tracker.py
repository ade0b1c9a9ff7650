"""The tracker: when to segment a frame, and when a track starts, hides and ends."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from owseg.core.images import ImageLike, read_image
from owseg.core.instances import UNTRACKED, Instances
from owseg.core.masks import Masks
from owseg.postprocess.selection import DISTINCT_IOU, with_one_owner
from owseg.tracking.carrying import move
from owseg.tracking.detections import Detections
from owseg.tracking.flow import Flow, Thumbnail, thread_limit
from owseg.tracking.given import Given, check_size, objects_to_follow
from owseg.tracking.matching import match, merges
from owseg.tracking.motion import STILL, Motion
from owseg.tracking.observing import Describe, Observation
from owseg.tracking.recognising import Target
from owseg.tracking.reshaping import visible_masks, whole_masks
from owseg.tracking.track import Shown, Track

MEMORY = 32
"""For how many frames an object that no key frame finds can still get its id back."""

SOUGHT_AFTER = 16
"""A chosen object that has been hidden for so many frames is also sought in the whole frame."""

TWINS_EVERY = 8
"""While it is in view, every n-th frame is searched for something that looks the same."""

SCENES_KEPT = 2
"""A flash or a dropout looks like a cut, so the tracks of the last scenes wait for their return."""

FEWEST_BETWEEN_KEYS = 4
"""Only a cut brings a key frame sooner, so that failing flow has a bounded cost."""

FAILED_SHARE = 0.3
FAILED_AREA = 0.03
"""A key frame comes early if this share of the objects, or of the frame, has vanished."""

UNSEEN_SHARE = 0.25
"""It also does once the camera has brought this much new ground into the frame."""

PARTLY_COVERED = 0.8
"""A track with less of itself in view is covered, which may be why a key frame misses it."""


class Tracker:
    """Made by `Model.tracker`. It follows the objects of one video, and is not thread-safe."""

    def __init__(
        self,
        observe: Callable[[Image.Image], Observation],
        key_every: int | None,
        one_owner: bool = False,
        threads: int = 1,
    ) -> None:
        """Without `key_every`, no frame is segmented, and only chosen objects are followed."""
        self._observe, self._key_every = observe, key_every
        self._one_owner, self._threads = one_owner, threads
        self._last_id = self._frame_count = 0
        self._tracks: list[Track] = []
        self._scenes = deque[tuple[Thumbnail, list[Track]]](maxlen=SCENES_KEPT)
        self._frame: Thumbnail | None = None
        self._describe: Describe | None = None
        self._targets: dict[int, Target] = {}
        self._waiting: list[Instances] = []
        self._has_names = False
        self._since_key, self._camera_since_key = 0, STILL

    def update(self, image: ImageLike, follow: Given | None = None) -> Instances:
        """Take the next frame, and return its objects with their `track_ids`, best first.

        Args:
            follow: objects of this frame, as for the method `follow`.
        """
        photo = read_image(image)
        if follow is not None:
            check_size(given := self._numbered(follow, None), (photo.height, photo.width))
            self._waiting.append(given)
        for objects in self._waiting:
            check_size(objects, (photo.height, photo.width))
        seen = self._observe(photo)
        self._frame_count += 1
        with thread_limit(self._threads):
            frame = Thumbnail.of(photo, seen.maps)
            flow, is_cut = self._advance(frame)
            active = [track for track in self._tracks if not track.is_lost]
            shown = visible_masks(active, flow.after) if flow else {}
            frame = flow.after if flow else frame
            self._frame, self._describe = frame, seen.describe
            while self._waiting:
                shown = self._take_up(self._waiting.pop(0), frame, seen.describe, shown)
            shown = self._with_recognised(frame, seen.describe, shown)
        if self._key_every and (is_cut or self._wants_key_frame(frame, shown, self._key_every)):
            shown = self._key_frame(seen.detect(), frame, shown)
        objects = self._instances(shown, frame)
        return with_one_owner(objects) if self._one_owner else objects

    def follow(self, objects: Given, track_ids: ArrayLike | None = None) -> Instances:
        """Follow further objects, or correct the masks of tracks.

        Args:
            objects: of the latest frame, or of the first one if there was none yet. They may be
                `Instances`, whose names and scores are kept, or (H, W) or (N, H, W) masks.
            track_ids: one for each, by default those that `objects` has. An id that is in use
                corrects that track, and an object without one gets a new id.

        Returns:
            The objects with their ids.
        """
        objects = self._numbered(objects, track_ids)
        if self._frame and self._describe:
            check_size(objects, self._frame.size)
            with thread_limit(self._threads):
                self._take_up(objects, self._frame, self._describe, {})
        else:
            self._waiting.append(objects)
        return objects

    def _numbered(self, given: Given, track_ids: ArrayLike | None) -> Instances:
        objects = objects_to_follow(given, track_ids)
        assert objects.track_ids is not None
        ids = objects.track_ids.copy()
        self._last_id = int(ids.max(initial=self._last_id))
        ids[ids == UNTRACKED] = [self._new_id() for _ in ids[ids == UNTRACKED]]
        return replace(objects, track_ids=ids)

    def _new_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def _take_up(
        self, objects: Instances, frame: Thumbnail, describe: Describe, shown: Shown
    ) -> Shown:
        """Start a track for each of the user's objects, in place of any that has its id."""
        assert objects.track_ids is not None
        earlier = {track.id: track for track in self._tracks}
        shown = {track: shown[track] for track in shown if track.id not in objects.track_ids}
        for _, tracks in self._scenes:
            tracks[:] = [track for track in tracks if track.id not in objects.track_ids]
        for own, track_id in zip(objects, objects.track_ids.tolist(), strict=True):
            track = Track(track_id, is_given=True)
            track.take_mask(frame, own.masks, is_trusted=True)
            if old := earlier.get(track_id):
                self._tracks.remove(old)
                track.votes, track.score = old.votes, old.score
            if own.categories is not None:
                track.votes, self._has_names = {own.categories.item(): math.inf}, True
            if own.scores is not None and np.isfinite(own.scores).all():
                track.score = own.scores.item()
            self._tracks.append(track)
            shown[track] = own.masks.counts[0]
            self._targets[track_id] = Target(track, describe)
            self._targets[track_id].look_for_twin(frame, describe, own.masks)
        return shown

    def _with_recognised(self, frame: Thumbnail, describe: Describe, shown: Shown) -> Shown:
        """Seek the chosen objects that this scene has not shown, or not for a long time."""
        tracks, shown = {track.id: track for track in self._tracks}, dict(shown)
        for track_id, target in self._targets.items():
            track = tracks.get(track_id)
            if track is None or track.hidden_for >= SOUGHT_AFTER:
                others = Masks(tuple(shown[each] for each in shown if each.is_given), frame.size)
                if found := target.recognised(frame, describe, others):
                    self._tracks = [*(each for each in self._tracks if each is not track), found]
                    shown[found] = found.latest.mask.counts[0]
            elif track in shown and (self._frame_count + track_id) % TWINS_EVERY == 0:
                target.look_for_twin(frame, describe, Masks((shown[track],), frame.size))
        return shown

    def _advance(self, frame: Thumbnail) -> tuple[Flow | None, bool]:
        """Move the tracks into a frame. Return any flow, and whether it must be a key frame."""
        before, self._since_key = self._frame, self._since_key + 1
        for track in self._tracks:
            track.grow_older()
        flow = self._flow_from(before, self._tracks, frame)
        is_cut = not (flow and before and before.size == frame.size)
        if not flow:
            flow = self._cut(before, frame)
        if not flow:
            return None, True
        self._camera_since_key = self._camera_since_key.then(flow.camera)
        if self._tracks:
            move([each for track in self._tracks for each in track.templates], flow)
        return flow, is_cut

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
        zoom = frame.size[1] / before.size[1]
        for track in tracks:
            track.full_area *= zoom**2
            for template in track.templates:
                template.pose = template.pose.then(Motion.scaling(zoom))
        return flow

    def _wants_key_frame(self, frame: Thumbnail, shown: Shown, key_every: int) -> bool:
        if self._since_key >= key_every:
            return True
        if self._since_key < FEWEST_BETWEEN_KEYS:
            return False
        unseen = ~frame.holds(self._camera_since_key.inverse()(frame.spread_points()))
        failed = [
            track.full_area
            for track in self._tracks
            if track.has_vanished and frame.holds(np.array(track.latest.centre))
        ]
        return bool(
            unseen.mean() > UNSEEN_SHARE
            or len(failed) > FAILED_SHARE * (len(shown) + len(failed))
            or sum(failed) > FAILED_AREA * np.prod(frame.size)
        )

    def _key_frame(self, found: Detections, frame: Thumbnail, carried: Shown) -> Shown:
        """Match the masks of a key frame to the tracks, and return the mask of each track shown."""
        masks, tracks = found.instances.masks, self._tracks
        whole = whole_masks([track.templates[0] for track in tracks], frame)
        visible = Masks(tuple(map(carried.get, tracks, whole.counts)), frame.size)
        ious = np.maximum(whole.iou(masks), visible.iou(masks))
        merged = merges(tracks, visible, masks, frame)
        shown = {
            self._renewed(track, found, row, frame): masks.counts[row]
            for row, track in match(tracks, ious, found, merged.sum(axis=0) == 0).items()
        }
        self._tracks = list(shown)
        for track, is_merged in zip(tracks, merged.sum(axis=1) > 0, strict=True):
            track.has_vanished = False
            if track in shown or not (track.is_given or track.unseen_for < MEMORY):
                continue
            self._tracks.append(track)
            if self._stays(track, carried.get(track), shown, frame, bool(is_merged)):
                shown |= {track: carried[track]} if track in carried else {}
            else:
                track.is_lost, track.hidden_for = True, 0
        self._has_names |= found.instances.categories is not None
        self._since_key, self._camera_since_key = 0, STILL
        return shown

    def _stays(
        self, track: Track, counts: bytes | None, shown: Shown, frame: Thumbnail, is_merged: bool
    ) -> bool:
        """Decide whether a track that a key frame has missed goes on."""
        if track.is_given:
            return True
        others = Masks(tuple(shown.values()), frame.size)
        if counts and (Masks((counts,), frame.size).iou(others) > DISTINCT_IOU).any():
            return False
        # Blur makes the model miss a moving object now and then, so that is forgiven once.
        is_first_miss = track.has_changed and track.unseen_for <= self._since_key
        return is_merged or is_first_miss or track.in_view < PARTLY_COVERED

    def _renewed(self, track: Track | None, found: Detections, row: int, frame: Thumbnail) -> Track:
        """Update a track from its mask in a key frame, or start one."""
        own = found.instances[row]
        track = track or Track(self._new_id())
        # A partly covered object keeps its earlier template, to be whole once it is in view again.
        if not _is_covered(track, own.masks):
            track.take_mask(frame, own.masks, is_trusted=True)
            track.descriptor = found.descriptors[row].copy()
        assert own.scores is not None
        track.score, track.unseen_for, track.hidden_for = own.scores.item(), 0, 0
        track.is_lost = track.has_changed = False
        if own.categories is not None:
            track.vote(own.categories.item())
        return track

    def _instances(self, shown: Shown, frame: Thumbnail) -> Instances:
        shown = {track: shown[track] for track in sorted(shown, key=lambda track: track.id)}
        objects = Instances.from_masks(
            Masks(tuple(shown.values()), frame.size),
            scores=np.array([track.score for track in shown], float),
            track_ids=np.array([track.id for track in shown], np.int64),
        )
        if self._has_names:
            objects = replace(objects, categories=np.array([track.name for track in shown], str))
        return objects[objects.masks.areas() > 0].ranked()


def _is_covered(track: Track, mask: Masks) -> bool:
    """Tell whether a key frame's mask shows just a part of the object that a track knows whole."""
    if not track.templates or track.is_lost:
        return False
    whole = track.templates[0]
    is_smaller = mask.areas()[0] < PARTLY_COVERED * whole.area
    return whole.is_trusted and whole.age < MEMORY and track.has_changed and bool(is_smaller)
