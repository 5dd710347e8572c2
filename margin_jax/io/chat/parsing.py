"""Reading answers and confidences from replies. What is unclear raises; nothing is guessed."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import pairwise
from typing import TypeVar

from margin_jax.io.chat.journal import Reply

_NUMBER = r"(\d{1,3}(?:[.,]\d+)?|\.\d+)"
_CONFIDENCE = re.compile(
    rf"(?:about |approx\w*\.? |~ ?)?{_NUMBER} ?(%|percent|(?:/|out of) ?(?:100|10|5))?"
    r"(?:[.,;]?$|[.,;] (?!\d)| \((?!\d|out|on|of|scale)"
    r"| [-–—] (?!\d)| (?:sure|conf|certain|because))",
    re.IGNORECASE,
)
_Value = TypeVar("_Value")


class Unreadable(ValueError):
    """A reply does not say what was asked. The message is the reason, in a few words."""


def lines(reply: Reply) -> list[str]:
    """A whole reply's lines, without reasoning or Markdown. A JSON object gives one per field."""
    if reply.cut_off:  # its "9" may be the start of "95"
        raise Unreadable("cut off")
    text = reply.text.rpartition("</think>")[2].partition("<think>")[0]
    text = re.sub(r"```\w*", "", text).strip()
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(text, parse_float=str), dict):
            text = "\n".join(f"{name}: {v}" for name, v in fields.items() if v is not None)
    # Stars count as Markdown only at a word's outer edge, so "2**3" and "2 * 3" survive.
    text = re.sub(r"`|(?<![\w)])\*\*(?=\S)|(?<=\S)\*\*(?![\w(])", "", text)
    found = [re.sub(r"^(?:[-*•>]|#+) ", "", " ".join(line.split())) for line in text.splitlines()]
    if not any(found):
        raise Unreadable("empty")
    return [line for line in found if line]


def labelled(text: list[str], label: str) -> list[str]:
    """What follows ``label:`` at the start of a line, or on the next line if nothing does."""
    start = re.compile(rf"(?:{label}) ?[:=] ?", re.IGNORECASE)
    return [
        line[match.end() :] or following
        for line, following in pairwise([*text, ""])
        if (match := start.match(line))
    ]


def normalise(answer: str) -> str:
    """One spelling for answers that differ only in case, spacing, quotes or a number's form.

    >>> normalise(' "Paris." '), normalise("1,200.50"), normalise("007")
    ('paris', '1200.5', '007')
    """
    text = " ".join(unicodedata.normalize("NFC", answer).casefold().split())
    text = text.rstrip(".").strip("\"'“”‘’ ").rstrip(".").replace("−", "-")
    if re.fullmatch(r"-?(0|[1-9]\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?", text):
        text = text.replace(",", "")
        return text.rstrip("0").rstrip(".") if "." in text else text
    return text


def option(text: str, options: Mapping[str, str]) -> str | None:
    """The letter of the option that a text names by letter, by wording or by both.

    >>> [option(text, {"A": "Rome", "B": "Oslo"}) for text in ("(b)", "oslo", "B. Oslo", "A or B")]
    ['B', 'B', 'B', None]
    """

    def worded(words: str) -> list[str]:
        return [name for name, wording in options.items() if normalise(wording) == normalise(words)]

    match = re.fullmatch(
        r"(?:[Oo]ption )?[(\[]?([A-Za-z])(?:[.):\]]+| -| (?=\()|$)( .*|\(.*|)", text
    )
    letter = match[1].upper() if match and match[1].upper() in options else None
    if match and letter and not match[2]:
        return letter
    if len(named := worded(text)) == 1:
        return named[0]
    if match and letter and not re.match(r" ?(or|and)\b", match[2]):
        named = worded(match[2].strip(" ()"))
        return letter if not named or letter in named else None
    return None


def answer(reply: Reply, options: Mapping[str, str]) -> str:
    """The answer: a letter if there are options, and otherwise normalised text.

    >>> answer(Reply("It is in Norway.\\n**Answer:** B"), {"A": "Rome", "B": "Oslo"})
    'B'
    """
    text = [
        kept
        for line in lines(reply)
        if (kept := re.split(r"(?i)\bconfidence(?: \w+)? ?[:=]", line)[0].rstrip(" ,;(|"))
    ]
    given = labelled(text, r"(?:final |my |correct )?answer")
    given = given or [
        m[1]
        for line in text
        if (m := re.search(r"(?i)\b(?:answer|correct option) is:? (.+)", line))
    ]
    if not given and len(text) == 1 and (options or " " not in text[0]):
        given = text
    read = [option(words, options) if options else normalise(words) for words in given]
    return _single((words or None for words in read), "answer")


def confidence(reply: Reply) -> float:
    """The stated confidence. A bare number above 1 is a percentage, as the prompt asks.

    >>> [confidence(Reply(f"Confidence: {text}")) for text in ("85%", "85", "0.85", "8.5/10")]
    [0.85, 0.85, 0.85, 0.85]
    """
    text = [part for line in lines(reply) for part in re.split(r"(?i)(?=\bconfidence\b)", line)]
    given = labelled(text, r"confidence(?: level| score)?")
    return _single(map(_probability, given), "confidence")


def distribution(reply: Reply, options: Mapping[str, str]) -> dict[str, float]:
    """A probability for each option, scaled to sum to 1 if the stated sum is within 10% of it.

    >>> distribution(Reply("A: 25%\\nB: 75%"), {"A": "Rome", "B": "Oslo", "C": "Lima"})
    {'A': 0.25, 'B': 0.75, 'C': 0.0}
    """
    stated: dict[str, set[tuple[float, bool]]] = {}
    for line in lines(reply):
        for part in re.split(r"[,;] ?(?=[A-Z] ?[:=])", line):
            match = re.fullmatch(rf"(.+?) ?[:=] ?{_NUMBER} ?(%?)(?: \(.*\))?[.,;]?", part[:2000])
            match = match or re.fullmatch(rf"(\(?[A-Z][.)]) {_NUMBER} ?(%)", part)
            if match and (letter := option(match[1], options)):
                value = float(match[2].replace(",", "."))
                stated.setdefault(letter, set()).add((value, bool(match[3])))
    if not stated:
        raise Unreadable("no probabilities")
    values = {letter: _single(found, "probabilities") for letter, found in stated.items()}
    total = sum(value for value, _ in values.values())
    whole = 100 if total > 2 or any(percent for _, percent in values.values()) else 1
    # Options left out get 0 only if the others leave nothing for them.
    if abs(total / whole - 1) > (0.1 if len(values) == len(options) else 0) + 1e-9:
        raise Unreadable("probabilities do not sum to 1")
    return {letter: values[letter][0] / total if letter in values else 0.0 for letter in options}


def _probability(text: str) -> float | None:
    match = _CONFIDENCE.match(text.rstrip(")"))
    if not match:
        return None
    number, unit = Decimal(match[1].replace(",", ".")), match[2]
    if unit:
        number /= int(re.sub(r"\D", "", unit) or 100)
    elif match[1] == "1":  # certain, or one percent?
        return None
    elif number > 1:
        number /= 100
    return float(number) if number <= 1 else None


def _single(values: Iterable[_Value | None], name: str) -> _Value:
    distinct = {value for value in values if value is not None}
    if len(distinct) != 1:
        raise Unreadable(f"conflicting {name}" if distinct else f"no {name}")
    return distinct.pop()
