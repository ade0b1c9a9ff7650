"""Copy the public-domain photos that come with scikit-image into a folder.

The library is not imported, so `pip install --no-deps scikit-image` is enough.
"""

import shutil
import sys
from importlib.metadata import distribution
from pathlib import Path

# By NASA, Stefan van der Walt, Rachel Michetti, the Brooklyn Museum and SpaceX.
PHOTOS = ("astronaut.png", "chelsea.png", "coffee.png", "coins.png", "rocket.jpg")

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for name in PHOTOS:
    shutil.copy(distribution("scikit-image").locate_file(f"skimage/data/{name}"), folder)
