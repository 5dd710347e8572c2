import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import betaln, digamma, log_expit

import margin_jax as mj
from margin_jax.bayes import tally
from margin_jax.bayes.counts import period_edges
from margin_jax.bayes.diagnostics import diagnose
from margin_jax.bayes.likelihoods import beta_binomial, binomial
from margin_jax.bayes.models import Hint, normal
from margin_jax.stream import Names
from tests.panels import random_arrays, random_stream


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_counts_match_a_loop(dtype):
    stated, correct, _ = random_arrays(tasks=90, dtype=dtype)
    found = tally(mj.Stream.from_arrays(stated, correct), bands=10, alpha=0.1, periods=[30, 80])
    total, recent, usage = np.zeros((3, 5, 10)), np.zeros((3, 5, 10)), np.zeros((5, 10))
    periods = np.zeros((3, 5, 10))
    for t, i in zip(*np.nonzero(~np.isnan(stated + correct)), strict=True):
        k = min(int(round(float(stated[t, i]), 6) * 10), 9)
        row = np.array([1, correct[t, i], stated[t, i]])
        total[:, i, k] += row
        recent[:, i, k] = 0.9 * recent[:, i, k] + row
        usage[i] = 0.9 * usage[i] + np.eye(10)[k]
        periods[int(t >= 30) + int(t >= 80), i, k] += correct[t, i]
    for counts, sums in ((found.total, total), (found.recent, recent)):
        ours = [counts.count, counts.right, counts.confidence * counts.count]
        np.testing.assert_allclose(ours, sums, atol=1e-9)
    np.testing.assert_allclose(found.recent.usage, usage)
    np.testing.assert_array_equal(found.periods.right, periods)


def test_a_compact_log_has_the_counts_of_its_dense_form():
    rng = np.random.default_rng(0)
    agent = np.concatenate([rng.choice(300, 2, replace=False) for _ in range(4000)])
    names = Names(agents=tuple(f"a{i:03}" for i in range(300)), tasks=np.arange(4000))
    rows = (np.arange(8000) // 2, agent, rng.random(8000), rng.integers(2, size=8000))
    stream = mj.Stream.from_rows(*rows, names=names)
    assert stream.slots.agent is not None
    dense = mj.Stream.from_arrays(stream.confidence, stream.correct)
    jax.tree.map(np.testing.assert_allclose, tally(stream), tally(dense))


@pytest.mark.parametrize("tasks", [1, 5, 12, 192, 193, 12_032, 10**7])
def test_periods_cover_any_log_and_end_sharp(tasks):
    edges = period_edges(tasks, 12)
    assert (len(edges), edges[0], edges[-1]) == (13, 0, tasks)
    assert np.diff(edges).min() >= 0 and 1 <= edges[-1] - edges[-2] <= 16


def test_modes_give_a_centred_walk_and_white_noise():
    periods = tally(random_stream(tasks=100), periods=[10, 50, 80]).periods
    length, middle = np.array([10, 40, 30, 20]), np.array([5, 30, 65, 90])
    np.testing.assert_allclose(length @ periods.basis, 0, atol=1e-12)
    steps = np.diff(periods.basis, axis=0)
    expected = np.diag(np.diff(middle) / 100)
    np.testing.assert_allclose(steps * periods.variance @ steps.T, expected, atol=1e-12)
    np.testing.assert_allclose(periods.basis @ periods.basis.T, np.diag(1 / length) - 1 / 100)


def test_beta_binomial_keeps_its_accuracy_in_float32():
    count = np.array([0, 1, 2.5, 40, 1e4, 1e7]).reshape(-1, 1, 1, 1)
    right = count * np.array([0, 0.25, 0.75, 1]).reshape(-1, 1, 1)
    k, mean = np.array([[1], [15], [100], [1e4]]), np.array([0.75, 0.01, 0.74, 0.99])
    right, count, mean, k = np.broadcast_arrays(right, count, mean, k)
    a, b = k * mean, k * (1 - mean)
    exact = betaln(a + right, b + count - right) - betaln(a, b)
    slope = k * (digamma(a + right) - digamma(a) - digamma(b + count - right) + digamma(b))
    ours = np.asarray(jax.jit(beta_binomial)(right, count, mean, k), float)
    reference = np.s_[..., 1:2, :1]
    np.testing.assert_allclose(ours - ours[reference], exact - exact[reference], 2e-5, 2e-3)
    gradient = jax.jit(jax.grad(lambda m: beta_binomial(right, count, m, k).sum()))(mean)
    np.testing.assert_allclose(gradient, slope, 1e-3, 0.1)


def test_binomial_keeps_its_accuracy_in_float32():
    count = np.array([[0], [3], [1e7], [1e7], [1e7]])
    right = np.array([[0], [3], [0], [7.5e6], [1e7 - 10]])
    logits = np.array([[0], [0], [-17], [np.log(3)], [14]]) + np.array([0, 1e-3, -2e-3])
    exact = right * log_expit(logits) + (count - right) * log_expit(-logits)
    ours = np.asarray(jax.jit(binomial)(right, count, logits), float)
    np.testing.assert_allclose(ours - ours[:, :1], exact - exact[:, :1], atol=5e-3)


def test_a_hint_leaves_the_prior_as_it_is():
    def draw(unit):
        found = []
        density = log_density(
            lambda: found.append(normal("x", 1.0, 2.0, Hint(-3.0, 5.0))), (), {}, {"x": unit}
        )[0]
        return found[0], density

    units = jnp.array([-1.0, 0.0, 2.0])
    (value, density), slope = jax.jit(jax.vmap(jax.value_and_grad(draw, has_aux=True)))(units)
    np.testing.assert_allclose(density - np.log(slope), stats.norm.logpdf(value, 1, 2), 1e-5)


@pytest.mark.parametrize("correlation", [-0.3, 0, 0.8])
def test_diagnostics_are_those_of_arviz(correlation):
    from arviz_stats.base import array_stats

    draws = np.random.default_rng(0).normal(size=(4, 1000, 3))
    for t in range(1, 1000):
        draws[:, t] += correlation * draws[:, t - 1]
    draws[0] *= 1.2
    found = diagnose({"x": draws})
    axes = {"chain_axis": 0, "draw_axis": 1}
    assert found.rhat == pytest.approx(array_stats.rhat(draws, **axes).max(), abs=1e-4)
    assert found.ess == pytest.approx(array_stats.ess(draws, **axes).min(), rel=0.05)


def test_each_kind_of_failure_is_named():
    draws = np.random.default_rng(0).normal(size=(4, 1000))
    assert diagnose({"x": draws, "constant": 0 * draws}).problems == ""
    assert diagnose({"x": draws}, 2).problems == "2 divergences"
    assert "R-hat" in diagnose({"x": draws * np.c_[1:5]}).problems
    assert "ESS" in diagnose({"x": draws[:, :50]}).problems
    assert "not finite" in diagnose({"x": np.where(draws > 3, np.nan, draws)}).problems
