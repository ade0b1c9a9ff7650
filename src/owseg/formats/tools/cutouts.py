"""A transparent PNG of each object."""

from pathlib import Path

from PIL import Image

from owseg.core.images import read_image
from owseg.core.storage.layout import FreeNames
from owseg.formats.writing import Export, NameIndex, Picture, placed

PNG_LEVEL = 3
"""On photos, Pillow's default of 6 takes over twice as long for files of the same size."""


class CutoutWriter:
    """The n-th object of a/b.jpg is a/b/n.png, cropped to its box."""

    def __init__(self, folder: Path, export: Export) -> None:
        self._folder, self._names = folder, FreeNames()
        self._classes = NameIndex(folder, export)

    def add(self, picture: Picture) -> None:
        name = self._names.take(picture.file_name)
        if picture.photo is None:
            return
        photo = read_image(picture.photo)
        objects = zip(picture.labels, picture.objects.masks.crops(), strict=True)
        for number, (label, (top, left, crop)) in enumerate(objects, start=1):
            # The surroundings are blanked, since a viewer that drops the alpha would show them.
            cutout = Image.new("RGBA", crop.shape[::-1])
            cutout.paste(
                photo.crop((left, top, left + cutout.width, top + cutout.height)),
                Image.fromarray(crop),
            )
            file = placed(self._folder / name.with_suffix("") / f"{number}.png")
            cutout.save(file, compress_level=PNG_LEVEL)
            self._classes.add(file, label)

    def finish(self) -> None:
        self._classes.finish()
