"""What is remembered of one object."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from owseg.core.masks import Masks
from owseg.formats.annotations import UNNAMED
from owseg.tracking.appearance import Appearance
from owseg.tracking.flow import Thumbnail, sampled
from owseg.tracking.motion import STILL, Motion, Points
from owseg.tracking.outline import extended, outline_of, points_in

APART_SPEED = 3
"""In thumbnail pixels a frame."""

NAME_DECAY = 0.8
"""A key frame's vote for a name loses this factor with each later key frame."""

AREA_DECAY = 0.95
"""How fast an object's full area follows a mask that has become smaller."""


@dataclass(eq=False)
class Template:
    """An object's mask in one frame, which is not empty, and where that has moved since.

    Attributes:
        is_trusted: whether the model or the user gave the mask, and not the tracker.
        velocity: its centre's step in a frame, apart from the camera's, once that is known.
        spin: likewise, the angle by which it turns.
        pose: from its frame to the latest.
        fit: the share of its points that still have their colour there.
        age, misfit_for: the frames since it was taken, and since it last fitted.
    """

    frame: Thumbnail
    mask: Masks
    is_trusted: bool = True
    velocity: complex | None = None
    spin: float = 0
    pose: Motion = STILL
    fit: float = 1
    age: int = 0
    misfit_for: int = 0

    @cached_property
    def _area(self) -> int:
        return int(self.mask.areas()[0])

    @property
    def area(self) -> float:
        """Its area in the latest frame, with what is covered or out of that."""
        return self._area * abs(self.pose.factor.item()) ** 2

    @property
    def centre(self) -> complex:
        return self.pose(self.points).mean()

    @cached_property
    def outline(self) -> Points:
        return extended(outline_of(*next(self.mask.crops())), self.mask.size)

    @cached_property
    def points(self) -> Points:
        """(P,) points that are spread over the mask."""
        return points_in(self.mask.counts[0], self.mask.size)

    @cached_property
    def _colours(self) -> NDArray[np.float32]:
        return self.frame.colours(self.points)

    @cached_property
    def _coverage(self) -> NDArray[np.float32]:
        return self.mask.coverage(self.frame.grid_shape)[0]

    @property
    def cells(self) -> NDArray[np.bool_]:
        """The mask on the frame's grid. Even the thinnest has a cell."""
        return self._coverage >= self._coverage.max() / 2

    def coverage_at(self, points: Points) -> NDArray[np.float32]:
        """Return the share of the mask in a cell around each point."""
        return sampled(self._coverage, points, self.mask.size)[..., 0]

    def colours_in(self, frame: Thumbnail) -> NDArray[np.float32]:
        """Return the (P, 3) colours that its points would have under a later frame's exposure."""
        return self._colours * frame.gain_over(self.frame)


@dataclass(eq=False)
class Track:
    """An object's state in the latest frame.

    Attributes:
        templates: its last trusted mask, its last reshaped one, or both in that order. The first
            stays for a while, since a rigid object that was only covered will fit it again.
        descriptor: from the last key frame that found it.
        is_given: whether the user chose it. It is then never lost or forgotten.
        full_area: its area when nothing covered it.
        in_view: the share of that which the frame shows.
        has_vanished: whether it went out of view all at once, since the last key frame.
        has_changed: whether it was bent or covered since the last key frame.
        is_lost: whether a key frame missed it in plain view. Only another can bring it back.
        to_learn: a mask that `appearance` has not seen. It is learned only when that is needed.
        hidden_for, unseen_for, learned_ago: the frames since it was in view, since a key frame
            found it, and since `appearance` was updated.
    """

    id: int
    templates: list[Template] = field(default_factory=list)
    descriptor: NDArray[np.float32] | None = None
    is_given: bool = False
    score: float = 1
    votes: dict[str, float] = field(default_factory=dict)
    full_area: float = 0
    in_view: float = 1
    has_vanished: bool = False
    has_changed: bool = False
    is_lost: bool = False
    appearance: Appearance | None = None
    to_learn: Template | None = None
    hidden_for: int = 0
    unseen_for: int = 0
    learned_ago: int = 0

    @property
    def name(self) -> str:
        return max(self.votes, key=self.votes.__getitem__, default=UNNAMED)

    @property
    def latest(self) -> Template:
        return self.templates[-1]

    def is_moving(self, frame: Thumbnail) -> bool:
        return abs(self.latest.velocity or 0) > APART_SPEED * frame.pixel

    def grow_older(self) -> None:
        self.unseen_for += 1
        self.learned_ago += 1
        for template in self.templates:
            template.age += 1

    def take_mask(self, frame: Thumbnail, mask: Masks, is_trusted: bool) -> None:
        """Make a template of its mask in the latest frame, which goes on at its velocity."""
        motion = (self.latest.velocity, self.latest.spin) if self.templates else ()
        template = Template(frame, mask, is_trusted, *motion)
        if is_trusted:
            self.templates, self.to_learn, self.full_area = [template], template, template.area
        else:
            self.templates = [*(each for each in self.templates if each.is_trusted), template]
            self.full_area = max(template.area, AREA_DECAY * self.full_area)

    def vote(self, name: str) -> None:
        """Count a key frame's name for it. A name changes only once another has kept winning."""
        # The first vote counts twice, so that the second alone cannot overturn it.
        votes = {key: NAME_DECAY * each for key, each in self.votes.items()} or {name: 1}
        self.votes = votes | {name: votes.get(name, 0) + 1}


Shown = dict[Track, bytes]
"""The RLE counts of each track that a frame shows."""


def move_apart(tracks: Sequence[Track], frame: Thumbnail) -> NDArray[np.bool_]:
    """Flag the (N, N) pairs of tracks whose velocities differ too much for parts of one object."""
    velocities = np.array([track.latest.velocity or 0j for track in tracks])
    return np.abs(velocities[:, None] - velocities) > APART_SPEED * frame.pixel
