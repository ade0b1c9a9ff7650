"""The `owseg` command."""

import io
import logging
import sys
from contextlib import redirect_stdout
from importlib.metadata import version
from typing import Annotated

from typer import Exit, Option, Typer

from owseg.cli.check import check
from owseg.cli.convert import convert
from owseg.cli.evaluate import evaluate
from owseg.cli.export import export
from owseg.cli.parts import parts
from owseg.cli.predict import predict
from owseg.cli.train import train
from owseg.cli.view import view
from owseg.core.distributed import is_rank_zero
from owseg.core.errors import OwsegError, UsageError

app = Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for verb in (predict, evaluate, train, parts, check, convert, view, export):
    app.command()(verb)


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


class _Notices(logging.Handler):
    """Writes to whatever standard error is now, since a progress bar takes it over."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    """Run a verb, and exit with 0 if it is done, 1 if some input failed and 2 on wrong usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name may fit no encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    log, notices = logging.getLogger("owseg"), _Notices()
    log.setLevel(logging.INFO if is_rank_zero() else logging.WARNING)
    log.addHandler(notices)
    try:
        with redirect_stdout(sys.stdout if is_rank_zero() else io.StringIO()):
            app(arguments, prog_name="owseg")
    except (OwsegError, OSError) as error:
        print(f"owseg: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        log.removeHandler(notices)
