"""Noticing when the classes that `seen` leaves out are not new to a model."""

from collections.abc import Sequence

from owseg.core.distributed import is_rank_zero
from owseg.core.progress import log
from owseg.inference.model_folder import SHIPPED, TrainingRecord


def warn_of_learned_classes(name: str, training: TrainingRecord, seen: Sequence[str]) -> None:
    """Warn if a model's record shows that it may have learned classes outside `seen`."""
    if not seen or not is_rank_zero():
        return
    if not training.seen:
        cause = f"was trained on every class in {training.data}"
    elif others := [each for each in training.seen if each not in seen]:
        cause = f"was also trained on {', '.join(others[:3])}"
    elif training.init and (SHIPPED / training.init).is_dir():
        cause = f"started from {training.init}, which was trained on every class of COCO"
    else:
        return
    log.warning(
        f"The model {name} {cause}. Scores on the classes outside `seen` measure unseen classes "
        "only if it learned none of them. To make sure, train from a `recipe` with the same `seen`."
    )
