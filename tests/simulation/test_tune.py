"""Tuning finds what a grid finds, from the earlier tasks alone."""

import numpy as np
import pytest

import margin_jax as mj
from margin_jax.simulation import PRESETS

STREAM = PRESETS["recurring"].sample(0, tasks=800)


@pytest.fixture(scope="module")
def tuning():
    return mj.tune(mj.Margin(alpha=0.3), STREAM)


def test_the_gradient_does_as_well_as_a_grid(tuning):
    grid = tuning.grid(alpha=np.geomspace(0.002, 0.5, 24), shrinkage=np.geomspace(1, 1e4, 6))
    best = tuning.history["brier"].min()
    assert best <= grid["brier"].sel(part="tuning").min() + 2e-5
    assert best < tuning.history["brier"][0] - 0.01


def test_the_reported_losses_are_those_of_a_replay(tuning):
    squared = (np.asarray(mj.replay(tuning.calibrator, STREAM).calibrated) - STREAM.correct) ** 2
    assert tuning.split == 400
    assert float(tuning.history["brier"].min()) == pytest.approx(squared[:400].mean(), abs=1e-6)
    initial, tuned, change = tuning.held_out["brier"].values
    assert tuned == pytest.approx(squared[400:].mean(), abs=1e-6)
    assert change == pytest.approx(tuned - initial)
    assert tuning.held_out["brier_high"].sel(calibrator="change") < 0


def test_held_out_outcomes_do_not_reach_the_tuning(tuning):
    correct = np.concatenate([STREAM.correct[:400], 1 - STREAM.correct[400:]])
    other = mj.Stream.from_arrays(STREAM.confidence, correct, agents=STREAM.agents)
    assert mj.tune(mj.Margin(alpha=0.3), other).settings == tuning.settings


def test_a_panel_method_on_a_scenario_with_rules():
    options = {"seeds": 3, "steps": 15, "feedback": "selected", "delay": 2, "loss": "log_loss"}
    found = mj.tune(
        mj.VoteShare(alpha=0.5), PRESETS["steady"].replace(tasks=200), "alpha", **options
    )
    assert found.calibrator.alpha < 0.3 and found.calibrator.shrinkage == 100
    assert found.held_out["log_loss"].sel(calibrator="change") < 0


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((mj.Raw(), STREAM), {}, "no continuous setting"),
        ((mj.Margin(), STREAM, "bands"), {}, "'bands' is not a continuous setting"),
        ((mj.Margin(), STREAM.shuffle(copies=2)), {}, "one stream"),
        ((mj.Margin(), STREAM), {"holdout": 0}, "leaves one part"),
        ((mj.Margin(), STREAM), {"loss": "ece"}, "loss is one of"),
    ],
)
def test_bad_requests_are_named(arguments, options, message):
    with pytest.raises(mj.InputError, match=message):
        mj.tune(*arguments, **options)


def test_a_log_without_outcomes_is_refused():
    blank = mj.Stream.from_arrays(STREAM.confidence, STREAM.correct * np.nan, agents=STREAM.agents)
    with pytest.raises(mj.InputError, match="no known outcome"):
        mj.tune(mj.Margin(), blank)


def test_a_log_with_nothing_to_report_on_is_refused():
    correct = np.array(STREAM.correct)
    correct[len(STREAM) // 2 :] = np.nan
    with pytest.raises(mj.InputError, match="no known outcome to report on"):
        mj.tune(mj.Margin(), mj.Stream.from_arrays(STREAM.confidence, correct))
