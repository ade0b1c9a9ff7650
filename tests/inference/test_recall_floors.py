"""Each shipped model, as it runs on a CPU by default, on drawn scenes that none was trained on."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

import owseg
from owseg.inference.model_folder import shipped_models

FLOORS = {
    "default": (82, 79, 79),
    "accurate": (85, 82, 79),
    "fast": (79, 75, 67),
    "tois": (58, 55, 49),
}
"""In percent: the average recall of 100 proposals, then the recall and precision of the objects.

Each is the measured value, which `pytest -s` prints, less at most 4. The coarser int8
weights of a CPU without VNNI cost less than 1.
"""

SIZE = (384, 512)
THRESHOLDS = np.linspace(0.5, 0.95, 10)


def texture(random, contrast):
    """Return a random colour with coarse and fine mottling."""
    pixels = np.full((*SIZE, 3), random.uniform(40, 215, 3), np.float32)
    for cell in (48, 6):
        noise = random.normal(0, contrast, (SIZE[0] // cell, SIZE[1] // cell)).astype(np.float32)
        pixels += np.asarray(Image.fromarray(noise).resize(SIZE[::-1]))[..., None]
    return pixels


def silhouette(random, radius):
    """Return the mask of a polygon or an ellipse, somewhere in the picture."""
    angles = np.linspace(0, 2 * np.pi, random.choice([3, 4, 6, 40, 40]), endpoint=False)
    outline = radius * (np.cos(angles) + 1j * np.sin(angles) * random.uniform(0.4, 1))
    outline = outline * np.exp(1j * random.uniform(0, np.pi))
    outline += complex(random.uniform(20, SIZE[1] - 20), random.uniform(20, SIZE[0] - 20))
    mask = Image.new("1", SIZE[::-1])
    ImageDraw.Draw(mask).polygon([(point.real, point.imag) for point in outline], fill=1)
    return np.asarray(mask)


def blurred(mask, radius):
    return np.asarray(Image.fromarray(mask).convert("L").filter(ImageFilter.BoxBlur(radius))) / 255


def scene(seed, radii):
    """Return a photo of 40 shaded objects of five materials that overlap, and their masks."""
    random = np.random.default_rng(seed)
    pixels, owners = texture(random, 14), np.zeros(SIZE, int)
    materials = [texture(random, 8) for _ in range(5)]
    for number, radius in enumerate(np.geomspace(*radii, 40).tolist(), 1):
        mask = silhouette(random, radius)
        pixels *= 1 - 0.35 * np.roll(blurred(mask, 3), (2, 2), (0, 1))[..., None]
        shading = 0.5 + 0.5 * blurred(mask, radius / 3)[mask, None]
        pixels[mask], owners[mask] = materials[number % 5][mask] * shading, number
    pixels += random.normal(0, 4, pixels.shape)
    masks = owseg.Masks.from_dense([owners == number for number in range(1, 41)])
    return pixels.clip(0, 255).astype(np.uint8), masks[masks.areas() > 50]


@pytest.fixture(scope="module")
def scenes():
    return [scene(0, radii=(80, 20)), scene(1, radii=(35, 9))]


def test_every_shipped_model_has_floors():
    assert sorted(FLOORS) == shipped_models()


@pytest.mark.parametrize("name", FLOORS)
def test_it_finds_drawn_objects_as_well_as_it_did(name, scenes):
    model = owseg.load(name, device="cpu")
    proposed, found, right = [], [], []
    for photo, truth in scenes:
        image = model.encode(photo)
        proposed.extend(truth.iou(image.proposals(100).masks).max(axis=1, initial=0))
        iou = truth.iou(image.objects().masks)
        found.extend(iou.max(axis=1, initial=0))
        right.extend(iou.max(axis=0))
    values = [
        100 * np.greater_equal.outer(each, THRESHOLDS).mean() for each in (proposed, found, right)
    ]
    print(name, np.round(values, 1))
    assert np.all(np.greater_equal(values, FLOORS[name]))
