"""Keeping the padding of a training batch out of attention, norms and upsampling."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from owseg.core.types import Size
from owseg.methods.mask2former.transformer import grid_centres
from owseg.nn.exportable import as_floats


class Padding:
    """Where images of `image_sizes` end within an input of `size`. With none, they fill it."""

    def __init__(self, size: Size, device: torch.device, image_sizes: Sequence[Size] = ()) -> None:
        self.size = size
        self.image_sizes = image_sizes if any(own != size for own in image_sizes) else ()
        self.scales = torch.ones(1, 1, 2, device=device)
        if self.image_sizes:
            sides = as_floats([side for own in (size, *image_sizes) for side in own[::-1]], device)
            self.scales = sides[:2] / sides[2:].view(-1, 1, 2)

    def centres(self, maps: Tensor) -> Tensor:
        """Return the (B, h * w, 2) xy centres of the cells, from 0 to 1 across each image."""
        return grid_centres(maps) * self.scales

    def mask(self, maps: Tensor) -> Tensor:
        """Say which of the (B, h * w) cells are padding."""
        return (self.centres(maps) > 1).any(dim=2)

    def without(self, layer: Callable[[Tensor], Tensor], maps: Tensor) -> Tensor:
        """Apply a layer to only the images' own cells, and pad its result with zeros."""
        if not self.image_sizes:
            return layer(maps)
        results, stride = [], self.size[0] // maps.shape[2]
        for own, (height, width) in zip(maps.split(1), self.image_sizes, strict=True):
            result = layer(own[..., : height // stride, : width // stride])
            margins = (0, self.size[1] - width, 0, self.size[0] - height)
            results.append(F.pad(result, [each * result.shape[2] // height for each in margins]))
        return torch.cat(results)

    def upsample(self, maps: Tensor) -> Tensor:
        """Double the resolution of (B, C, h, w) maps."""
        return self.without(lambda own: F.interpolate(own, scale_factor=2, mode="bilinear"), maps)
