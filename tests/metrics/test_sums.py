"""Sums folded in a scan, and the compiled pass over large inputs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from margin_jax import InputError, metrics
from margin_jax.metrics import RunningSums, Sums, large


def log(shape, dtype):
    rng = np.random.default_rng(0)
    c = rng.random(shape).round(2).astype(dtype)
    y = rng.random(shape) < c + 0.1 * np.sin(40 * c)
    c[rng.random(shape) < 0.05] = np.nan
    return c, y


def oracle(c, y, bins):
    known = ~np.isnan(c)
    index = np.searchsorted((np.arange(1, bins) / bins).astype(c.dtype), c[known], "right")
    return np.abs(np.bincount(index, y[known] - c[known].astype(float))).sum() / known.sum()


@jax.jit
def fold(c, y):
    def step(running, task):
        return running.add(Sums.of(*task)), None

    return jax.lax.scan(step, RunningSums.zeros(c.shape[1:]), (c, y))[0].total


def test_a_scan_matches_the_plain_functions():
    c, y = log((300_000, 3), np.float32)
    c[:50] = 1
    total = fold(c, y)
    for name in ("ece", "brier", "log_loss"):
        metric = getattr(metrics, name)
        assert getattr(total, name)() == pytest.approx(metric(c, y, group=[0, 1, 2]), rel=1e-6)
        assert getattr(total.sum(), name)() == pytest.approx(metric(c, y), rel=1e-6)
    assert total.sum().floored == metrics.floor_hits(c, y) > 0


def test_a_scan_does_not_drift():
    y = np.arange(900_000).reshape(-1, 3) < 810_000
    total = fold(np.full(y.shape, 0.9, np.float32), y).sum(0)
    assert total.n == 900_000
    assert total.ece() < 1e-6
    assert total.brier() == pytest.approx(0.09, abs=1e-7)


def test_entries_sum_to_the_grouped_sums():
    c, y = log((50, 4), np.float64)
    for a, b in zip(Sums.of(c, y).sum(0), metrics.sums(c, y, group=range(4)), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-12)


@pytest.mark.parametrize(("dtype", "bins"), [(np.float64, 10), (np.float32, 10), (np.float64, 50)])
def test_large_inputs_keep_float64_accuracy_at_any_alignment(dtype, bins):
    c, y = log(600_100, dtype)
    for start in (0, 1, 7, 33):
        part = c[start:], y[start:]
        assert metrics.ece(*part, bins) == pytest.approx(oracle(*part, bins), abs=1e-13)
    assert not jax.config.jax_enable_x64


def test_large_inputs_in_any_layout():
    c, y = log((200_000, 3), np.float32)
    expected = pytest.approx(oracle(c, y, 10), abs=1e-13)
    assert metrics.ece(c.T, y.T) == expected
    assert metrics.ece(np.asfortranarray(c), y) == expected
    assert metrics.ece(jnp.asarray(c), jnp.asarray(y)) == expected
    assert jax.jit(lambda: metrics.ece(c, y))() == pytest.approx(oracle(c, y, 10))


def test_the_pass_for_accelerators_agrees(monkeypatch):
    c, y = log(600_000, np.float64)
    monkeypatch.setattr(large.jax, "default_backend", lambda: "gpu")
    assert metrics.ece(c, y) == pytest.approx(oracle(c, y, 10), abs=1e-13)


@pytest.mark.parametrize("at", [3, 300_000, 599_999])
def test_large_inputs_are_checked(at):
    c, y = log(600_000, np.float64)
    c[at] = 1.2
    with pytest.raises(InputError, match=rf"confidence\[{at}\] is 1.2"):
        metrics.ece(c, y)
