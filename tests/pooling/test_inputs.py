import numpy as np
import pandas as pd
import pytest

import margin_jax as mj
from margin_jax.io import read_options
from margin_jax.pooling import Forecasts, evaluate
from tests.pooling.panels import arrays, forecasts, table

P, TRUTH, SUBJECT = arrays()
TABLE = table(P, TRUTH, SUBJECT)
OPTIONS = ["p_A", "p_B", "p_C", "p_D"]
HEADER = "task,agent,truth,p_A,p_B,p_C\n"


def assert_same(found, expected, atol=1e-6):
    np.testing.assert_allclose(found.probability, expected.probability, atol=atol)
    np.testing.assert_array_equal(found.opinions.right, expected.opinions.right)
    np.testing.assert_array_equal(found.opinions.known, expected.opinions.known)
    assert (found.agents, found.contexts) == (expected.agents, expected.contexts)


def from_text(tmp_path, text, **options):
    (tmp_path / "options.csv").write_text(text)
    return read_options(tmp_path / "options.csv", **options)


FORMS = {
    "clean": lambda t: t.to_csv(index=False),
    "semicolons": lambda t: t.to_csv(index=False, sep=";", decimal=","),
    "title": lambda t: "Results\n\n" + t.to_csv(index=False),
    "percent": lambda t: t.assign(**(t[OPTIONS] * 100)).to_csv(index=False),
    "bare letters": lambda t: t.rename(columns=lambda c: c.removeprefix("p_")).to_csv(index=False),
    "other names": lambda t: t.rename(columns={"agent": "Model", "p_B": "P(B)"}).to_csv(
        index=False
    ),
    "lower-case truth": lambda t: t.assign(truth=t.truth.str.lower()).to_csv(index=False),
    "NA": lambda t: t.to_csv(index=False, na_rep="NA"),
    "repeated rows": lambda t: pd.concat([t, t[:5]]).to_csv(index=False),
    "sorted by agent": lambda t: t.sort_values("agent", kind="stable").to_csv(index=False),
    "with answers": lambda t: t.assign(confidence=0.5, answer="A", correct=1).to_csv(index=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table(tmp_path, form):
    assert_same(from_text(tmp_path, FORMS[form](TABLE)), forecasts(P, TRUTH, SUBJECT))


def test_rounded_rows_are_renormalised_and_an_empty_cell_is_zero(tmp_path):
    found = from_text(tmp_path, HEADER + "1,a,A,.33,.33,.33\n1,b,A,1,,\n1,c,A,,,\n2,a,,.5,.5,\n")
    expected = [[[1 / 3] * 3, [1, 0, 0]], [[0.5, 0.5, np.nan], [np.nan] * 3]]
    np.testing.assert_allclose(found.probability, expected, atol=1e-6)
    assert "1 with no known truth, 1 without probabilities" in found.summary()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2,a,A,1.1,-0.1,0", r"line 3, column 'p_B': -0.1 is not a probability"),
        ("2,a,A,inf,0,0", "line 3, column 'p_A'"),
        ("2,a,A,.5,.2,.1", "line 3: the probabilities sum to 0.8, not 1.*--normalise"),
        ("2,a,A,0,0,0", "line 3: the probabilities sum to 0,"),
        ("2,a,A,high,0,0", "line 3, column 'p_A': 'high' is not a number"),
        ("2,a,E,1,0,0", "line 3, column 'truth': the truth 'E' is not among"),
        ("2,a,C,1,0,", "the truth 'C' is not among that question's options, 'A', 'B';"),
        ("1,a,A,0,1,0", "twice.*line 2.*line 3"),
        ("1,b,B,0,1,0", "two values for its truth"),
    ],
)
def test_bad_rows_are_named(tmp_path, row, message):
    with pytest.raises(mj.InputError, match=message):
        from_text(tmp_path, f"{HEADER}1,a,A,1,0,0\n{row}\n3,a,A,1,0,0\n")


def test_far_off_rows_on_request_and_no_truth_on_request(tmp_path):
    found = from_text(tmp_path, HEADER + "1,a,A,.2,.1,.1\n1,b,A,0,0,0\n", normalise=True)
    np.testing.assert_allclose(found.probability, [[[0.5, 0.25, 0.25]]])
    with pytest.raises(mj.InputError, match="no column for the right option"):
        read_options(TABLE.drop(columns="truth"))
    assert not read_options(TABLE.drop(columns="truth"), truth="@none").opinions.known.any()


@pytest.mark.parametrize(
    ("p", "truth", "message"),
    [
        ([[0.5, 0.5]], [0], "not .task, agent, option."),
        ([[[0.5, 0.2]]], [0], r"probability\[0, 0\] sums to 0.7"),
        ([[[1.5, -0.5]]], [0], r"probability\[0, 0, 0\] is 1.5"),
        ([[[0.5, 0.5]]], [2], r"truth\[0\] is 2"),
        ([[[1, np.nan]]], [1], r"truth\[0\] is 1"),
        ([[[0.5, 0.5]]], ["A"], "whole numbers"),
    ],
)
def test_bad_arrays_are_named(p, truth, message):
    with pytest.raises(mj.InputError, match=message):
        Forecasts.from_arrays(p, truth)


def test_selecting_equals_reading_less():
    kept = TABLE[(TABLE.context == 1) & TABLE.agent.isin(["w", "y"])]
    assert_same(read_options(TABLE).select(["w", "y"], "1"), read_options(kept))


def test_a_sparse_table_stays_compact():
    task = np.repeat(np.arange(3000), 3)
    agent = np.arange(9000) % 500
    a = np.where(agent % 2, 0.9, 0.2)
    rows = pd.DataFrame({"task": task, "agent": agent, "truth": "A", "p_A": a, "p_B": 1 - a})
    found = read_options(rows)
    assert found.opinions.probability.shape == (3000, 3, 2)
    result = evaluate(found, ["equal", "cooke"], splits=1)
    assert (
        result.scores["equal"]["accuracy"].value
        < 0.6
        < 0.9
        < result.scores["cooke"]["accuracy"].value
    )
    np.testing.assert_allclose(found.select("1").probability[0], [[0.9, 0.1]], atol=1e-6)


def log_of(answers, truth, **columns):
    """Two agents, at 0.7 and 0.4, with one pair of answers for each task."""
    rows = {"task": np.repeat(range(len(answers)), 2), "agent": ["a", "b"] * len(answers)}
    rows |= {"confidence": [0.7, 0.4] * len(answers), "answer": [*"".join(answers)]}
    return pd.DataFrame(rows | ({"truth": np.repeat(list(truth), 2)} if truth else {}) | columns)


ANSWERS = ["AB", "CC", "AA", "DB"] * 2


def test_a_multiple_choice_log_spreads_the_rest_over_its_options():
    found = read_options(log_of(ANSWERS, "ACDB" * 2))
    assert found.labels == tuple("ABCD")
    expected = [[0.7, 0.1, 0.1, 0.1], [0.2, 0.4, 0.2, 0.2]]
    np.testing.assert_allclose(found.probability[0], expected, atol=1e-6)
    assert found.opinions.right.argmax(1).tolist() == [0, 2, 3, 1] * 2


@pytest.mark.parametrize("answers", [ANSWERS, ANSWERS[:3]], ids=["closed", "open"])
def test_options_never_come_from_the_truth(answers):
    n = len(answers)
    first, second = (read_options(log_of(answers, key[:n])) for key in ("ACDBACDB", "ACZAQCDD"))
    np.testing.assert_array_equal(first.probability, second.probability)
    np.testing.assert_array_equal(first.options, second.options)
    np.testing.assert_array_equal(first.opinions.label, second.opinions.label)
    assert second.opinions.known.all()


def test_without_a_key_questions_that_all_get_wrong_still_count_as_errors():
    found = read_options(log_of(["AB", "CC", "AA"], None, correct=[0, 1, 0, 0, None, None]))
    assert found.options.tolist() == [
        ["A", "B", "(other)"],
        ["C", "(other)", ""],
        ["A", "(other)", ""],
    ]
    assert found.opinions.right.astype(int).tolist() == [[0, 1, 0], [0, 1, 0], [0, 0, 0]]
    assert found.opinions.known.tolist() == [True, True, False]
    scores = mj.pooling.score(np.array([[0, 1, 0], [0.1, 0.9, 0], [1, 0, 0]]), found.opinions)
    assert scores.accuracy[:2].tolist() == [1, 0]


def test_the_numbering_of_answers_does_not_matter():
    confidence, correct = [[0.7, 0.6, 0.9]], [[1, 0, 1]]
    first, second = (
        Forecasts.from_stream(mj.Stream.from_arrays(confidence, correct, [answer])).opinions
        for answer in ([0, 5, 0], [9, 2, 9])
    )
    np.testing.assert_array_equal(first.probability, second.probability)
    np.testing.assert_array_equal(first.label, second.label)
    with pytest.raises(mj.InputError, match="no answers"):
        Forecasts.from_stream(mj.Stream.from_arrays(confidence, correct))


def test_spot_checks_that_would_leave_only_easy_questions_are_refused():
    stated, answer = np.full((100, 2), 0.6), [[0, 1]] * 100
    correct = np.array([[1, np.nan], [0, np.nan]] * 50)
    with pytest.raises(mj.InputError, match="50 of 100 graded questions"):
        Forecasts.from_stream(mj.Stream.from_arrays(stated, correct, answer))
    correct[3::2, 1] = 1  # checked until one was right, save on one question
    known = Forecasts.from_stream(mj.Stream.from_arrays(stated, correct, answer)).opinions.known
    assert known.sum() == 99
