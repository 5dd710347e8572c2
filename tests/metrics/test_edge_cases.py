"""Inputs that calibration tools get wrong, on the host and under jit."""

from functools import partial
from itertools import permutations

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from margin_jax import InputError, metrics

NAN = np.nan
BINNED = [metrics.ece, metrics.equal_mass_ece, metrics.debiased_ece]
SCALAR = [*BINNED, metrics.smooth_ece, metrics.brier, metrics.log_loss, metrics.auroc, metrics.aurc]
OTHERS = [metrics.reliability, metrics.brier_decomposition, metrics.risk_coverage, metrics.sums]


@pytest.fixture(params=["list", "float32", "device", "jit"])
def call(request):
    def run(metric, c, y, **options):
        metric = partial(metric, **options)
        if request.param == "list":
            return metric(c, y)
        xp = np if request.param == "float32" else jnp
        arrays = xp.asarray(c, np.float32), xp.asarray(y, np.float32)
        return (jax.jit(metric) if request.param == "jit" else metric)(*arrays)

    return run


@pytest.mark.parametrize(
    ("c", "y", "bins", "expected"),
    [
        pytest.param([0.92, 0.92, 1, 1], [1, 1, 1, 0], 10, 0.21, id="one is in the last bin"),
        pytest.param([0, 1], [1, 0], 4, 1, id="zero is in the first bin"),
        pytest.param([0.7, 0.75], [1, 0], 10, 0.225, id="a value on an edge"),
        pytest.param([0.1, 0.9, 0.9], [0, 1, 0], 5, 0.3, id="empty bins"),
    ],
)
def test_ece(call, c, y, bins, expected):
    assert call(metrics.ece, c, y, bins=bins) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("bins", [3, 7, 10, 49, 100])
def test_every_edge_opens_its_bin(dtype, bins):
    edges = (np.arange(bins + 1) / bins).astype(dtype)
    below = np.nextafter(edges[1:], np.zeros((), dtype))
    assert metrics.reliability(edges[:-1], np.ones(bins), bins).n.tolist() == [1] * bins
    assert metrics.reliability(below, np.ones(bins), bins).n.tolist() == [1] * bins


def test_float32_sums_do_not_drift(call):
    c, y = np.full(1_000_000, 0.9), np.arange(1_000_000) < 900_000
    assert call(metrics.ece, c, y) < 1e-6
    assert call(metrics.ece, c, y, group=0)[0] < 1e-6
    assert call(metrics.brier, c, y) == pytest.approx(0.09, abs=1e-6)


def test_a_count_goes_past_two_to_the_24():
    running = metrics.RunningSums.zeros()
    running = running._replace(total=running.total._replace(n=running.total.n + 2**24))
    assert int(running.add(metrics.Sums.of(jnp.float32(0.9), jnp.float32(1))).total.n) == 2**24 + 1


def test_log_loss_has_one_floor(call):
    expected = -(np.log(metrics.LOG_LOSS_FLOOR) + np.log(0.8)) / 2
    assert call(metrics.log_loss, [1, 0.8], [0, 1]) == pytest.approx(expected, rel=1e-6)
    assert call(metrics.floor_hits, [1, 0, 1, 0, 0.8, 1], [0, 1, 1, 0, 1, NAN]) == 2


def test_one_class(call):
    assert call(metrics.brier, [0.9, 0.6], [1, 1]) == pytest.approx(0.085, abs=1e-6)
    assert np.isnan(call(metrics.auroc, [0.9, 0.6], [1, 1]))
    assert np.isnan(call(metrics.pairwise_resolution, [[0.9, 0.6]], [[1, 1]]))


def test_equal_graded_outcomes_have_no_ranking():
    c, y = np.linspace(0, 1, 7)[None], np.full((1, 7), 0.3)
    assert np.isnan(metrics.auroc(c, y))
    assert np.isnan(metrics.pairwise_resolution(c, y))


def test_ties_are_never_split():
    for y in set(permutations([1, 1, 1, 0, 0, 0])):
        assert metrics.equal_mass_ece([0.8] * 6, y, bins=3) == pytest.approx(0.3)
        assert metrics.aurc([0.8] * 6, y) == pytest.approx(0.5)
        assert metrics.auroc([0.8] * 6, y) == 0.5


def test_empty_bins_hold_nothing_to_draw(call):
    diagram = call(metrics.reliability, [0.1, 0.9, 0.9], [0, 1, 0], bins=5)
    assert diagram.n.tolist() == [1, 0, 0, 0, 2]
    for values in diagram[2:]:
        assert np.isnan(values).tolist() == [False, True, True, True, False]


@pytest.mark.parametrize("metric", [metrics.brier, metrics.log_loss, metrics.ece])
def test_gradients_are_finite_with_gaps(metric):
    c, y = jnp.array([0.8, NAN, 0.5, 1, 0]), jnp.array([1, 1, NAN, 0, 1])
    gradient = jax.jit(jax.grad(metric))(c, y)
    assert np.isfinite(gradient).all()
    assert gradient[1] == gradient[2] == 0
    slope = {metrics.brier: 0.4, metrics.log_loss: 1.25, metrics.ece: 1}[metric]
    assert gradient[0] == pytest.approx(-slope / 3, rel=1e-5)


@pytest.mark.parametrize("metric", [*SCALAR, *OTHERS, metrics.pairwise_resolution])
@pytest.mark.parametrize("bad", [1.2, -0.1, np.inf])
def test_a_value_out_of_range_is_named(metric, bad):
    with pytest.raises(InputError, match=rf"confidence\[1, 0\] is {bad:g}, outside"):
        metric(jnp.array([[0.5], [bad]]), [[1], [0]])
    with pytest.raises(InputError, match=r"correct\[0, 0\]"):
        metric([[0.5], [0.5]], [[bad], [0]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metric", [*SCALAR, metrics.pairwise_resolution])
@pytest.mark.parametrize("c", [np.empty((0, 2)), np.full((1, 2), NAN)], ids=["empty", "all NaN"])
def test_nothing_to_score_is_nan(metric, c):
    assert np.isnan(metric(c, np.ones_like(c)))
    assert np.isnan(metric(c, np.ones_like(c), group=0, groups=2)).tolist() == [True, True]


def test_none_and_masks_are_gaps():
    assert metrics.brier([0.5, None, 0.1], [True, False, None]) == 0.25
    assert metrics.brier(np.ma.array([0.5, 7], mask=[0, 1]), [1, 1]) == 0.25


@pytest.mark.parametrize(
    ("c", "y", "options", "message"),
    [
        ([[0.5], [0.6]], [1, 0], {}, r"correct has shape \(2,\), confidence \(2, 1\)"),
        (["high"], [1], {}, "confidence must be an array of numbers"),
        ([0.5], [1], {"bins": 0}, "bins must be a whole number"),
        ([0.5], [1], {"bins": 2.5}, "bins must be a whole number"),
        ([0.5], [1], {"group": ["a"]}, "integer codes"),
        ([0.5], [1], {"group": [3], "groups": 2}, "the code 3, but groups is 2"),
        ([[0.5] * 3] * 2, [[1] * 3] * 2, {"group": [0, 1]}, r"group\[\.\.\., None\]"),
    ],
)
def test_bad_input_is_explained(c, y, options, message):
    with pytest.raises(InputError, match=message):
        metrics.ece(c, y, **options)
