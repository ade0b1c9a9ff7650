"""Writing a project's finished photos in another format, each time to a new folder."""

import logging
import threading
from itertools import count
from typing import Any

from owseg.api.convert import convert
from owseg.app.project import Project
from owseg.core.errors import UsageError
from owseg.core.progress import log
from owseg.core.storage.layout import marked
from owseg.formats.writers import output_of

EXPORTS = "exports"

_exporting = threading.Lock()


class _Warnings(logging.Handler):
    """Collects the warnings of the thread that made it, for the page to show."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.messages.append(record.getMessage())


def export(project: Project, format_name: str, val_share: float) -> dict[str, Any]:
    output_of(format_name)
    if not project.value("SELECT SUM(is_finished) FROM photos"):
        raise UsageError("No photo is finished yet, and only finished photos are exported.")
    with _exporting:
        home = marked(project.folder / EXPORTS)
        folders = (home / f"{format_name}-{number}" for number in count(1))
        folder = next(each for each in folders if not each.exists())
        log.addHandler(warnings := _Warnings())
        try:
            done = convert(project.folder, folder, formats=format_name, val_share=val_share)
        finally:
            log.removeHandler(warnings)
    return {
        "path": str(done.outputs[format_name]),
        "photos": done.images,
        "objects": done.objects,
        # The page has already said how many photos are not finished.
        "warnings": [each for each in warnings.messages if not each.endswith("not finished.")],
    }
