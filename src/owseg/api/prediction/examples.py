"""The examples or words of `predict`, which are prepared once and then kept in its journal."""

from collections.abc import Sequence
from dataclasses import replace

from owseg.api.prediction.journal import Journal
from owseg.api.prediction.options import Options
from owseg.api.prediction.reading import advising_convert
from owseg.core.distributed import on_rank_zero
from owseg.core.errors import UsageError
from owseg.core.types import PathLike
from owseg.model import Model
from owseg.naming.chooser import Chooser
from owseg.naming.from_data import choose_examples, digest_of, fit_examples
from owseg.naming.storage import read_examples
from owseg.naming.words import Words, digest_of_words


def with_examples(
    options: Options,
    model: Model,
    data: PathLike | None,
    words: Sequence[str] | None,
    journal: Journal,
    is_resumed: bool,
) -> tuple[Options, Model]:
    """Give the model the examples of `data`, or `words`, or those of the earlier calls, if any."""

    def fitted() -> Chooser | None:
        with advising_convert("examples"):
            dataset = None if data is None else choose_examples(data, {})
        if not is_resumed:
            if words:
                return Words.embed(words, model.threads)
            return fit_examples(model.encode, dataset) if dataset else None
        digest = digest_of(dataset.samples) if dataset else words and digest_of_words(words)
        if digest and digest != options.examples:
            had, argument = "other" if options.examples else "no", "find" if words else "examples"
            raise UsageError(
                f"{journal.folder.parent} cannot be resumed with {data or 'these words'}: "
                f"it had {had} examples or words.\n"
                f"Leave out `{argument}` to go on as before, or give `output` another folder."
            )
        return read_examples(journal.examples) if options.examples else None

    if examples := on_rank_zero(fitted):
        return replace(options, examples=examples.digest), model.with_fitted(examples)
    return options, model
