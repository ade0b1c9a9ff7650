"""The common things that compete with a user's words, and the reading of those words."""

import os
import re
import tomllib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from owseg.core.errors import UsageError
from owseg.core.types import PathLike
from owseg.formats.records import read_text
from owseg.naming.siglip import SHIPPED

VOCABULARY = SHIPPED / "vocabulary.toml"
EMBEDDED = SHIPPED / "vocabulary.safetensors"
"""Holds each word's embedding under its name, and the mean embedding of masks under `MEAN_MASK`."""

MEAN_MASK = ".mean"

MOST_WORDS = 2000
LONGEST_PHRASE = 100

WordList = PathLike | Iterable[str]
"""Words or phrases: a list, a string with commas between them, or a file with one on each line."""


@dataclass(frozen=True)
class Vocabulary:
    """The words of shipped/vocabulary.toml.

    Attributes:
        broad: the things that a word such as "animal" stands for. They may be broad words too.
        things: all words that are not broad.
    """

    broad: dict[str, list[str]]
    things: list[str]

    @classmethod
    def shipped(cls) -> "Vocabulary":
        tables = tomllib.loads(VOCABULARY.read_text(encoding="utf-8"))
        broad = {word: things.split(", ") for word, things in tables["broad"].items()}
        listed = ", ".join([*tables["broad"].values(), *tables["other"].values()]).split(", ")
        return cls(broad, [word for word in dict.fromkeys(listed) if word not in broad])

    def phrases(self, word: str, asked: Collection[str]) -> list[str]:
        """List a word and the things that it stands for, but for those that are `asked` for too."""
        things = self.broad.get(word) or self.broad.get(word.removesuffix("s"), [])
        others = [each for each in things if each not in asked and f"{each}s" not in asked]
        return [word, *(phrase for each in others for phrase in self.phrases(each, asked))]


def plain(name: str) -> str:
    """Turn a class's name, such as "Tennis_court", into the text that is embedded."""
    return " ".join(name.replace("_", " ").lower().split())


def read_words(words: WordList, argument: str) -> list[str]:
    """Return the distinct words in their order. `argument` is the name that errors use."""
    if isinstance(words, os.PathLike) or (isinstance(words, str) and _names_a_file(words)):
        words = read_text(Path(words))
    if isinstance(words, str):
        words = re.split(r"[,\r\n]", words)
    listed = list(words) if isinstance(words, Iterable) else [words]
    if not all(isinstance(each, str) for each in listed):
        raise UsageError(f'`{argument}` must be strings, such as ["mug", "laptop"].')
    distinct: dict[str, str] = {}
    for name in filter(None, map(str.strip, listed)):
        if len(name) > LONGEST_PHRASE or not any(map(str.isalnum, name)) or not name.isprintable():
            raise UsageError(
                f"`{argument}` has {name[:LONGEST_PHRASE]!r}, which is no word or phrase of up to "
                f"{LONGEST_PHRASE} characters."
            )
        distinct.setdefault(plain(name), name)
    if not 1 <= len(distinct) <= MOST_WORDS:
        raise UsageError(f"`{argument}` must give 1 to {MOST_WORDS} words, not {len(distinct)}.")
    return list(distinct.values())


def words_to_find(find: WordList | None, examples: PathLike | None) -> list[str] | None:
    """Check a verb's `find`, before it loads a model."""
    if find is not None and examples is not None:
        raise UsageError("Give `find` or `examples`, not both.")
    return None if find is None else read_words(find, "find")


def _names_a_file(text: str) -> bool:
    """A file needs a suffix, so that the word "cat" never means a file of that name."""
    return text.lower().endswith(".txt") or ("." in text and os.path.isfile(text))  # noqa: PTH113
