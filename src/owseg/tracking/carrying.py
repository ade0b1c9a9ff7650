"""Carrying the tracks' templates from one frame to the next.

Warping a mask pixel by pixel would smear it wherever objects cross. So each moves as a whole. The
flow, the camera and the object's own velocity each suggest a step, and the best is the one under
which the object still has the colours of its template.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from owseg.tracking.flow import Flow, Thumbnail, likeness
from owseg.tracking.motion import Motion, Points, fit_motion
from owseg.tracking.track import Template

SURPRISE = 0.5
SURPRISE_PIXELS = 8
"""A step that is this far from the expected one has its mismatch raised by the share `SURPRISE`."""

LEARNING_RATE = 0.5
"""How far a step changes the velocity of an object in full view. A covered one changes it less."""

POOR_FIT = 0.85
LARGEST_SOUGHT = 64
"""The flow misses small, fast objects. So one of at most this side, in thumbnail pixels, is also
sought at the shifts and turns below if no step fits it better than `POOR_FIT`."""

FOUND_FIT = 0.5
"""A place that fits worse is ignored, or an object that is gone would slide onto its neighbour."""

COARSE_SHIFTS = np.arange(-18, 19, 3) + 1j * np.arange(-18, 19, 3)[:, None]
COARSE_STRIDE = 2
"""Only every n-th point of a template is compared at the coarse shifts, which are many."""

FINE_STEPS = [(1, 0.04), (1, 0.02), (0.5, 0.01)]
"""Then it is shifted by so many pixels, and turned by such an angle, either way or not at all."""

_X, _Y, _TURN = np.mgrid[-1:2, -1:2, -1:2].reshape(3, -1, 1, 1)


@dataclass(frozen=True)
class _Search:
    """The search for the steps of N templates into a frame.

    Attributes:
        starts: (N, P) their points in the frame before.
        colours: (N, P, 3) what those points should look like.
        expected: (N, P) where they would be if each went on as before.
        surprise: (N,) `SURPRISE`, or 0 for one whose velocity is not known yet.
    """

    frame: Thumbnail
    starts: Points
    colours: NDArray[np.floating]
    expected: Points
    surprise: NDArray[np.float64]

    def part(self, rows: NDArray[np.bool_] | slice, stride: int = 1) -> "_Search":
        """Return the search for some of the templates, by every n-th of their points."""
        own = np.s_[rows, ::stride]
        starts, colours, expected = self.starts[own], self.colours[own], self.expected[own]
        return _Search(self.frame, starts, colours, expected, self.surprise[rows])

    def likeness(self, ends: Points) -> NDArray[np.floating]:
        """Rate each of the (..., N, P) points from 0 to 1. One outside the frame gets 0."""
        return likeness(self.frame.colours(ends), self.colours) * self.frame.holds(ends)

    def best(self, options: Motion) -> tuple[Motion, NDArray[np.float64]]:
        """Choose for each template among (K, N) steps, and return how well each fits.

        A covered object fits nowhere well, so the cost of a surprise keeps it on its course.
        """
        ends = options(self.starts)
        fits = self.likeness(ends).sum(axis=-1) / (self.frame.holds(ends).sum(axis=-1) + 1)
        surprises = np.abs(ends - self.expected).mean(axis=-1) / (
            SURPRISE_PIXELS * self.frame.pixel
        )
        costs = (1 - fits) * (1 + self.surprise * surprises.clip(0, 1))
        chosen = costs.argmin(axis=0), np.arange(len(self.starts))
        return options[chosen], fits[chosen]

    def best_near(self, steps: Motion) -> tuple[Motion, NDArray[np.float64]]:
        """Try ever finer shifts and turns on each step."""
        shifted = steps.shift + self.frame.pixel * COARSE_SHIFTS.reshape(-1, 1, 1)
        options = Motion(np.broadcast_to(steps.factor, shifted.shape), shifted)
        steps, fits = self.part(slice(None), COARSE_STRIDE).best(options)
        for pixels, angle in FINE_STEPS:
            centres = steps(self.starts.mean(axis=1, keepdims=True))
            shifts = pixels * self.frame.pixel * (_X + 1j * _Y)
            changes = Motion.about(centres, np.exp(1j * angle * _TURN), shifts)
            steps, fits = self.best(steps.then(changes))
        return steps, fits


def move(templates: Sequence[Template], flow: Flow) -> None:
    """Give each template its pose in the later frame of `flow`."""
    frame, camera = flow.after, flow.camera
    poses = Motion.stacked([each.pose for each in templates])
    starts = poses(np.array([each.points for each in templates]))
    centres = starts.mean(axis=1, keepdims=True)
    velocities = np.array([[each.velocity or 0j] for each in templates])
    spins = np.array([[each.spin] for each in templates])
    steady = Motion.about(centres, np.exp(1j * spins), velocities).then(camera)
    colours = np.array([each.colours_in(frame) for each in templates])
    surprise = np.array([0 if each.velocity is None else SURPRISE for each in templates])
    search = _Search(frame, starts, colours, steady(starts), surprise)

    # A point that flows to another colour was covered, and tells nothing about its object.
    ends = flow.moved(starts)
    weights = search.likeness(ends) * frame.holds(starts)
    flowed = fit_motion(starts, ends, weights, steady, frame.pixel)
    resting = Motion.about(centres, np.ones(1, complex), np.zeros(1, complex)).then(camera)
    steps, fits = search.best(Motion.stacked([steady, resting, flowed]))
    is_small = np.array([each.area < (LARGEST_SOUGHT * frame.pixel) ** 2 for each in templates])
    if (is_sought := is_small & (fits < POOR_FIT)).any():
        near, near_fits = search.part(is_sought).best_near(steps[is_sought])
        is_found = near_fits >= FOUND_FIT
        rows, near = np.flatnonzero(is_sought)[is_found], near[is_found]
        steps.factor[rows], steps.shift[rows] = near.factor, near.shift
        fits[rows] = near_fits[is_found]

    poses, own = poses.then(steps), steps.then(camera.inverse())
    moves, turns = own(centres) - centres, np.angle(own.factor)
    for i, each in enumerate(templates):
        each.pose, each.fit = poses[i], float(fits[i])
        _learn_velocity(each, moves[i].item(), turns[i].item())


def _learn_velocity(template: Template, step: complex, turn: float) -> None:
    rate = LEARNING_RATE * template.fit**2
    earlier = step if template.velocity is None else template.velocity
    template.velocity = earlier + rate * (step - earlier)
    template.spin += rate * (turn - template.spin)
