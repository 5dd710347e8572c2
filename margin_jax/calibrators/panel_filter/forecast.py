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
from margin_jax.calibrators.panel_filter.agents import SKILL, SLOPE, VOTE
from margin_jax.calibrators.panel_filter.prior import Prior
from margin_jax.calibrators.panel_filter.state import PanelFilterState

# The models: confidences alone; answers, of which many may be right; answers, at most one right.
ALONE, MANY, SINGLE = range(3)
LIMIT = 12.0  # on logits, so that no probability rounds to 0 or 1


class Fit(NamedTuple):
    """One model on one task."""

    features: Float[Array, "feature agent"]  # scaled by the prior's spread
    chance: Float[Array, "age agent"]
    probability: Float[Array, " agent"]  # averaged over the ages
    variance: Float[Array, " agent"]  # of its logit


class Voting(NamedTuple):
    """What the answers add."""

    groups: Groups
    size: Float[Array, " agent"]
    many: Fit
    single: Fit
    nobody: Float[Array, " age"]  # `SINGLE`'s chance that no answer given is right
    experts: Float[Array, "3 agent"]


class Forecast(NamedTuple):
    """Everything that ``predict`` reports and ``update`` needs."""

    stated: Float[Array, " agent"]  # the logit of the confidence
    unusual: Float[Array, " agent"]  # less the agent's usual one
    alone: Fit
    experts: Float[Array, "2 agent"]
    voting: Voting | None
    probability: Float[Array, " agent"]
    variance: Float[Array, " agent"]  # of its logit


@jax.jit
def forecast(state: PanelFilterState, panel: Panel, prior: Prior) -> Forecast:
    """Run the models in turn: those that see answers build on the one that does not."""
    present = panel.present.astype(panel.confidence.dtype)
    stated = logit(0.025 + 0.95 * panel.confidence)
    unusual = present * (stated - state.tallies.stated.mean(stated, 1))
    others = (unusual.sum() - unusual) / (present.sum() + 1)
    spread = prior.agent_spread
    own, variance = (
        state.agents.mean * spread[:, None],
        state.agents.variance * spread[:, None] ** 2,
    )
    features = [
        jnp.ones_like(stated),
        stated - 1.5,
        unusual,
        others,
        4 * (panel.confidence - 0.8) - (stated - 1.3) / 2,
        panel.confidence > 0.995,
        own[SKILL],
        ~panel.answered,
    ]
    features = jnp.stack(features)
    alone = _logistic(
        state,
        prior,
        ALONE,
        features,
        own[SLOPE] * unusual,
        variance[SKILL] + variance[SLOPE] * unusual**2,
    )
    margin = jnp.clip(Margin().predict(state.margin, panel).calibrated, 0.005, 0.995)
    experts = jnp.stack([alone.probability, margin])
    probability = (state.alone_gate[:, None] * experts).sum(0)
    result = Forecast(stated, unusual, alone, experts, None, probability, alone.variance)
    if panel.answer is None:
        return result

    voting, borrowed = _vote(state, panel, prior, result, own[VOTE], variance[VOTE])
    gate = answer_weights(state)[:, None]
    variances = jnp.stack([borrowed, voting.many.variance, voting.single.variance])
    member = voting.groups.member
    return result._replace(
        voting=voting,
        probability=jnp.where(member, (gate * voting.experts).sum(0), probability),
        variance=jnp.where(member, (gate * variances).sum(0), alone.variance),
    )


def answer_weights(state: PanelFilterState) -> Float[Array, " 3"]:
    """The answer gate, with `SINGLE` held back as far as several answers can be right."""
    gate = state.answer_gate.at[SINGLE].multiply(0.02 + 0.98 * state.tallies.exclusive)
    return gate / gate.sum()


def logit(p: Array) -> Array:
    """ln(p / (1 - p))."""
    return jnp.log(p / (1 - p))


def _vote(
    state: PanelFilterState,
    panel: Panel,
    prior: Prior,
    before: Forecast,
    pull: Array,
    pull_variance: Array,
) -> tuple[Voting, Array]:
    groups = Groups.of(panel)
    member = groups.member.astype(pull.dtype)
    voters = jnp.maximum(member.sum(), 1)
    skill = logit(before.alone.probability)
    # An agent whose mistakes have company says less that is new.
    crowd = 1 + (voters - 1) * jnp.maximum(state.tallies.company.mean(0.3, 5), 0)
    votes = jnp.exp(prior.sharpness[:, None] * skill[None] - prior.crowding * jnp.log(crowd)[None])
    votes = member[None] * jnp.minimum(votes, 1e30)
    rows = [jnp.ones_like(skill), jnp.exp(skill), pull, pull_variance, before.probability]
    sums = groups.total(jnp.concatenate([jnp.stack([*rows, before.variance]), votes]))
    size, odds, pull, pull_variance, pooled, borrowed = sums[:6]
    share = sums[6:] / (votes.sum(1, keepdims=True) + 1e-30)
    distinct = jnp.maximum((member / size).sum(), 1)
    features = [
        1.0,
        jnp.log(odds / size),
        jnp.log(size),
        (share[0] - 0.5) * jnp.log(voters),
        (share[1] - 0.5) * jnp.log(voters),
        (member * skill).sum() / voters * (1 - 1 / voters),
        (size == voters) & (voters > 1),
        jnp.log(distinct),
    ]
    features = jnp.stack([jnp.broadcast_to(feature, skill.shape) for feature in features])
    borrowed = borrowed / size**2
    many = _logistic(state, prior, MANY, features, 0, borrowed)
    single, nobody = _choice(
        state, prior, features, member / size, pull, pull_variance / size + borrowed
    )
    pooled = pooled / size
    pooled += state.tallies.personal * (before.probability - pooled)
    experts = jnp.stack([pooled, many.probability, single.probability])
    return Voting(groups, size, many, single, nobody, experts), borrowed


def _linear(
    state: PanelFilterState, prior: Prior, model: int, features: Array
) -> tuple[Array, Array]:
    """The scaled features, and each age's weighted sum of them."""
    weights = prior.mean[model][None] + prior.spread[model][None] * state.bank.mean[:, model]
    return prior.spread[model][:, None] * features, (weights[..., None] * features[None]).sum(1)


def _quadratic(covariance: Array, features: Array) -> Array:
    """fᵀ P f for each age and agent."""
    product = jnp.einsum("hst,tn->hsn", covariance, features, precision="highest")
    return jnp.maximum((product * features[None]).sum(1), 0)


def _average(
    state: PanelFilterState, features: Array, chance: Array, logits: Array, variance: Array
) -> Fit:
    weight = state.bank.weight[:, None]
    between = (logits - (weight * logits).sum(0, keepdims=True)) ** 2
    return Fit(features, chance, (weight * chance).sum(0), (weight * (variance + between)).sum(0))


def _logistic(
    state: PanelFilterState,
    prior: Prior,
    model: int,
    features: Array,
    offset: Array | float,
    own_variance: Array,
) -> Fit:
    """σ(w · f + offset), averaged over w by the probit approximation."""
    features, logits = _linear(state, prior, model, features)
    logits += jnp.broadcast_to(offset, logits.shape)
    variance = _quadratic(state.bank.covariance[:, model], features) + own_variance[None]
    moderated = logits * jax.lax.rsqrt(1 + jnp.pi / 8 * variance)
    chance = jax.nn.sigmoid(jnp.clip(moderated, -LIMIT, LIMIT))
    return _average(state, features, chance, logits, variance)


def _choice(
    state: PanelFilterState,
    prior: Prior,
    features: Array,
    part: Array,
    offset: Array,
    own_variance: Array,
) -> tuple[Fit, Array]:
    """A softmax over the answers and "none of them". Each agent carries a ``part`` of its answer."""
    features, utility = _linear(state, prior, SINGLE, features)
    odds = jnp.exp(jnp.clip(utility + offset[None], -30, 30))
    nobody = 1 / (1 + (part[None] * odds).sum(1))
    chance = jnp.clip(odds * nobody[:, None], 1e-6, 1 - 1e-5)
    # The gradient of an answer's logit is its features less the mean of its rivals'.
    mass = (state.bank.weight[:, None] * chance).sum(0)
    rest = jnp.maximum(1 - mass, 1e-3)
    gradient = (features - (features * (part * mass)[None]).sum(1, keepdims=True)) / rest[None]
    rivals = mass**2 * own_variance
    own_variance += jnp.maximum((part * rivals).sum() - rivals, 0) / rest**2
    variance = _quadratic(state.bank.covariance[:, SINGLE], gradient) + own_variance[None]
    return _average(state, features, chance, logit(chance), variance), nobody
