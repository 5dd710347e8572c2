"""What a set of outcomes says about the weights.

Everything here adds up over a task's outcomes, so a later part of them is worth the evidence of
all that is known less that of the earlier parts.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from margin_jax.calibrators.base import Panel
from margin_jax.calibrators.panel_filter.agents import VOTE
from margin_jax.calibrators.panel_filter.forecast import ALONE, MANY, Fit, Forecast, Voting
from margin_jax.calibrators.panel_filter.prior import Prior
from margin_jax.calibrators.panel_filter.state import PanelFilterState
from margin_jax.calibrators.panel_filter.tallies import Ratio, Tallies

TINY = 1e-12


class Shared(NamedTuple):
    """For one model's shared weights."""

    score: Float[Array, "age feature"]
    information: Float[Array, "age feature feature"]
    log_likelihood: Float[Array, " age"]


class Evidence(NamedTuple):
    """For the whole state."""

    shared: Shared  # with a model axis after the age
    score: Float[Array, "3 agent"]
    information: Float[Array, "3 agent"]
    seen: Float[Array, "3 agent"]  # how much of an outcome each of the agents' weights got
    tallies: Tallies
    alone_loss: Float[Array, " 2"]
    answer_loss: Float[Array, " 3"]


@jax.jit
def evidence(
    state: PanelFilterState,
    panel: Panel,
    forecast: Forecast,
    outcome: Float[Array, " agent"],
    known: Bool[Array, " agent"],
    prior: Prior,
) -> Evidence:
    present, direct = panel.present.astype(outcome.dtype), known.astype(outcome.dtype)
    label, weight, voting = direct * outcome, direct, forecast.voting
    zero = jnp.zeros_like(outcome)
    heard = present * known.any()
    tallies = Tallies.fresh(len(outcome), outcome.dtype)
    tallies = tallies._replace(stated=Ratio(heard * forecast.stated, heard))
    if voting is not None:
        member = voting.groups.member.astype(outcome.dtype)
        voters = member.sum()
        count, right = voting.groups.total(jnp.stack([direct, label]))
        checked, verdict = member * (count > 0), right / jnp.maximum(count, 1)
        part = member / voting.size
        single, pull_score, pull_information, posterior = _choice(
            state, voting, part, checked, verdict
        )
        personal = state.tallies.personal
        implied = jnp.where(count > 0, 1, state.tallies.exclusive * jnp.any(checked > 0))
        weight = jnp.where(known, 1, member * implied * (1 - personal))
        label = jnp.where(known, label, jnp.where(count > 0, verdict, posterior))
        company = (voting.size - 1) / jnp.maximum(voters - 1, 1)
        wrong, backed = (
            member * weight * (1 - label) * (voters > 1),
            member * direct * label * (voters > 1),
        )
        pairs = (member * direct * (count > 1)).sum()
        rights, answers = (part * checked * verdict).sum(), (part * checked).sum()
        chances = jnp.maximum(jnp.round(answers) - 1, 0)
        tallies = tallies._replace(
            company=Ratio(wrong * company, wrong),
            split=Ratio(
                (member * direct * (label - verdict) ** 2).sum() / jnp.maximum(pairs, 1),
                jnp.minimum(pairs, 1),
            ),
            overlap=Ratio(
                jnp.maximum(rights - 1, 0) / jnp.maximum(chances, 1),
                jnp.minimum(rights, 1) * jnp.minimum(chances, 1),
            ),
            backing=Ratio(
                (backed * company).sum() / jnp.maximum(backed.sum(), 1),
                jnp.minimum(backed.sum(), 1),
            ),
        )

    rho = state.tallies.correlation
    alone, score, information, together = _binary(
        state, forecast.alone, present, weight, label, rho[ALONE]
    )
    alone_loss = _loss(forecast.experts, weight, label)
    if voting is None:
        many = single = jax.tree.map(jnp.zeros_like, alone)
        pull_score = pull_information = voted = zero
        apart, answer_loss = jax.tree.map(jnp.zeros_like, together), jnp.zeros(3, outcome.dtype)
    else:
        many, _, _, apart = _binary(state, voting.many, part, part * weight, label, rho[MANY])
        voted = member * weight
        answer_loss = _loss(voting.experts, voted, label)

    slope = forecast.unusual
    spread = prior.agent_spread[:, None]
    return Evidence(
        jax.tree.map(lambda *x: jnp.stack(x, 1), alone, many, single),
        spread * jnp.stack([score, slope * score, pull_score]),
        spread**2 * jnp.stack([information, slope**2 * information, pull_information]),
        jnp.stack([weight, weight, voted]),
        tallies._replace(together=jax.tree.map(lambda *x: jnp.stack(x), together, apart)),
        alone_loss,
        answer_loss,
    )


def _log_likelihood(chance: Array, label: Array) -> Array:
    return label[None] * jnp.log(chance) + (1 - label[None]) * jnp.log1p(-chance)


def _loss(experts: Array, weight: Array, label: Array) -> Array:
    return -(weight[None] * _log_likelihood(experts, label)).sum(1) / jnp.maximum(weight.sum(), 1)


def _gram(weight: Array, features: Array) -> Array:
    return jnp.einsum("hsn,htn->hst", weight[:, None] * features, features, precision="highest")


def _binary(
    state: PanelFilterState, fit: Fit, present: Array, weight: Array, label: Array, rho: Array
) -> tuple[Shared, Array, Array, Ratio]:
    noise = fit.chance * (1 - fit.chance)
    typical = (present[None] * noise).sum(1, keepdims=True) / jnp.maximum(present.sum(), 1) + TINY
    residual, noise = weight[None] * (label[None] - fit.chance), weight[None] * noise
    total = noise.sum(1, keepdims=True) + TINY
    design = 1 - rho + rho * total / typical
    common = residual.sum(1, keepdims=True) / total
    score = (residual - noise * common) / (1 - rho) + noise * common / design
    centre = (noise[:, None] * fit.features[None]).sum(-1, keepdims=True) / total[:, None]
    whitened = (fit.features[None] - centre) * jax.lax.rsqrt(1 - rho) + centre * jax.lax.rsqrt(
        design
    )[:, None]
    count = weight.sum()
    shared = Shared(
        (score[:, None] * fit.features[None]).sum(-1),
        _gram(noise, whitened),
        (weight[None] * _log_likelihood(fit.chance, label)).sum(1)
        / (1 + rho * jnp.maximum(count - 1, 0)),
    )
    information = noise * ((1 - noise / total) / (1 - rho) + noise / total / design)
    age = state.bank.weight[:, None]
    error = label - fit.probability
    square = (weight * error**2).sum()
    several = count > 1.5
    together = Ratio(
        several * ((weight * error).sum() ** 2 - square) / jnp.maximum(count * (count - 1), 1),
        several * square / jnp.maximum(count, 1),
    )
    return shared, (age * score).sum(0), (age * information).sum(0), together


def _choice(
    state: PanelFilterState, voting: Voting, part: Array, checked: Array, verdict: Array
) -> tuple[Shared, Array, Array, Array]:
    fit, age = voting.single, state.bank.weight[:, None]
    found = (part * checked * verdict).sum()
    target, left = checked * verdict / jnp.maximum(found, 1), jnp.maximum(1 - found, 0)
    unchecked = (1 - checked)[None] * fit.chance
    rest = voting.nobody[:, None] + (part[None] * unchecked).sum(1, keepdims=True)
    posterior = target[None] + left * unchecked / rest
    residual = posterior - fit.chance

    def mean(mass: Array) -> Array:
        return ((part[None] * mass)[:, None] * fit.features[None]).sum(-1)

    centre = mean(fit.chance)
    gap = mean(unchecked) / rest - centre
    information = _gram((part * checked)[None] * fit.chance, fit.features[None] - centre[..., None])
    information += rest[..., None] * gap[:, :, None] * gap[:, None, :]
    log_likelihood = ((part * target)[None] * jnp.log(fit.chance)).sum(1) + left * jnp.log(
        rest[:, 0]
    )
    member = voting.groups.member[None]
    own = jnp.where(
        checked[None] > 0,
        fit.chance * (1 - fit.chance),
        fit.chance**2 * jnp.maximum(1 / rest - 1, 0),
    )
    return (
        Shared(mean(residual), information, log_likelihood),
        (age * member * residual).sum(0),
        (age * member * own).sum(0),
        (age * posterior).sum(0),
    )
