"""An encoded photo whose masks are chosen and named by examples."""

from dataclasses import replace

from PIL import Image

from owseg.core.instances import Instances
from owseg.inference.encoded_image import EncodedImage
from owseg.inference.runner import Runner
from owseg.naming.described import PROPOSALS, DescribedMasks, described_proposals
from owseg.naming.fitted import Examples
from owseg.postprocess.answers import MOST_PROPOSALS
from owseg.postprocess.settings import ImageSettings

CROWDED_SHARE = 0.7
"""If examples choose more than this share of the proposals, the photo may hold further objects."""


class NamedImage(EncodedImage):
    """What `Model.encode` returns for a model that has examples."""

    def __init__(
        self, photo: Image.Image, settings: ImageSettings, runner: Runner, examples: Examples
    ) -> None:
        super().__init__(photo, settings, runner)
        self.examples = examples

    def chosen_objects(
        self, min_score: float | None, tile: bool | int
    ) -> tuple[Instances, DescribedMasks]:
        """Return the objects that the examples choose, and the proposals that they chose among."""
        for count in [MOST_PROPOSALS] if self.tiles(tile) else [PROPOSALS, MOST_PROPOSALS]:
            choices = described_proposals(self, count, tile)
            objects = self.examples.objects(choices, min_score)
            # More proposals help only if the examples chose nearly all of these, and chose more
            # than the network's own objects, whose number already grows in a crowded photo.
            if len(objects) <= max(CROWDED_SHARE * count, choices.is_object.sum()):
                break
        return objects, choices

    def _chosen(
        self, proposals: int | None, min_score: float | None, tile: bool | int
    ) -> Instances:
        if not self.examples.selector:
            return self._named(super()._chosen(proposals, min_score, tile))
        if proposals is None:
            return self.chosen_objects(min_score, tile)[0]
        count = max(MOST_PROPOSALS if self.tiles(tile) else PROPOSALS, proposals)
        choices = described_proposals(self, count, tile)
        return self.examples.proposals(choices, proposals, min_score or 0)

    def _named(self, objects: Instances) -> Instances:
        # Examples have no class for other kinds, so a mask that a user prompts gets the nearest.
        name = self.examples.namer if self.examples.selector else self.examples.names
        return replace(objects, categories=name(self.describe(objects)))
