"""The calibrator."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri
from jax.typing import DTypeLike

from margin_jax.calibrators.base import (
    Calibrator,
    Feedback,
    Panel,
    Prediction,
    PyTree,
    Scalar,
    cast,
    hyper,
)
from margin_jax.calibrators.margin import Margin
from margin_jax.calibrators.panel_filter.agents import Agents
from margin_jax.calibrators.panel_filter.bank import Bank
from margin_jax.calibrators.panel_filter.evidence import evidence
from margin_jax.calibrators.panel_filter.forecast import forecast, logit
from margin_jax.calibrators.panel_filter.prior import Prior
from margin_jax.calibrators.panel_filter.state import PanelFilterState
from margin_jax.calibrators.panel_filter.tallies import Tallies


class PanelFilter(Calibrator):
    """Calibrate the whole panel at once, from who agrees with whom and how sure they are."""

    hazard: Scalar = hyper(0.003, low=0, high=0.5)
    drift: Scalar = hyper(1.0, low=0, high=100)
    level: Scalar = hyper(0.9, low=0.01, high=0.999)

    @property
    def prior(self) -> Prior:
        return Prior()

    def init(self, agents: int, dtype: DTypeLike) -> PanelFilterState:
        prior = cast(self.prior, dtype)
        return PanelFilterState(
            Bank.fresh(prior, dtype),
            Agents.fresh(agents, dtype),
            Tallies.fresh(agents, dtype),
            Margin().init(agents, dtype),
            *_gates(prior),
        )

    def predict(self, state: PanelFilterState, panel: Panel) -> Prediction:
        dtype = panel.confidence.dtype
        found = forecast(state, panel, cast(self.prior, dtype))
        p = score = found.probability
        if found.voting is not None:
            shared = found.voting.groups.total(p) / found.voting.size
            score = shared
        reach = ndtri(jnp.asarray((1 + self.level) / 2, dtype)) * jnp.sqrt(found.variance + 1e-12)
        centre = logit(p) * jnp.sqrt(1 + jnp.pi / 8 * found.variance)
        low, high = jax.nn.sigmoid(centre - reach), jax.nn.sigmoid(centre + reach)
        return Prediction(p, panel, score, (jnp.minimum(low, p), jnp.maximum(high, p)))

    def update(self, state: PanelFilterState, memo: Panel, feedback: Feedback) -> PanelFilterState:
        panel, (outcome, known, earlier) = memo, feedback
        prior = cast(self.prior, panel.confidence.dtype)
        found = forecast(state, panel, prior)
        known &= panel.present
        if earlier is None:
            new, first = evidence(state, panel, found, outcome, known, prior), True
        else:
            both = jnp.stack([known | earlier, earlier])
            twice = jax.vmap(lambda mask: evidence(state, panel, found, outcome, mask, prior))(both)
            new, first = jax.tree.map(lambda x: x[0] - x[1], twice), ~earlier.any()

        score, information, log_likelihood = new.shared
        bank = state.bank.observe(score, information, (log_likelihood * prior.temper[None]).sum(1))
        seen = jnp.maximum(new.seen, 0)
        agents = state.agents.observe(new.score, jnp.maximum(new.information, 0), seen, prior)
        agents = agents.advance(seen, first * bank.weight[:2].sum() ** 2, prior, self.drift)
        bank = _where(first, bank.advance(prior, self.hazard, self.drift), bank)
        gates = map(
            _reweigh,
            (state.alone_gate, state.answer_gate),
            (prior.gate_rate[0] * new.alone_loss, prior.gate_rate[1] * new.answer_loss),
            _gates(prior),
            prior.gate_leak,
        )
        margin = Margin().update(state.margin, panel.confidence, feedback)
        learned = PanelFilterState(
            bank, agents, state.tallies.add(new.tallies, prior), margin, *gates
        )
        return _where(known.any(), learned, state)


def _where(condition: Array | bool, new: PyTree, old: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)


def _gates(prior: Prior) -> tuple[Array, Array]:
    margin, many, alone = prior.gate_start
    answer = jnp.stack([alone, many, 1 - many])
    return jnp.stack([1 - margin, margin]), answer / answer.sum()


def _reweigh(weight: Array, loss: Array, start: Array, leak: Array) -> Array:
    weight = weight * jnp.exp(loss.min() - loss)
    return (1 - leak) * weight / weight.sum() + leak * start
