"""The examples of `predict`, which are fitted once and then kept in its journal."""

import re
from dataclasses import replace

from owseg.api.prediction.journal import Journal
from owseg.api.prediction.options import Options
from owseg.core.distributed import on_rank_zero
from owseg.core.errors import OwsegError, UsageError
from owseg.core.sample import Dataset
from owseg.core.types import PathLike
from owseg.model import Model
from owseg.naming.fitted import Examples
from owseg.naming.from_data import choose_examples, digest_of, fit_examples
from owseg.naming.storage import read_examples

READING_ARGUMENT = re.compile(r"`(images|split|exif|crowds)\b")


def with_examples(
    options: Options, model: Model, data: PathLike | None, journal: Journal, is_resumed: bool
) -> tuple[Options, Model]:
    """Give the model the examples of `data`, or those of the earlier calls, if there are any."""

    def fitted() -> Examples | None:
        dataset = None if data is None else _read(data)
        if not is_resumed:
            return fit_examples(model.encode, dataset) if dataset else None
        if dataset and digest_of(dataset.samples) != options.examples:
            had = "other" if options.examples else "no"
            raise UsageError(
                f"{journal.folder.parent} cannot be resumed with {data}: it had {had} examples.\n"
                "Leave out `examples` to go on as before, or give `output` another folder."
            )
        return read_examples(journal.examples) if options.examples else None

    if examples := on_rank_zero(fitted):
        return replace(options, examples=examples.digest), model.with_fitted(examples)
    return options, model


def _read(data: PathLike) -> Dataset:
    try:
        return choose_examples(data, {})
    except OwsegError as error:
        if not READING_ARGUMENT.search(str(error)):
            raise
        raise type(error)(
            f"{str(error).splitlines()[0]}\n"
            "That is an option of `owseg convert`, whose output can then be given as `examples`."
        ) from error
