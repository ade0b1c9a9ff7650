"""Asking the user before a request spoils or loses labels."""

from collections.abc import Collection, Sequence

from owseg.app.project import Conflict


class Question(Conflict):
    """Refuses a request until it is sent again with one of the answers.

    Attributes:
        answers: the words of each answer, by its code.
        ids: the objects that the page highlights meanwhile.
    """

    def __init__(self, text: str, answers: dict[str, str], ids: Sequence[int]) -> None:
        super().__init__(text)
        self.answers, self.ids = answers, ids


def ask(given: Collection[str], text: str, answers: dict[str, str], ids: Sequence[int] = ()) -> str:
    """Return the code of the answer that came with the request, or else raise the question."""
    for code in answers:
        if code in given:
            return code
    raise Question(text, answers, ids)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
