"""An encoded photo whose masks are chosen and named by examples or words."""

from dataclasses import replace

from PIL import Image

from owseg.core.instances import Instances
from owseg.inference.encoded_image import EncodedImage
from owseg.inference.runner import Runner
from owseg.inference.tiling import Tile
from owseg.naming.chooser import MIN_SCORE, Chooser
from owseg.postprocess.settings import ImageSettings


class NamedImage(EncodedImage):
    """What `Model.encode` returns for a model that has examples or words."""

    def __init__(
        self, photo: Image.Image, settings: ImageSettings, runner: Runner, chooser: Chooser
    ) -> None:
        super().__init__(photo, settings, runner)
        self.chooser = chooser

    def objects_and_candidates(
        self, min_score: float | None, lower_share: float, tile: Tile
    ) -> tuple[Instances, Instances]:
        """Return the chosen objects, and every mask that scores a share of their threshold."""
        least = MIN_SCORE if min_score is None else min_score
        objects, choices = self.chooser.find(self, least, lower_share * least, tile)
        return objects, self.chooser.proposals(choices, len(choices), lower_share * least)

    def _chosen(self, proposals: int | None, min_score: float | None, tile: Tile) -> Instances:
        if not self.chooser.selects:
            return self._named(super()._chosen(proposals, min_score, tile), tile)
        if proposals is None:
            least = MIN_SCORE if min_score is None else min_score
            return self.chooser.find(self, least, least, tile)[0]
        choices = self.chooser.describe_best(self, proposals, tile)
        return self.chooser.proposals(choices, proposals, min_score or 0)

    def _named(self, objects: Instances, tile: Tile = None) -> Instances:
        return replace(objects, categories=self.chooser.name_masks(self, objects, tile))
