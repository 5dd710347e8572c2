"""The design-time methods."""

import jax
import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import margin_jax as mj
from margin_jax.fitting import FITTERS, fit_histogram, fit_platt, fit_temperature
from margin_jax.stream import Responses
from tests.panels import random_stream

SOURCE, TARGET = random_stream(0), random_stream(1)
every_fitter = pytest.mark.parametrize("fit", FITTERS.values(), ids=FITTERS)


def rows(stream, agent):
    known = ~np.isnan(stream.correct[:, agent])
    return stream.confidence[known, agent], stream.correct[known, agent]


def scikit_learn(confidence, correct, intercept):
    """Each row twice, as a success and as a failure, weighted by Platt's targets.

    The weights are large, so that the default penalty counts for nothing.
    """
    right, wrong = correct.sum(), (1 - correct).sum()
    target = np.where(correct, (right + 1) / (right + 2), 1 / (wrong + 2))
    x = np.tile(logit(confidence.clip(1e-3, 1 - 1e-3)), 2)[:, None]
    model = LogisticRegression(fit_intercept=intercept, tol=1e-10)
    model.fit(x, np.repeat([1, 0], len(target)), 1e6 * np.concatenate([target, 1 - target]))
    return model.coef_.item(), np.ravel(model.intercept_).item()


@pytest.mark.parametrize(("fit", "intercept"), [(fit_platt, True), (fit_temperature, False)])
def test_logistic_fits_match_scikit_learn(fit, intercept):
    fitted = fit(SOURCE)
    slope, offset = np.array([scikit_learn(*rows(SOURCE, i), intercept) for i in range(5)]).T
    np.testing.assert_allclose([fitted.slope, fitted.intercept], [slope, offset], atol=2e-4)
    expected = expit(slope * logit(TARGET.confidence.clip(1e-3, 1 - 1e-3)) + offset)
    np.testing.assert_allclose(mj.replay(fitted, TARGET).calibrated, expected, atol=2e-4)


def test_agents_with_very_different_counts_are_fitted_alike():
    confidence, correct, *_ = random_stream(2, tasks=1500, agents=2).slots
    confidence[40:, 1] = np.nan
    source = mj.Stream.from_arrays(confidence, correct)
    expected = [scikit_learn(*rows(source, i), True)[0] for i in range(2)]
    np.testing.assert_allclose(fit_platt(source).slope, expected, atol=2e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_histogram_bins_round_values_and_keeps_confidence_in_empty_bins(dtype):
    source = mj.Stream.from_arrays(
        dtype([[0.7], [0.75], [1], [0.9], [0]]), [[1], [0], [1], [0], [1]]
    )
    target = mj.Stream.from_arrays(dtype([[0.7], [0.69], [1], [0]]), np.ones((4, 1)))
    calibrated = mj.replay(fit_histogram(source), target).calibrated
    np.testing.assert_allclose(calibrated[:, 0], [0.5, 0.69, 0.5, 1], atol=1e-7)


@every_fitter
def test_hard_sources_give_finite_maps(fit):
    stated = np.tile([0, 0.4, 0.6, 1], 15)
    columns = [
        (stated, np.ones(60)),  # one class
        (stated, stated > 0.5),  # separable
        (stated, stated < 0.5),  # separable, the wrong way round
        (np.ones(60), stated > 0.5),  # one confidence
        (stated, np.full(60, np.nan)),  # no outcome
    ]
    source = mj.Stream.from_arrays(*np.transpose(columns, (1, 2, 0)), np.zeros((60, 5), int))
    calibrated = np.asarray(mj.replay(fit(source), source).calibrated)
    assert ((calibrated >= 0) & (calibrated <= 1)).all()
    assert calibrated[0, 1] < 0.05 and calibrated[3, 1] > 0.95
    np.testing.assert_allclose(calibrated[:, 3], 0.5, atol=0.01)
    np.testing.assert_allclose(calibrated[:, 4], stated, atol=1e-7)
    if fit is fit_temperature:  # it never reverses the order
        assert calibrated[0, 2] < calibrated[3, 2]


@every_fitter
def test_parameters_follow_names(fit):
    whole = np.asarray(mj.replay(fit(SOURCE), TARGET).calibrated)
    fitted = fit(SOURCE).bind(["m003", "m001", "elsewhere"])
    calibrated = np.asarray(mj.replay(fitted, TARGET).calibrated)
    np.testing.assert_array_equal(calibrated[:, [1, 3]], whole[:, [1, 3]])
    np.testing.assert_allclose(calibrated[:, ::2], TARGET.confidence[:, ::2], atol=1e-7)


@every_fitter
def test_a_batch_is_fitted_stream_by_stream(fit):
    picks = np.random.default_rng(0).integers(60, size=(3, 60))
    fitted, target = fit(SOURCE.take(picks)), TARGET.take(picks)
    together = jax.vmap(mj.replay)(fitted.bind(target.agents), target).calibrated
    alone = mj.replay(fit(SOURCE.take(picks[2])), TARGET.take(picks[2])).calibrated
    np.testing.assert_allclose(together[2], alone, atol=1e-6)
    with pytest.raises(mj.InputError, match=r"batch of fits.*vmap"):
        mj.replay(fitted, target)


@every_fitter
def test_compact_layout_gives_the_same_fit(fit):
    stated, correct, *_ = SOURCE.slots
    order = np.argsort(np.isnan(stated), axis=1, kind="stable")
    stated, correct = (np.take_along_axis(x, order, 1) for x in (stated, correct))
    slots = Responses(stated, correct, None, np.where(np.isnan(stated), -1, order), None)
    compact = fit(mj.Stream(slots, 5, SOURCE.names))
    jax.tree.map(np.testing.assert_allclose, compact, fit(SOURCE))


def test_bad_input_is_refused():
    with pytest.raises(mj.InputError, match="no known outcome"):
        fit_platt(mj.Stream.from_arrays([[0.5]], [[np.nan]]))
    with pytest.raises(mj.InputError, match="bins must be"):
        fit_histogram(SOURCE, bins=0)
    with pytest.raises(mj.InputError, match="clip must be"):
        fit_platt(SOURCE, clip=0)
    with pytest.raises(mj.InputError, match="without names"):
        mj.replay(fit_histogram(mj.Stream.from_arrays([[0.5]], [[1]])), TARGET)
