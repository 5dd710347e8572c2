"""The filter's shortcuts, against the dense formulas that they stand for."""

import jax
import numpy as np
import pytest

import margin_jax as mj
from margin_jax.calibrators import Feedback, Panel
from margin_jax.calibrators.base import cast
from margin_jax.calibrators.panel_filter.bank import Bank
from margin_jax.calibrators.panel_filter.evidence import evidence
from margin_jax.calibrators.panel_filter.forecast import forecast
from margin_jax.calibrators.panel_filter.nature import Nature
from margin_jax.calibrators.panel_filter.prior import ALONE, SINGLE, Prior

pytestmark = pytest.mark.usefixtures("x64")
FILTER, PRIOR = mj.PanelFilter(hazard=0, drift=0), Prior()
STATED, ANSWER = np.array([0.9, 0.6, 1.0, 0.8, 0.3, 0.7]), np.array([4, 2, 4, 9, 2, 4], np.int32)
OUTCOME, LEADERS = (ANSWER == 2) * 1.0, [0, 1, 3]


def who(*agents):
    return np.isin(np.arange(6), agents)


def random_bank(rng):
    root = rng.normal(size=(3, 3, 8, 8)) / 3
    return Bank(np.array([0.2, 0.3, 0.5]), rng.uniform(-0.7, 0.7, (3, 3, 8)), root @ root.mT)


@pytest.mark.parametrize("rank", [1, 8])
def test_the_gain_is_kalmans_at_rank_one_and_never_more(rank):
    rng = np.random.default_rng(0)
    bank, root = random_bank(rng), 3 * rng.normal(size=(3, 3, 8, rank))
    score, information = root[..., 0], root @ root.mT
    found = jax.jit(Bank.observe)(bank, score, information, np.log([1.0, 2.0, 4.0]))
    exact = np.linalg.inv(np.linalg.inv(bank.covariance) + information)
    np.testing.assert_allclose(found.weight, np.array([0.2, 0.6, 2]) / 2.8, atol=1e-8)
    assert np.linalg.eigvalsh(found.covariance - exact).min() > -1e-8
    assert np.linalg.eigvalsh(bank.covariance - found.covariance).min() > -1e-8
    if rank == 1:
        np.testing.assert_allclose(found.covariance, exact, atol=1e-8)
        np.testing.assert_allclose(found.mean, bank.mean + (exact @ root)[..., 0], atol=1e-8)


@pytest.mark.parametrize("hazard", [0.0, 0.3])
def test_time_keeps_the_moments_of_the_exact_mixture(hazard):
    def moments(bank):
        second = bank.covariance + bank.mean[..., None] * bank.mean[..., None, :]
        return [np.tensordot(bank.weight, x, 1) for x in (bank.mean, second)]

    bank = random_bank(np.random.default_rng(1))
    mean, second = moments(bank)
    keep = np.sqrt(1 - PRIOR.renewal)
    renewed = keep[..., None] * second * keep[:, None] + PRIOR.renewal[..., None] * np.eye(8)
    found = moments(jax.device_get(jax.jit(Bank.advance)(bank, PRIOR, hazard, 0.0)))
    np.testing.assert_allclose(found[0], (1 - hazard + hazard * keep) * mean, atol=1e-12)
    np.testing.assert_allclose(found[1], (1 - hazard) * second + hazard * renewed, atol=1e-12)


def test_sure_predictions_that_fail_cannot_blow_the_bank_up():
    """Each hypothesis overshoots in turn: a large score towards 0, with no curvature."""

    def step(_, bank):
        score = -50 * jax.numpy.sign(bank.mean)
        bank = bank.observe(score, 0 * bank.covariance, 0 * bank.weight)
        return bank.advance(cast(PRIOR, float), 0.05, 1.0)

    bank = jax.lax.fori_loop(0, 500, step, random_bank(np.random.default_rng(2)))
    assert np.abs(bank.mean).max() < 5 and np.abs(bank.covariance).max() < 100


@jax.jit
def weighed(known):
    state, prior = FILTER.init(6, float), cast(PRIOR, float)
    found = forecast(state, Panel.of(STATED, ANSWER), prior)
    return found, evidence(state, found, OUTCOME, known, prior), Nature.of(state.tally)


def test_correlated_outcomes_are_weighed_by_their_covariance():
    found, new, nature = jax.device_get(weighed(who(*range(6))))
    p, rho = found.chance[-1, ALONE], nature.correlation[ALONE]
    d = p * (1 - p)
    covariance = (1 - rho) * np.diag(d) + rho * np.outer(d, d) / d.mean()
    jacobian = PRIOR.spread[ALONE, :, None] * found.features[ALONE] * d
    score = jacobian @ np.linalg.solve(covariance, OUTCOME - p)
    np.testing.assert_allclose(new.score[-1, ALONE], score, atol=1e-9)
    information = jacobian @ np.linalg.solve(covariance, jacobian.T)
    np.testing.assert_allclose(new.information[-1, ALONE], information, atol=1e-9)


@pytest.mark.parametrize(
    ("known", "possible"),
    [(who(*range(6)), [1]), (who(4), [1]), (who(0), [1, 2, 3]), (who(2, 3), [1, 3])],
)
def test_the_score_is_that_of_a_softmax_given_what_is_known(known, possible):
    found, new, _ = jax.device_get(weighed(known))
    features = np.vstack([found.features[SINGLE].T[LEADERS], np.zeros(8)])  # last: none is right
    odds = np.exp(features @ PRIOR.mean[SINGLE])
    chance, features = odds / odds.sum(), features * PRIOR.spread[SINGLE]
    np.testing.assert_allclose(found.chance[-1, SINGLE, LEADERS], chance[:3])
    given = np.average(features[possible], 0, chance[possible])
    np.testing.assert_allclose(new.score[-1, SINGLE], given - chance @ features, atol=1e-7)
    if known.all():
        fisher = np.cov(features.T, aweights=chance, ddof=0)
        np.testing.assert_allclose(new.information[-1, SINGLE], fisher, atol=1e-7)


@jax.jit
def learn(state, known, earlier):
    memo = FILTER.predict(state, Panel.of(STATED, ANSWER)).memo
    return FILTER.update(state, memo, Feedback(OUTCOME * (known | earlier), known, earlier))


@pytest.mark.parametrize("parts", [[(0, 1, 2), (3, 4, 5)], [(i,) for i in range(6)]])
def test_outcomes_in_parts_count_once(parts):
    start = FILTER.init(6, float)
    start = start._replace(bank=start.bank._replace(covariance=start.bank.covariance / 1000))
    start = start._replace(agents=start.agents._replace(variance=start.agents.variance / 1000))
    whole, state, earlier = learn(start, who(*range(6)), who()), start, who()
    for part in parts:
        state, earlier = learn(state, who(*part), earlier), earlier | who(*part)
    np.testing.assert_array_equal(state.margin.count, whole.margin.count)
    np.testing.assert_array_equal(state.agents.habit, whole.agents.habit)
    np.testing.assert_allclose(state.bank.weight, whole.bank.weight, atol=1e-4)
    # The parts meet a state that has moved a little, so they agree to first order.
    step, gap = whole.bank.mean[-1], state.bank.mean[-1] - whole.bank.mean[-1]
    assert np.linalg.norm(gap) < 0.25 * np.linalg.norm(step)
