from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from margin_jax.io.chat import Question, Reply, elicit, parsing
from margin_jax.io.chat.parsing import Unreadable

OPTIONS = {"A": "Rome", "B": "Oslo", "C": "A dog"}


@pytest.mark.parametrize(
    ("text", "answer", "confidence"),
    [
        ("Answer: B\nConfidence: 85%", "B", 0.85),
        ("It lies north.\r\n\r\n**Answer:** (b)\r\n**Confidence**: 70", "B", 0.7),
        ("Answer: **B**, Confidence: **0.9**", "B", 0.9),
        ("Answer: B (Confidence: 90%)", "B", 0.9),
        ("Answer: B) Oslo\nConfidence: 0,75.", "B", 0.75),
        ("### Final answer:\nOslo\n### Confidence:\n9/10", "B", 0.9),
        ("The correct option is B.\nConfidence: 50%", "B", 0.5),
        ("Answer: A dog\nConfidence: 1.0", "C", 1),
        ("Answer: A\nConfidence: 1% (a guess)", "A", 0.01),
        ("Answer: A\nConfidence: 0", "A", 0),
        ("Answer: A\nConfidence: 95% because it is well known", "A", 0.95),
        ("The answer is B.\nConfidence level: about 60 percent", "B", 0.6),
        ('```json\n{"answer": "B", "confidence": 0.8}\n```', "B", 0.8),
        ("<think>Answer: A\nConfidence: 5%</think>Answer: B\nConfidence: 99.5%", "B", 0.995),
    ],
)
def test_stated_replies(text, answer, confidence):
    response = elicit.response(Question("1", "?", OPTIONS), "stated", [Reply(text)])
    assert (response.answer, response.confidence) == (answer, confidence)


@pytest.mark.parametrize(
    "stated",
    [
        *("high", "1", "150%", "-5%", "80-90%", "80 - 90%", "80% to 90%", "80% - 90%", ">90%"),
        *("1e2", "nan", "1000", "4 (out of 5)", "7/7", "8 on a scale of 10", "85, 90", ""),
    ],
)
def test_an_unclear_confidence_is_never_guessed(stated):
    with pytest.raises(Unreadable, match="no confidence"):
        parsing.confidence(Reply(f"Answer: B\nConfidence: {stated}"))


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Reply(" \n"), "empty"),
        (Reply("<think>Answer: B\nConfidence: 90%"), "empty"),
        (Reply("Answer: B\nConfidence: 9", cut_off=True), "cut off"),
        (Reply("Confidence: 90%"), "no answer"),
        (Reply("Answer:\nConfidence: 90%"), "no answer"),
        (Reply("Answer: D\nConfidence: 90%"), "no answer"),
        (Reply("Answer: A or B\nConfidence: 90%"), "no answer"),
        (Reply("Answer: A. Oslo\nConfidence: 90%"), "no answer"),
        (Reply("Answer: A cat\nConfidence: 90%"), "no answer"),
        (Reply("Answer: A\nConfidence: 90%\nAnswer: B"), "conflicting answer"),
        (Reply("Answer: A\nConfidence: 90%\nConfidence: 20%"), "conflicting confidence"),
    ],
)
def test_gaps_have_reasons(reply, reason):
    with pytest.raises(Unreadable, match=reason):
        elicit.response(Question("1", "?", OPTIONS), "stated", [reply])


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("Answer: New  York.", "new york"),
        ("Answer: 1,200.0", "1200"),
        ("Answer: 100", "100"),
        ("Answer: 007", "007"),
        ("Answer: None", "none"),
        ("Answer: 2**3", "2**3"),
        ("Answer: f(x)\nConfidence: 5%", "f(x)"),
        ("12", "12"),
    ],
)
def test_free_answers(text, answer):
    assert parsing.answer(Reply(text), {}) == answer


@pytest.mark.parametrize("text", ["I cannot say.", "7 + 5 is 12."])
def test_prose_is_not_a_free_answer(text):
    with pytest.raises(Unreadable):
        parsing.answer(Reply(text), {})


@pytest.mark.parametrize(
    "text",
    [
        "A: 20%\nB: 80%\nC: 0%",
        "- **A**: 19%\n- **B**: 76%\n- **C**: 0%",
        "A: 0.2, B: 0.8, C: 0",
        '{"A": 20, "B": 80, "C": 0}',
        "A. Rome: 20%\nB. Oslo: 80% (likely)",
    ],
)
def test_distributions(text):
    assert parsing.distribution(Reply(text), OPTIONS) == pytest.approx({"A": 0.2, "B": 0.8, "C": 0})


@pytest.mark.parametrize(
    "text",
    ["B", "B: 95%", "A: 90%\nB: 90%\nC: 90%", "A: 0\nB: 0\nC: 0", "A: 1%\nB: 0%", "A: 100%\nA: 0%"],
)
def test_an_unclear_distribution_is_never_repaired(text):
    with pytest.raises(Unreadable):
        parsing.distribution(Reply(text), OPTIONS)


def test_agreement_counts_readable_samples_and_needs_most_to_be():
    question = Question("1", "?", OPTIONS)
    replies = [Reply(text) for text in ("Answer: A", "B", "Answer: Oslo", "Answer: b", "eh")]
    response = elicit.response(question, "agreement", replies)
    assert response == ("B", 0.75, {"A": 0.25, "B": 0.75, "C": 0}, 1)
    with pytest.raises(Unreadable, match="too few"):
        elicit.response(question, "agreement", replies[-2:])


@pytest.mark.parametrize("mode", elicit.MODES)
@given(
    st.lists(st.sampled_from(["Answer: ", "Confidence: ", "A: ", "B", "\n", "9", "%"]) | st.text())
)
def test_any_text_gives_a_probability_or_a_gap(mode, parts):
    with suppress(Unreadable):
        response = elicit.response(Question("1", "?", OPTIONS), mode, [Reply("".join(parts))])
        assert response.answer in OPTIONS and 0 <= response.confidence <= 1
