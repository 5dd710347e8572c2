"""From one task's panel to the probabilities of three models and of their mixture."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from margin_jax.calibrators.base import Panel
from margin_jax.calibrators.groups import Groups
from margin_jax.calibrators.margin import Margin
from margin_jax.calibrators.panel_filter import features
from margin_jax.calibrators.panel_filter.nature import Nature
from margin_jax.calibrators.panel_filter.prior import ALONE, MANY, SINGLE, SKILL, SLOPE, VOTE, Prior
from margin_jax.calibrators.panel_filter.state import PanelFilterState

EDGE = 1e-5  # no model comes closer than this to 0 or 1
MARGIN_EDGE = 0.005  # MARGIN does say 1 and err, which must not cost it its whole weight


class Forecast(NamedTuple):
    """What ``predict`` and ``update`` need. Without answers there is one model and one gate."""

    responses: features.Responses
    features: Float[Array, "model feature agent"]
    part: Float[Array, "model agent"]  # how much of one observation each response is
    chance: Float[Array, "age model agent"]
    experts: Float[Array, "gate 3 agent"]
    mix: Float[Array, "gate 3"]
    probability: Float[Array, " agent"]
    groups: Groups | None = None


@jax.jit  # `predict` and `update` both call it: it is traced once, and XLA merges the calls
def forecast(state: PanelFilterState, panel: Panel, prior: Prior) -> Forecast:
    """Run the models in turn: those that see answers build on the one that does not."""
    weights = prior.mean[None] + prior.spread[None] * state.bank.mean
    own = prior.agent_spread[:, None] * state.agents.mean
    first = _alone(state, panel, weights[:, ALONE], own)
    if panel.answer is None:
        return first
    return _with_answers(state, Groups.of(panel), first, weights[:, MANY:], own, prior)


def _alone(state: PanelFilterState, panel: Panel, weights: Array, own: Array) -> Forecast:
    """A logistic model of each response, blended with MARGIN."""
    seen = features.responses(panel, state.agents.unusual(features.stated_logit(panel)))
    linear = (weights[:, :-2, None] * seen.features[None]).sum(1)
    linear += (own[SKILL] + own[SLOPE] * seen.unusual)[None]
    bends = features.bends(state.bank.average(linear))
    linear += weights[:, -2, None] * bends[:1] + weights[:, -1, None] * bends[1:]
    chance = _inside(jax.nn.sigmoid(linear), EDGE)
    alone = state.bank.average(chance)
    margin = _inside(Margin().predict(state.margin, panel).calibrated, MARGIN_EDGE)
    return Forecast(
        seen,
        jnp.concatenate([seen.features, bends])[None],
        panel.present.astype(alone.dtype)[None],
        chance[:, None],
        jnp.stack([alone, margin, margin])[None],
        state.gates[:1],
        state.gates[0, 0] * alone + state.gates[0, 1] * margin,
    )


def _with_answers(
    state: PanelFilterState,
    groups: Groups,
    first: Forecast,
    weights: Array,
    own: Array,
    prior: Prior,
) -> Forecast:
    """A logistic model of each answer, and a softmax over the answers and "none of them"."""
    seen, blend = first.responses, first.probability
    voting, size = features.answers(groups, seen, first.experts[0, 0], own[SKILL], prior)
    pull, pooled = groups.total(jnp.stack([own[VOTE] * features.pull_scale(seen), blend]))
    part, pooled = groups.member / size, pooled / size
    utility = (weights[..., None] * voting[None, None]).sum(2)
    odds = jnp.exp(jnp.clip(utility + jnp.stack([jnp.zeros_like(pull), pull])[None], -30, 30))
    everyone = (part[None] * odds[:, 1]).sum(1, keepdims=True)
    rivals = jnp.stack(jnp.broadcast_arrays(odds[:, 0], everyone), 1)
    chance = _inside(odds / (1 + rivals), EDGE)

    nature = Nature.of(state.tally)
    mix = state.gates[1] * jnp.stack([1, 1, 0.02 + 0.98 * nature.exclusive])
    mix /= mix[0] + mix[1] + mix[2]
    many, single = state.bank.average(chance)
    apart = nature.personal * (blend - pooled)
    # Read at the leader, so that no rounding tells a group's agents apart.
    mixed = (mix[0] * pooled + mix[MANY] * many + mix[SINGLE] * single)[groups.leader]
    return Forecast(
        seen,
        jnp.concatenate([first.features, voting[None], voting[None]]),
        jnp.stack([first.part[ALONE], part, part]),
        jnp.concatenate([first.chance, chance], 1),
        jnp.stack([first.experts[0], jnp.stack([pooled + apart, many, single])]),
        jnp.stack([first.mix[0], mix]),
        jnp.where(groups.member, mixed + mix[0] * apart, blend),
        groups,
    )


def _inside(p: Array, edge: float) -> Array:
    return jnp.clip(p, edge, 1 - edge)
