"""Save the public-domain photos that come with scikit-image into a folder."""

import sys
from pathlib import Path

from PIL import Image
from skimage import data

# By NASA, Stefan van der Walt, Rachel Michetti, the Brooklyn Museum and SpaceX.
PHOTOS = ("astronaut", "chelsea", "coffee", "coins", "rocket")

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for name in PHOTOS:
    Image.fromarray(getattr(data, name)()).save(folder / f"{name}.png")
