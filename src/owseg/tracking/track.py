"""What is remembered of one object."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from owseg.core.masks import Masks
from owseg.tracking.flow import Thumbnail
from owseg.tracking.motion import STILL, Motion, Points
from owseg.tracking.outline import extended, outline_of, points_in

State = Literal["found", "hidden", "lost"]
"""Whether a track is shown.

A hidden one was missed by a key frame while something was in the way, and is shown as soon as it
is in view. A lost one was missed for any other reason, and only a key frame can bring it back.
"""

LEAST_FIT = 0.55
COVERED_CREDIT = 0.7
"""A track fits if its visible share, and this much of its covered share, add up to `LEAST_FIT`."""

APART_SPEED = 3
"""In thumbnail pixels a frame."""

NAME_DECAY = 0.8
"""A key frame's vote for a name loses this factor with each later key frame."""


@dataclass(frozen=True, eq=False)
class Template:
    """An object as a key frame showed it. Every later mask is drawn from it, so none blurs.

    Attributes:
        points: (P,) spread over its mask.
        colours: (P, 3) at those points.
    """

    frame: Thumbnail
    outline: Points
    area: int
    points: Points
    colours: NDArray[np.float32]
    descriptor: NDArray[np.float32]

    @classmethod
    def of(cls, mask: Masks, descriptor: NDArray[np.float32], frame: Thumbnail) -> "Template":
        points = points_in(mask.counts[0], mask.size)
        colours = frame.colours(points)
        outline = extended(outline_of(*next(mask.crops())), mask.size)
        return cls(frame, outline, int(mask.areas()[0]), points, colours, descriptor.copy())

    def colours_in(self, frame: Thumbnail) -> NDArray[np.float32]:
        """Return the colours that its points would have under a later frame's exposure."""
        return self.colours * frame.gain_over(self.frame)


@dataclass(eq=False)
class Track:
    """An object's state in the latest frame.

    Attributes:
        pose: from the template's frame to the latest.
        velocity: its centre's step in a frame, apart from the camera's, once that is known.
        spin: likewise, the angle by which it turns.
        visible: the share of the template's points that still have their colour.
        covered: the share of its mask that lies behind other tracks.
        template_age: the frames since its template was taken.
        unseen_for: the frames since a key frame last found it.
    """

    id: int
    template: Template
    score: float = 0
    votes: dict[str, float] = field(default_factory=dict)
    pose: Motion = STILL
    velocity: complex | None = None
    spin: float = 0
    visible: float = 1
    covered: float = 0
    state: State = "found"
    template_age: int = 0
    unseen_for: int = 0

    @property
    def name(self) -> str:
        return max(self.votes, key=self.votes.__getitem__)

    @property
    def fits(self) -> bool:
        """Whether the part of it that is not covered still looks like its template."""
        return self.visible + COVERED_CREDIT * self.covered >= LEAST_FIT

    @property
    def area(self) -> float:
        """Its whole area, with what is covered or out of the frame."""
        return self.template.area * abs(self.pose.factor.item()) ** 2

    @property
    def centre(self) -> complex:
        return self.pose(self.template.points).mean()

    def vote(self, name: str) -> None:
        """Count a key frame's name for it. A name changes only once another has kept winning."""
        # The first vote counts twice, so that the second alone cannot overturn it.
        votes = {key: NAME_DECAY * each for key, each in self.votes.items()} or {name: 1}
        self.votes = votes | {name: votes.get(name, 0) + 1}


def move_apart(tracks: Sequence[Track], frame: Thumbnail) -> NDArray[np.bool_]:
    """Flag the (N, N) pairs of tracks whose velocities differ too much for parts of one object."""
    velocities = np.array([track.velocity or 0j for track in tracks])
    return np.abs(velocities[:, None] - velocities) > APART_SPEED * frame.pixel
