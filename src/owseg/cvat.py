"""An auto-annotation function for CVAT, which needs `pip install cvat-cli`:

cvat-cli task auto-annotate TASK_ID --function-module owseg.cvat -p label=str:cell
"""

from typing import Any

import numpy as np
from cvat_sdk import auto_annotation
from cvat_sdk.masks import encode_mask
from numpy.typing import NDArray
from PIL import Image

from owseg.app.serving.names import classes_of, named
from owseg.core.types import PathLike
from owseg.formats.polygons import one_polygon
from owseg.loading import as_model
from owseg.model import Model
from owseg.naming.vocabulary import WordList, words_to_find


class DetectionFunction:
    """Segments each frame of a task.

    Attributes:
        spec: the labels that the task must have.
    """

    def __init__(self, model: Model, label: str | None, options: dict[str, Any]) -> None:
        self._model, self._label, self._options = model, label, options
        self._ids = classes_of(model, label)
        labels = [auto_annotation.label_spec(name, i, type="mask") for name, i in self._ids.items()]
        self.spec = auto_annotation.DetectionFunctionSpec(labels=labels)

    def detect(self, context: Any, image: Image.Image) -> list[Any]:
        found = self._model.predict(image, min_score=context.conf_threshold, **self._options)
        objects = named(found, self._label)
        assert objects.categories is not None
        shape = _polygon if context.conv_mask_to_poly else _mask
        pairs = zip(objects.categories.tolist(), objects.masks.crops(), strict=True)
        return [shape(self._ids[name], *crop) for name, crop in pairs]


def create(
    model: Model | PathLike | None = None,
    *,
    examples: PathLike | None = None,
    find: WordList | None = None,
    label: str | None = None,
    device: str | None = None,
    **options: Any,
) -> DetectionFunction:
    """Make the function. cvat-cli calls this with its `-p NAME=TYPE:VALUE` parameters.

    Args:
        label: the task's label for every mask. By default they have the model's names, or "object".
        options: those of `Model.predict`, such as `tile`. The others are as for `owseg.predict`.
    """
    loaded = as_model(model, device, None)
    if words := words_to_find(find, examples):
        loaded = loaded.with_words(words)
    if examples is not None:
        loaded = loaded.with_examples(examples)
    return DetectionFunction(loaded, label, options)


def _mask(label_id: int, top: int, left: int, crop: NDArray[np.bool_]) -> Any:
    *runs, x1, y1, x2, y2 = encode_mask(crop)
    return auto_annotation.mask(label_id, [*runs, x1 + left, y1 + top, x2 + left, y2 + top])


def _polygon(label_id: int, top: int, left: int, crop: NDArray[np.bool_]) -> Any:
    points = one_polygon(top, left, crop, None).astype(float)
    return auto_annotation.polygon(label_id, points.ravel().tolist())
