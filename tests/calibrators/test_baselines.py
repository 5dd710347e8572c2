"""The online baselines against their oracles, and against reference values on real logs."""

import jax
import numpy as np
import pytest

import margin_jax as mj
from margin_jax.calibrators import METHODS
from tests.calibrators import oracles
from tests.panels import random_arrays

CASES = [
    ("sliding-histogram", {"window": 17}),
    ("sliding-histogram", {"window": 1, "bins": 3}),
    ("decayed-histogram", {}),
    ("windowed-replace", {"window": 17}),
    ("windowed-multiply", {"window": 17}),
    ("online-platt", {}),
    ("online-newton-platt", {}),
]


@pytest.mark.parametrize(("double", "tolerance"), [(False, 1e-5), (True, 1e-12)])
@pytest.mark.parametrize(("name", "settings"), CASES)
def test_matches_oracle(name, settings, double, tolerance):
    confidence, correct, _ = random_arrays(tasks=90, agents=3)
    correct[:, 0] *= np.random.default_rng(0).random(90)  # graded outcomes
    rule = getattr(oracles, name.replace("-", "_"))
    with jax.enable_x64(double):
        run = mj.replay(METHODS[name](**settings), mj.Stream.from_arrays(confidence, correct))
    expected = oracles.replay(rule, confidence, correct, **settings)
    np.testing.assert_allclose(run.calibrated, expected, atol=tolerance, rtol=0)


def test_window_sums_do_not_drift_in_float32():
    rng = np.random.default_rng(0)
    confidence = rng.choice(np.float32([0.3, 0.9, 0.95]), (200_000, 1))
    correct = rng.random(confidence.shape, np.float32) / 2
    # At the end the window holds zeros alone, so any residue in Σ c would show.
    confidence[-201:-1] = 0
    stream = mj.Stream.from_arrays(confidence, correct)
    calibrated = np.asarray(mj.replay(mj.WindowedMultiply(), stream).calibrated)
    past = list(zip(confidence[-500:-300, 0].tolist(), correct[-500:-300, 0].tolist(), strict=True))
    expected = oracles.windowed_multiply(confidence[-300, 0], past)
    assert calibrated[-300, 0] == pytest.approx(expected, abs=3e-6)
    assert calibrated[-1, 0] == confidence[-1, 0]


def test_newton_weights_are_projected_on_the_disc(x64):
    # Separable outcomes at almost equal confidences drive the slope outward.
    past = [(0.505, 1), (0.495, 0)] * 1000
    settings = {"gamma": 0.002, "rho": 20}
    stream = mj.Stream.from_arrays(*np.array(past).T[..., None])
    state = mj.replay(mj.OnlineNewtonPlatt(**settings), stream).state.values
    found = np.concatenate([state.slope, state.intercept])
    assert np.linalg.norm(found) == pytest.approx(100)
    np.testing.assert_allclose(found, oracles.newton_weights(past, **settings), atol=1e-6)


REFERENCE = {
    "berkeley": [
        ("raw", 0.08404, 0.14492, 0.59959),
        ("margin", 0.01434, 0.12706, 0.66749),
        ("online-platt", 0.00958, 0.12811, 0.68753),
        ("decayed-histogram", 0.02571, 0.13537, None),
        ("sliding-histogram", 0.01943, 0.13232, None),
        ("windowed-replace", 0.01063, 0.13426, None),
        ("windowed-multiply", 0.01246, 0.12925, None),
    ],
    "gastro": [("margin", 0.05490, 0.24302, 0.67641)],
    "mmlu-pro": [("margin", 0.01020, 0.18091, 0.78630)],
}


@pytest.mark.parametrize("dataset", REFERENCE)
def test_reference_values(dataset, data_dir, x64):
    stream = mj.datasets.load(dataset)
    for name, ece, brier, pairwise in REFERENCE[dataset]:
        scored = (mj.replay(METHODS[name](), stream).calibrated, stream.correct)
        # A window of equal confidences gives a ratio on a bin edge, where rounding decides.
        slack = 2e-5 if name == "windowed-multiply" else 5e-6
        assert mj.metrics.ece(*scored) == pytest.approx(ece, abs=slack), name
        assert mj.metrics.brier(*scored) == pytest.approx(brier, abs=5e-6), name
        if pairwise is not None:  # near-ties flip with rounding
            assert mj.metrics.pairwise_resolution(*scored) == pytest.approx(pairwise, abs=3e-4)
