"""Carrying tracks from one frame to the next.

Warping a mask pixel by pixel would smear it wherever objects cross. So each moves as a whole. The
flow, the camera and the object's own velocity each suggest a step, and the best is the one under
which the object still has the colours of its key frame. That also keeps errors from adding up.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from owseg.tracking.flow import Flow, Thumbnail, likeness
from owseg.tracking.motion import Motion, Points, fit_motion
from owseg.tracking.track import Track

GOOD_FIT = 0.15
POOR_FIT = 0.3
"""The mismatches above which a step is refined, and above which it is first sought more widely."""

SURPRISE = 0.5
SURPRISE_PIXELS = 8
"""A step that is this far from the expected one has its mismatch raised by the share `SURPRISE`."""

LEARNING_RATE = 0.5
"""How far a step changes the velocity of an object in full view. A covered one changes it less."""

MOST_SEARCHED = 32
"""Only so many steps are refined at once, which bounds the memory of the search."""

_AXIS = np.arange(-18, 19, 3)
WIDE_STEPS = (_AXIS + 1j * _AXIS[:, None]).ravel()
FINE_STEPS = np.array([0, 1, -1, 1j, -1j, 1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j, 0, 0])
FINE_TURNS = np.array([0] * 9 + [1, -1])
FINE_SCALES = (2, 1, 0.5)
"""The changes that are tried, in thumbnail pixels. A turn is measured at the object's rim."""

LEAST_RADIUS = 30
"""A smaller object turns only as far as one of this radius would."""


@dataclass(frozen=True)
class Search:
    """The search for the steps of N tracks into a frame.

    Attributes:
        starts: (N, P) their templates' points in the frame before.
        colours: (N, P, 3) what those points should look like.
        expected: (N, P) where they would be if each track went on as before.
        surprise: (N,) `SURPRISE`, or 0 for a track whose velocity is not known yet.
    """

    frame: Thumbnail
    starts: Points
    colours: NDArray[np.floating]
    expected: Points
    surprise: NDArray[np.float64]

    def __getitem__(self, rows: NDArray[np.int64]) -> "Search":
        starts, colours = self.starts[rows], self.colours[rows]
        return Search(self.frame, starts, colours, self.expected[rows], self.surprise[rows])

    def likeness(self, ends: Points) -> NDArray[np.floating]:
        """Rate each of the (..., N, P) points from 0 to 1. One outside the frame gets 0."""
        return likeness(self.frame.colours(ends), self.colours) * self.frame.holds(ends)

    def mismatch(self, ends: Points) -> NDArray[np.float64]:
        """Return the share of each track's points within the frame that have lost their colour."""
        return 1 - self.likeness(ends).sum(axis=-1) / (self.frame.holds(ends).sum(axis=-1) + 1)

    def best(self, options: Motion) -> Motion:
        """Choose for each track among (K, N) steps.

        A covered object fits nowhere well, so the cost of a surprise keeps it on its course.
        """
        ends = options(self.starts)
        distances = np.abs(ends - self.expected).mean(axis=-1) / (
            SURPRISE_PIXELS * self.frame.pixel
        )
        costs = self.mismatch(ends) * (1 + self.surprise * distances.clip(0, 1))
        return options[costs.argmin(axis=0), np.arange(len(self.starts))]

    def best_near(self, steps: Motion, shifts: Points, turns: NDArray[np.float64]) -> Motion:
        """Try K shifts and turns on each step, and keep the best."""
        ends, pixel = steps(self.starts), self.frame.pixel
        centres = ends.mean(axis=1, keepdims=True)
        radii = np.abs(ends - centres).max(axis=1, keepdims=True) / pixel
        factors = np.exp(1j * turns[:, None, None] / radii.clip(LEAST_RADIUS))
        return self.best(steps.then(Motion.about(centres, factors, pixel * shifts[:, None, None])))


def move(tracks: Sequence[Track], flow: Flow) -> None:
    """Give each track its pose in the later frame of `flow`."""
    frame, camera = flow.after, flow.camera
    poses = Motion.stacked([track.pose for track in tracks])
    starts = poses(np.array([track.template.points for track in tracks]))
    centres = starts.mean(axis=1, keepdims=True)
    velocities = np.array([[track.velocity or 0j] for track in tracks])
    spins = np.array([[track.spin] for track in tracks])
    steady = Motion.about(centres, np.exp(1j * spins), velocities).then(camera)
    colours = np.array([track.template.colours_in(frame) for track in tracks])
    surprise = np.array([0 if track.velocity is None else SURPRISE for track in tracks])
    search = Search(frame, starts, colours, steady(starts), surprise)

    # A point that flows to another colour was covered, and tells nothing about its object.
    ends = flow.moved(starts)
    weights = search.likeness(ends) * frame.holds(starts)
    flowed = fit_motion(starts, ends, weights, steady, frame.pixel)
    resting = Motion.about(centres, np.ones(1, complex), np.zeros(1, complex)).then(camera)
    steps = search.best(Motion.stacked([steady, resting, flowed]))
    _refine(steps, search, np.array([track.state != "lost" for track in tracks]))

    visible, own = 1 - search.mismatch(steps(starts)), steps.then(camera.inverse())
    poses, moves, turns = poses.then(steps), own(centres) - centres, np.angle(own.factor)
    for i, track in enumerate(tracks):
        track.pose, track.visible = poses[i], float(visible[i])
        _learn_velocity(track, moves[i].item(), turns[i].item())


def _learn_velocity(track: Track, step: complex, turn: float) -> None:
    rate = LEARNING_RATE * track.visible**2
    earlier = step if track.velocity is None else track.velocity
    track.velocity = earlier + rate * (step - earlier)
    track.spin += rate * (turn - track.spin)


def _refine(steps: Motion, search: Search, is_wanted: NDArray[np.bool_]) -> None:
    """Improve in place the steps that fit badly. The flow misses thin and small, fast objects."""
    mismatch = search.mismatch(steps(search.starts))
    rounds = [(POOR_FIT, WIDE_STEPS, np.zeros(len(WIDE_STEPS)))]
    rounds += [(GOOD_FIT, scale * FINE_STEPS, scale * FINE_TURNS) for scale in FINE_SCALES]
    for least, shifts, turns in rounds:
        wanted = np.flatnonzero(is_wanted & (mismatch > least))
        for start in range(0, len(wanted), MOST_SEARCHED):
            rows = wanted[start : start + MOST_SEARCHED]
            better = search[rows].best_near(steps[rows], shifts, turns)
            steps.factor[rows], steps.shift[rows] = better.factor, better.shift
