"""Points in the middle of regions whose colour differs from their surroundings."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from owseg.bottom_up.contours import to_lab

REDUCTIONS = (32, 16, 8, 4, 2)
"""How many times the image is shrunk for each scale. A blob is about four cells across there."""

LEAST_CONTRAST = 2.0


def blob_centres(image: Image.Image) -> NDArray[np.float64]:
    """Find the peaks of a difference of Gaussians in CIELAB, at five scales.

    Returns:
        (N, 2) xy pixels. The strongest peak of each scale comes first, from coarse to fine, then
        the second strongest of each, and so on.
    """
    points, ranks = [], []
    for reduction in REDUCTIONS:
        lab = to_lab(np.asarray(image.reduce(reduction)))
        centre, surround = (ndimage.gaussian_filter(lab, (0, s, s)) for s in (1, 2.5))
        contrast = np.linalg.norm(centre - surround, axis=0)
        is_peak = (contrast == ndimage.maximum_filter(contrast, 5)) & (contrast > LEAST_CONTRAST)
        peaks = np.argwhere(is_peak)[np.argsort(-contrast[is_peak], kind="stable")]
        points.append((peaks[:, ::-1] + 0.5) * reduction)
        ranks.append(np.arange(len(peaks)))
    ordered = np.concatenate(points)[np.argsort(np.concatenate(ranks), kind="stable")]
    return np.minimum(ordered, np.subtract(image.size, 0.5))
