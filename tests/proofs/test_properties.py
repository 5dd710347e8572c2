"""The propositions over rates, accuracies, starts and times, through the shipped update."""

from functools import reduce

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from margin_jax import Margin, theory
from proofs import drift, selection
from proofs.output import floor
from proofs.runs import LENGTH, SEQUENCES, STEPS, averages, chances, exact_moments

rates, units, steps = st.floats(1e-4, 0.999), st.floats(0, 1), st.integers(1, LENGTH)
LONG = 400


def close(value):
    return pytest.approx(value, abs=1e-11, rel=1e-9)


@given(rates, units, arrays(float, LONG, elements=units), st.integers(1, LONG))
def test_discounting(alpha, start, outcomes, t):
    weights = alpha * (1 - alpha) ** np.arange(t)[::-1]
    average = averages(Margin(alpha), outcomes[:, None], start)[t - 1, 0]
    assert average == close((1 - weights.sum()) * start + weights @ outcomes[:t])


@given(rates, units, units, steps)
@example(0.04, 0.0, 1.0, 1)
@example(0.04, 1.0, 0.0, LENGTH)
def test_convergence(alpha, theta, start, t):
    mean, variance = exact_moments(Margin(alpha), theta, start)
    assert mean[t - 1] == close(theory.expected_average(alpha, theta, start, t))
    assert variance[t - 1] == close(theory.variance(alpha, theta, t))


@given(rates, units, units, st.integers(1, LONG))
def test_tracking(alpha, before, after, t):
    mean = averages(Margin(alpha), np.full((LONG, 1), after), before)[t - 1, 0]
    assert abs(mean - after) == close(theory.jump_bias(alpha, after - before, t))


@given(rates, units, units, steps)
def test_drift(alpha, first, last, t):
    truth, step = np.linspace(first, last, LENGTH + 1)[1:], (last - first) / LENGTH
    mean, variance = exact_moments(Margin(alpha), truth, first)
    assert truth[t - 1] - mean[t - 1] == close(theory.drift_lag(alpha, step, t))
    assert variance == close(drift.variance(alpha, truth, STEPS))


@given(rates, units, units, st.integers(1, LONG))
def test_the_error_of_the_drift_approximation(alpha, first, last, t):
    truth, step = np.linspace(first, last, LONG + 1)[1:], (last - first) / LONG
    error = theory.drift_lag(alpha, step, t) ** 2 + drift.variance(alpha, truth, np.array([t]))[0]
    approximation = theory.drift_mse(alpha, step, truth[t - 1])
    assert (
        abs(error - approximation) <= 2 * (1 - alpha) ** t * approximation + abs(step) / 4 + 1e-14
    )


@given(rates, rates, units, units, steps)
def test_symmetry(up, down, theta, start, t):
    mean, _ = exact_moments(Margin(alpha_up=up, alpha_down=down), theta, start)
    limit = theta + theory.asymmetric_bias(up, down, theta)
    assert mean[t - 1] == close(
        limit + (1 - up * theta - down * (1 - theta)) ** t * (start - limit)
    )


@given(arrays(float, (8, 2), elements=units))
def test_following_the_largest_chance_beats_every_agent(chance):
    # Eight equally likely reports. A graded outcome stands for its own expectation.
    accuracy = selection.following(chance, chance).mean()
    assert accuracy == pytest.approx(chance.max(1).mean(), abs=1e-6)
    assert accuracy >= chance.mean(0).max() - 1e-6


@given(rates, arrays(float, (2, 2), elements=st.floats(0.001, 1)), units, st.integers(1, 7))
def test_misranking_under_any_dependence(alpha, joint, start, t):
    joint = joint / joint.sum()
    joint = joint if joint[1, 0] >= joint[0, 1] else joint.T
    average = averages(Margin(alpha), SEQUENCES, start)[t - 1, :: 2 ** (LENGTH - t)]
    wrong = reduce(np.kron, [joint] * t)[average[:, None] <= average].sum()
    gap, keep = joint[1, 0] - joint[0, 1], 1 - alpha
    bound = theory.misranking_bound(alpha, gap, t)
    assert wrong <= bound + 1e-12
    assert bound <= np.exp(-(gap**2) * (1 - keep**t) ** 2 * (2 - alpha) / (2 * alpha)) + 1e-12


@given(rates, st.floats(0.001, 0.999), steps)
def test_bounds_on_the_mean_absolute_error(alpha, theta, t):
    error = abs(averages(Margin(alpha), SEQUENCES, theta)[t - 1] - theta) @ chances(theta)
    low, high = floor.limits(alpha, theta, t)
    assert low - 1e-12 <= error <= high + 1e-12
