"""What a run draws of itself: its curves, and overlays of a few images."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from owseg.core.sample import Sample
from owseg.core.storage.files import replacing
from owseg.core.storage.layout import marked
from owseg.model import Model
from owseg.training.validation import Scoring
from owseg.viewer.panels import draw_panels

MOST_POINTS = 100
SAMPLES = 4


def draw_curves(path: Path, losses: Mapping[int, float], scorings: Sequence[Scoring]) -> None:
    """Plot the loss by step, averaged over stretches, and any recall and precision beside it."""
    figure = Figure((9 if scorings else 4.5, 3.5), dpi=120, layout="constrained")
    columns = 2 if scorings else 1
    axes = figure.add_subplot(1, columns, 1, xlabel="Step", title="Loss")
    if losses:
        stretches = np.array_split(np.array(list(losses.items())), min(len(losses), MOST_POINTS))
        axes.plot(*np.array([each.mean(axis=0) for each in stretches]).T, marker=".")
    if scorings:
        axes = figure.add_subplot(1, 2, 2, xlabel="Step", title="Masks of the learned classes (%)")
        for name in ("AR@100", "AR@10", "AP"):
            values = np.array([each.learned.mask[name] for each in scorings], float)
            axes.plot([each.step for each in scorings], values, marker="o", label=name)
        axes.legend()
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png")


def draw_samples(folder: Path, samples: Sequence[Sample], models: Mapping[str, Model]) -> None:
    """Draw the annotations of the first few samples beside the objects that each model finds."""
    for number, sample in enumerate(samples[:SAMPLES], start=1):
        photo = sample.photo()
        found = {title: model.predict(photo, tile=False) for title, model in models.items()}
        sheet = draw_panels(photo, {"Annotations": sample.objects} | found)
        sheet.save(marked(folder) / f"{number}.jpg", quality=90)
