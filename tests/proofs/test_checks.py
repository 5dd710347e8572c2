"""A check must be able to fail, and must not fail by chance."""

import numpy as np
import pytest

from margin_jax import Margin
from proofs import convergence, discounting, drift, selection, symmetry, tracking
from proofs.algebra import R, alpha, identity, induction, r
from proofs.checks import Control, Section, compare, float32_error, sample_mean
from proofs.runs import RATES, Settings
from proofs.sampling import Law, sample

PROPOSITIONS = (
    discounting.section,
    convergence.section,
    tracking.section,
    drift.proposition,
    symmetry.section,
    selection.proposition,
)


def test_verdicts():
    assert compare("", 1, [1.05, 0.95], 0.1).passed
    assert not compare("", 1, [1, 0.8], 0.1).passed
    assert compare("", 1, 0.8, 0.1, bound=True).passed
    assert not compare("", 1, 1.2, 0.1, bound=True).passed
    assert not compare("", 1, np.nan, 0.1, bound=True).passed
    with pytest.raises(ValueError, match="nothing to compare"):
        compare("", 1, [])


def test_an_accepted_control_is_a_failure():
    good, bad = compare("good", 0, 0), compare("bad", 0, 1)
    assert not Section("", [good], [Control("slip", [good, bad])], [], []).failures
    assert len(Section("", [good, bad], [Control("slip", [good])], [], []).failures) == 2


def test_induction_needs_its_base_and_its_step():
    assert induction("", 1 - R, 0, r * (1 - R) + alpha).passed
    assert not induction("", 1 - 2 * R, 0, r * (1 - 2 * R) + alpha).passed
    assert not induction("", 1 - R, 0, r * (1 - R)).passed
    assert not identity("", 0 * R, R).passed


@pytest.mark.parametrize("chance", [0, 1e-4, 1e-3, 0.5, 1])
def test_no_false_alarm_on_skewed_or_constant_samples(chance):
    samples = np.random.default_rng(0).random((500, 2_000)) < chance
    assert sample_mean("", chance, samples).passed
    assert not sample_mean("", abs(chance - 0.2), samples).passed


def test_the_allowance_for_float32_covers_an_average_that_stalls():
    settings = Settings(RATES[0])
    start = 1 - 2e-5  # each step is under half the spacing of float32, so the average never moves
    average = sample(Margin(settings.alpha), settings, "stall", Law(1.0), start)
    exact = 1 - (1 - start) * (1 - settings.alpha) ** settings.horizon
    assert 1e-5 < abs(average[-1] - exact).max() < float32_error(settings.alpha)


@pytest.mark.parametrize("proposition", PROPOSITIONS, ids=lambda p: p.title)
def test_exact_checks_and_their_controls_at_the_fastest_rate(proposition):
    settings = Settings(RATES[1])
    right = proposition.exact(proposition.update(settings.alpha), settings)
    assert all(c.passed for c in right + proposition.algebra(proposition.formula, settings))
    wrong = proposition.exact(proposition.wrong_update[1](settings.alpha), settings)
    assert Control("", wrong).rejected
