"""Suggesting names from the project's class names, until finished photos can serve as examples."""

import threading

from owseg.app.project import Project
from owseg.core.instances import Instances
from owseg.inference.encoded_image import EncodedImage
from owseg.naming import siglip
from owseg.naming.words import Words


class ClassWords:
    """It is off until the user asks for it, since it downloads SigLIP. Any thread may call it."""

    def __init__(self, project: Project, threads: int) -> None:
        self.is_on = False
        self._project, self._threads = project, threads
        self._words: Words | None = None
        self._lock = threading.Lock()

    def switch(self, is_on: bool) -> None:
        """Switching on waits for any download, and leaves it off if that fails."""
        if is_on:
            siglip.checkpoint()
        self.is_on = is_on

    def classes(self, image: EncodedImage, objects: Instances) -> list[int | None]:
        """Return the id of the class whose name fits each mask, if one does."""
        ids = {row["name"]: row["id"] for row in self._project.run("SELECT id, name FROM classes")}
        if not ids:
            return [None] * len(objects)
        with self._lock:
            if not self._words or self._words.class_ids.keys() != ids.keys():
                self._words = Words.embed(list(ids), self._threads)
            words = self._words
        return [ids.get(name) for name in words.name_masks(image, objects).tolist()]
