"""The closed forms, against sums and searches in plain Python."""

import math
from fractions import Fraction

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

import margin_jax as mj
from margin_jax import theory

rates = st.floats(0.001, 0.99)
EXAMPLES = {
    "asymmetric_bias": (0.02, 0.04, 0.7),
    "best_rate": (0.001, 0.7),
    "drift_lag": (0.04, 0.001),
    "drift_mse": (0.04, 0.001, 0.7),
    "ece_floor": (0.04, 0.7),
    "effective_sample_size": (0.04, 10),
    "expected_average": (0.04, 0.7, 0.2, 10),
    "half_life": (0.04,),
    "jump_bias": (0.04, 0.5, 10),
    "misranking_bound": (0.04, 0.3),
    "noise_floor": (0.04, 0.7),
    "updates_to_recover": (0.04, 0.5, 0.1),
    "variance": (0.04, 0.7, 10),
}


@given(rates, st.integers(1, 500))
def test_weights(alpha, updates):
    weights = alpha * (1 - alpha) ** np.arange(updates)
    size = weights.sum() ** 2 / (weights**2).sum()
    assert theory.effective_sample_size(alpha, updates) == pytest.approx(size)
    assert theory.variance(alpha, 0.5, updates) == pytest.approx((weights**2).sum() / 4)
    assert (1 - alpha) ** theory.half_life(alpha) == pytest.approx(0.5)


@given(rates, st.floats(-1, 1), st.floats(1e-6, 1))
def test_recovery_is_the_first_update_within_tolerance(alpha, jump, tolerance):
    updates = theory.updates_to_recover(alpha, jump, tolerance)
    assert abs(jump) * (1 - alpha) ** updates <= tolerance * (1 + 1e-9)
    assert updates == 0 or abs(jump) * (1 - alpha) ** (updates - 1) > tolerance


@pytest.mark.parametrize("alpha", ["0.5", "0.1", "0.25", "0.2", "0.9"])
def test_recovery_at_an_exact_power(alpha):
    for updates in range(30):
        tolerance = float((1 - Fraction(alpha)) ** updates / 2)
        assert theory.updates_to_recover(float(alpha), 0.5, tolerance) == updates


@given(st.floats(1e-6, 1), st.floats(0.01, 0.99))
def test_best_rate_minimises_the_error(drift, accuracy):
    spread = accuracy * (1 - accuracy)
    found = minimize_scalar(
        lambda a: math.log((drift * (1 - a) / a) ** 2 + spread * a / (2 - a)),
        bounds=(1e-9, 1),
        options={"xatol": 1e-12},
    )
    best = theory.best_rate(-drift, accuracy)
    assert best == pytest.approx(found.x, rel=1e-5)
    assert best < (4 * drift**2 / spread) ** (1 / 3)


def test_limits():
    assert theory.best_rate(0) == 0
    assert theory.noise_floor(0.04, 1) == theory.effective_sample_size(0.04, 0) == 0
    assert theory.misranking_bound(0.04, 0.5, 0) == theory.misranking_bound(0.04, 0) == 1
    assert theory.variance(0.04, 0.7, math.inf) == theory.variance(0.04, 0.7)
    assert theory.effective_sample_size(1e-15, 100) == pytest.approx(100)


@pytest.mark.parametrize("name", theory.__all__)
def test_arrays_and_tracers(name):
    function, (first, *rest) = getattr(mj.theory, name), EXAMPLES[name]
    value = function(first, *rest)
    assert type(value) in (int, float)
    np.testing.assert_allclose(function([first, first], *rest), [value, value])
    np.testing.assert_allclose(jax.jit(function)(first, *rest), value, rtol=1e-5)


@pytest.mark.parametrize("name", ["drift_mse", "misranking_bound", "half_life"])
def test_gradients(name):
    function, (alpha, *rest) = getattr(theory, name), EXAMPLES[name]
    slope = (function(alpha + 1e-7, *rest) - function(alpha - 1e-7, *rest)) / 2e-7
    assert jax.jit(jax.grad(function))(alpha, *rest) == pytest.approx(slope, rel=1e-4)


@pytest.mark.parametrize("name", theory.__all__)
@pytest.mark.parametrize("bad", [-2, math.nan, "0.1"])
def test_every_argument_is_checked(name, bad):
    good = EXAMPLES[name]
    for i in range(len(good)):
        with pytest.raises(mj.InputError, match="must be"):
            getattr(theory, name)(*good[:i], bad, *good[i + 1 :])


def test_messages_name_the_argument():
    with pytest.raises(mj.InputError, match="alpha must be strictly between 0 and 1, not 1"):
        theory.half_life([0.5, 1])
    with pytest.raises(mj.InputError, match=r"accuracy must be in \[0, 1\], not 70"):
        theory.noise_floor(0.04, 70)
    with pytest.raises(mj.InputError, match="so small"):
        theory.updates_to_recover(1e-30, 0.5, 0.1)
