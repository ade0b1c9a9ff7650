"""TOIS's network: Mask2Former with a foreground branch (appendix A.1)."""

from torch import Tensor

from owseg.core.regions import Stage
from owseg.core.types import Size
from owseg.methods.mask2former.model import Mask2Former, Prediction
from owseg.methods.mask2former.query_masks import MASK_STRIDE
from owseg.methods.tois.config import ToisConfig
from owseg.methods.tois.foreground import ForegroundBranch
from owseg.methods.tois.losses import merge_instances
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.features import Features

MOST_SHOWN = 20


class Tois(Mask2Former):
    """With `foreground_weight=0` it has no branch, and is plain Mask2Former."""

    config: ToisConfig

    def __init__(self, config: ToisConfig, encoder: FrozenEncoder) -> None:
        super().__init__(config, encoder)
        self.first_level = 0 if config.foreground_stride == MASK_STRIDE else 1
        inputs = [config.mask_width, config.width, config.width, config.width][self.first_level :]
        self.foreground = (
            ForegroundBranch(inputs, config.foreground_width) if config.foreground_weight else None
        )

    def foreground_logits(self, prediction: Prediction) -> Tensor | None:
        """Run the foreground branch, which only training and `stages` need.

        Its gradient stops at the pyramid. It learns unannotated objects as background, and would
        teach that to the features from which their masks are made.
        """
        if self.foreground is None:
            return None
        levels = [maps.detach() for maps in prediction.backbone[self.first_level :]]
        return self.foreground(levels, prediction.layers[0].padding)

    def stages(self, features: Features, size: Size, count: int) -> list[dict[str, Stage]]:
        prediction: Prediction = self(features, size, count)
        last = prediction.layers[-1]
        maps = {
            "Instances, merged": merge_instances(last.logits(), last.calibrated().object_logits)
        }
        if (logits := self.foreground_logits(prediction)) is not None:
            maps["Foreground map"] = logits.sigmoid()
        return [
            {"Instances": found, **{title: each[i].cpu().numpy() for title, each in maps.items()}}
            for i, found in enumerate(last.candidates(MOST_SHOWN))
        ]

    def unused_weights(self) -> tuple[str, ...]:
        return ("foreground.",) if self.foreground is None else ()
