"""Three ways to get a confidence from a model: what to ask, and how to read the replies."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import NamedTuple

from margin_jax.io.chat import parsing
from margin_jax.io.chat.journal import Reply

MODES = ("stated", "agreement", "distribution")


class Question(NamedTuple):
    """``options`` maps capital letters to wordings. With options, ``truth`` is such a letter."""

    task: str
    text: str
    options: Mapping[str, str] = MappingProxyType({})
    truth: str | None = None
    context: str | None = None


class Response(NamedTuple):
    answer: str
    confidence: float
    probabilities: Mapping[str, float] = MappingProxyType({})
    unreadable: int = 0  # samples that were left out


def prompt(question: Question, mode: str) -> str:
    """The one message that is sent.

    >>> print(prompt(Question("1", "Where is Oslo?", {"A": "Norway", "B": "Peru"}), "agreement"))
    Answer this question. End your reply with "Answer:" and the letter of your choice.
    <BLANKLINE>
    Question: Where is Oslo?
    A. Norway
    B. Peru
    """
    # The form is described, not shown: small models copy a template's blanks.
    answer = (
        f'"Answer:" and {"the letter of your choice" if question.options else "a short answer"}'
    )
    request = {
        "stated": f"Answer this question. End your reply with two lines: first {answer}, then "
        '"Confidence:" and the chance that you are right, from 0% to 100%.',
        "agreement": f"Answer this question. End your reply with {answer}.",
        "distribution": "Give the chance that each option is the right one. End your reply with "
        "one line per option: its letter, a colon and a percentage. They must add up to 100%.",
    }[mode]
    options = "".join(f"\n{letter}. {wording}" for letter, wording in question.options.items())
    return f"{request}\n\nQuestion: {question.text}{options}"


def response(question: Question, mode: str, replies: Sequence[Reply]) -> Response:
    """Read a model's replies to one question, or raise :class:`parsing.Unreadable`."""
    options = question.options
    if mode == "stated":
        return Response(parsing.answer(replies[0], options), parsing.confidence(replies[0]))
    if mode == "distribution":
        stated = parsing.distribution(replies[0], options)
        best = max(stated, key=stated.__getitem__)
        return Response(best, stated[best], stated)
    votes: Counter[str] = Counter()
    for reply in replies:
        with suppress(parsing.Unreadable):
            votes[parsing.answer(reply, options)] += 1
    read = votes.total()
    if 2 * read <= len(replies):  # one readable sample would always agree with itself
        cut = 2 * sum(reply.cut_off for reply in replies) >= len(replies)
        raise parsing.Unreadable("cut off" if cut else "too few readable samples")
    best, count = votes.most_common(1)[0]
    shares = {letter: votes[letter] / read for letter in options}
    return Response(best, count / read, shares, len(replies) - read)
