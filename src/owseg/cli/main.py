"""The `owseg` command."""

import io
import logging
import os
import signal
import sys
import threading
import warnings
from importlib.metadata import version
from typing import Annotated

from PIL import Image
from typer import Exit, Option, Typer
from typer.main import get_group

from owseg.cli.check import check
from owseg.cli.convert import convert
from owseg.cli.evaluate import evaluate
from owseg.cli.export import export
from owseg.cli.label import label
from owseg.cli.parts import parts
from owseg.cli.predict import predict
from owseg.cli.serve import serve
from owseg.cli.terminal import Notices, printing_text
from owseg.cli.train import train
from owseg.cli.view import view
from owseg.core.distributed import is_rank_zero, world_size
from owseg.core.errors import OwsegError, UsageError, is_out_of_memory
from owseg.core.memory import tune_for_images
from owseg.core.progress import log

INTERRUPTED, TERMINATED = 130, 143
OUT_OF_MEMORY = "There is not enough memory. Free some, or use a smaller model, photo or batch."

app = Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for verb in (predict, label, serve, evaluate, train, parts, check, convert, view, export):
    app.command()(printing_text(verb))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"owseg {version('owseg')}")
        raise Exit


@app.callback()
def _owseg(
    _: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A mask for every object in a photo, with no prompt."""


def flags() -> dict[str, str]:
    """Return the flag, or the positional argument's name, for each Python argument of a verb."""
    verbs = get_group(app).commands.values()
    options = [each for verb in verbs for each in verb.params if each.param_type_name == "option"]
    named = {each.name: min(each.opts, key=len) for each in options if each.name}
    return named | {"settings": "--set", "data": "DATA", "sources": "SOURCE"}


def main(arguments: list[str] | None = None) -> None:
    """Run a verb, and exit with 0 if it is done, 1 if some input failed and 2 on wrong usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name may fit no encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    # SIGTERM would otherwise leave half-written files behind. A rank that waits for the others
    # could not run a handler, and so would not stop.
    if arguments is None and world_size() == 1:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))
    tune_for_images()
    # Pillow warns from half of the size that it refuses, which phones exceed.
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    notices = Notices(flags())
    log.setLevel(logging.INFO if is_rank_zero() else logging.WARNING)
    log.addHandler(notices)
    try:
        app(arguments, prog_name="owseg")
    except Exception as error:
        if is_out_of_memory(error):
            cause = str(error).strip().partition("\n")[0]
            notices.show(f"owseg: {OUT_OF_MEMORY}\n{cause}".strip())
        elif isinstance(error, OwsegError | OSError):
            notices.show(f"owseg: {error}")
        else:
            raise
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except SystemExit as stop:
        is_stopped = stop.code in (INTERRUPTED, TERMINATED)
        if is_stopped and arguments is None and threading.active_count() > 1:
            # All files are closed, and Python would now wait for the photos that workers hold.
            sys.stdout.flush()
            os._exit(int(stop.code or 0))
        raise
    finally:
        log.removeHandler(notices)
