"""Scores as text, always under the name of their protocol."""

from typing import TYPE_CHECKING

from owseg.evaluation.protocols import PROTOCOLS

if TYPE_CHECKING:
    from owseg.evaluation.metrics import Scores


def as_table(scores: "Scores") -> str:
    protocol = PROTOCOLS[scores.protocol]
    classes = f"classes other than {', '.join(scores.seen)}" if scores.seen else "all classes"
    lines = [
        f"Protocol: {protocol.name}, on {classes}",
        f"Images: {scores.images}. Objects: {scores.objects}. "
        f"Predictions: at most {scores.proposals} an image.",
        "",
        f"{'':<10}{'mask':>7}{'box':>7}",
    ]
    for name in scores.box:
        lines.append(_row(name, scores.mask[name], scores.box[name]))
    if scores.names and (found := scores.names["found"]):
        right = scores.names["right"]
        lines += [
            "",
            f"Names right: {right} of the {found} objects found, {right / found:.1%}.",
        ]
    if None in (*scores.mask.values(), *scores.box.values()):
        lines += [
            "",
            "-: no such objects, no masks among the predictions, "
            f"or beyond {protocol.name}'s budget of {protocol.largest_budget}.",
        ]
    return "\n".join(lines)


def _row(name: str, *figures: float | None) -> str:
    cells = ("-" if figure is None else f"{figure:.2f}" for figure in figures)
    return f"{name:<10}" + "".join(f"{cell:>7}" for cell in cells)
