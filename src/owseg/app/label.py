"""The `label` verb."""

import gc
import os
import threading
import time
import webbrowser
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Unpack

from owseg.api.convert import class_list
from owseg.app.assistant import Assistant
from owseg.app.backups import back_up, backing_up, restore
from owseg.app.classes import checked_name, find_alike, name_of
from owseg.app.history import takes_suggestions
from owseg.app.importing import add_photos
from owseg.app.migration import migrate
from owseg.app.project import Project
from owseg.app.server import Links, running
from owseg.app.sources import read_sources
from owseg.app.web import listen
from owseg.core.errors import UsageError
from owseg.core.progress import log
from owseg.core.storage.output import OutputFolder
from owseg.core.types import PathLike
from owseg.datasets.loading import Reading
from owseg.formats.project import database_in
from owseg.loading import as_model
from owseg.model import Model


def label(
    sources: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    model: Model | PathLike | None = None,
    classes: str | Sequence[str] | None = None,
    port: int | None = None,
    browser: bool = True,
    device: str | None = None,
    **reading: Unpack[Reading],
) -> None:
    """Label photos in the browser. This prints the page's link, and serves until it is interrupted.

    Args:
        sources: photos, folders and globs, or datasets whose labels are to be corrected. Those that
            the project has already are passed over, and there may be none if it exists.
        output: the project's folder: a new or empty one, or that of an earlier call.
        model: what suggests masks and answers clicks, loaded or as `load` takes it.
        classes: classes to add, as a list or with commas between them.
        port: the port on 127.0.0.1. By default the project's last, if it is free, or else any.
        browser: whether to open the page.
    """
    session = serving(
        sources, output, model=model, classes=classes, port=port, device=device, **reading
    )
    with session as links, suppress(KeyboardInterrupt):
        print(links.page, flush=True)
        log.info("Open this link to label. Every edit is saved at once, and Ctrl-C stops.")
        if browser:  # A browser in the terminal would not return.
            threading.Thread(target=webbrowser.open, args=(links.once,), daemon=True).start()
        while True:
            time.sleep(1)


@contextmanager
def serving(
    sources: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    model: Model | PathLike | None = None,
    classes: str | Sequence[str] | None = None,
    port: int | None = None,
    device: str | None = None,
    **reading: Unpack[Reading],
) -> Iterator[Links]:
    """Serve a project for the length of a block. The arguments are those of `label`."""
    folder, names = Path(output), list(map(checked_name, class_list(classes) or ()))
    listed = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    with ExitStack() as stack:
        stack.enter_context(OutputFolder(folder))
        project = _existing_project(folder)
        if project:
            stack.enter_context(closing(project))
            back_up(project)  # This finds a damaged project before anything is written to it.
        found = read_sources(listed, folder, reading)
        if not found.photos and not (project and project.run("SELECT 1 FROM photos LIMIT 1")):
            raise UsageError(f"{folder} is no project yet. Name its photos as `sources`.")
        last_port = project.value("SELECT port FROM project") if project else 0
        listener = stack.enter_context(listen(port, last_port))
        loaded = as_model(model, device, None)
        # Only now, so that a mistake above leaves no project behind.
        project = project or stack.enter_context(closing(Project(folder)))
        migrate(project)
        with project.transaction():
            names = [name_of(project, find_alike(project, each)) or each for each in names]
            add_photos(project, found, names)
            project.run("UPDATE project SET port = ?", listener.getsockname()[1])
            project.note_change()
        stack.enter_context(backing_up(project))
        gc.freeze()  # A full collection of torch's objects would hold up a click for 0.3 s.
        stack.callback(gc.unfreeze)
        assistant = Assistant(project, loaded)
        stack.callback(assistant.stop)
        assistant.turn_to(first := project.current(), takes_suggestions(project, first))
        yield stack.enter_context(running(project, assistant, listener))


def _existing_project(folder: Path) -> Project | None:
    if database_in(folder):
        restore(folder)
        return Project(folder)
    if any(folder.glob("[!.]*")):
        raise UsageError(f"{folder} holds files, and is no project. Give `output` a new folder.")
    return None
