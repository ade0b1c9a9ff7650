"""LDET (Saito et al., 2022): Mask R-CNN that never sees an unlabelled object as background.

The loader erases each image's background with `erase_background` (`cutout=background`). The
objective trains the RPN and the box head on the result, and the mask head on the real image
(`intact_masks=true`).

The authors' code keeps the classes in training, varies the short side from 640 to 800, and drops
scores under 0.05. Here there is one class, one size and no threshold.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

SCALE = 8
"""The factor by which the background patch is enlarged, and the foreground is downsampled."""


def erase_background(
    pixels: NDArray[np.uint8], foreground: NDArray[np.float32], random: np.random.Generator
) -> NDArray[np.uint8]:
    """Replace the background with a random patch of the image, enlarged to the image's size.

    The foreground is blurred as much as the patch, so that sharpness cannot tell them apart.

    Args:
        pixels: (H, W, 3).
        foreground: (H, W) shares, from 0 to 1, of each pixel that the targets cover.
    """
    blur, bilinear = ImageFilter.GaussianBlur(1), Image.Resampling.BILINEAR
    image = Image.fromarray(pixels).filter(blur)
    mask = Image.fromarray(np.rint(foreground.clip(0, 1) * 255).astype(np.uint8)).filter(blur)
    patch_size = np.array(image.size) / SCALE
    corner = random.uniform(0, image.size - patch_size)
    background = image.resize(image.size, bilinear, (*corner, *(corner + patch_size)))
    blended = Image.composite(image.reduce(SCALE).resize(image.size, bilinear), background, mask)
    return np.array(blended.filter(ImageFilter.BoxBlur(2)).filter(ImageFilter.BoxBlur(2)))
