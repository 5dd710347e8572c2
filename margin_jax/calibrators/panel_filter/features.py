"""What the models see of a panel. The first feature of each is the intercept.

Everything is a sum over the agents who are present, so neither their order nor the absent matter.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from margin_jax.calibrators.base import Panel
from margin_jax.calibrators.groups import Groups
from margin_jax.calibrators.panel_filter.prior import Prior

CROWD = 30  # agents share their mistakes, so no panel counts as more than this many


class Responses(NamedTuple):
    """The features of each response, apart from its answer."""

    features: Float[Array, "6 agent"]
    unusual: Float[Array, " agent"]  # its confidence's logit, less the agent's usual one
    voters: Float[Array, ""]  # how many gave an answer; at least 1


class Answers(NamedTuple):
    """The features of each response's answer."""

    features: Float[Array, "8 agent"]
    size: Float[Array, " agent"]  # how many gave it


def logit(p: Array) -> Array:
    """ln(p / (1 - p))."""
    return jnp.log(p / (1 - p))


def stated_logit(panel: Panel) -> Array:
    """The logit of each confidence, pulled in so that 0 and 1 are strong but finite claims."""
    return logit(0.025 + 0.95 * panel.confidence)


def responses(panel: Panel, unusual: Array) -> Responses:
    """What `ALONE` sees."""
    stated = stated_logit(panel)
    present, answered = panel.present.astype(stated.dtype), panel.answered.astype(stated.dtype)
    unusual = present * unusual
    agents, voters, mood = jnp.stack([present, answered, unusual]).sum(1)
    features = [
        jnp.ones_like(stated),
        stated - 1.5,
        unusual,
        (mood - unusual) / (agents + 1),  # the others' doubt tells of a hard task
        4 * (panel.confidence - 0.8) - (stated - 1.3) / 2,  # curvature
        (1 - answered) * (voters > 0),
    ]
    return Responses(jnp.stack(features), unusual, jnp.maximum(voters, 1))


def bends(rough: Array) -> Float[Array, "2 agent"]:
    """Two more for `ALONE`, from a first estimate of its logit. They let it bend the sigmoid."""
    length = jnp.sqrt(1 + rough**2)
    return jnp.stack([rough / length - 0.5, length - 1.5])


def answers(groups: Groups, seen: Responses, alone: Array, skill: Array, prior: Prior) -> Answers:
    """What `MANY` and `SINGLE` see, given each response's probability under `ALONE`."""
    member, voters, quality = groups.member.astype(alone.dtype), seen.voters, logit(alone)
    votes = jnp.exp(jnp.clip(prior.sharpness[:, None] * jnp.stack([skill, quality]), -12, 12))
    rows = jnp.stack([*votes, jnp.ones_like(alone), alone / (1 - alone)])
    sums = groups.total(rows)
    size, odds = sums[2:]
    totals = (member[None] * jnp.stack([*votes, quality, 1 / size, votes[1] * sums[1]])).sum(1)
    cast = jnp.where(totals[:2] > 0, totals[:2], 1)
    share = member[None] * sums[:2] / cast[:, None]
    counts = jnp.stack(jnp.broadcast_arrays(size, voters, jnp.maximum(totals[3], 1)))
    backers, crowd, distinct = jnp.log(1 + (counts - 1) / (1 + (voters - 1) / CROWD))
    features = [
        jnp.ones_like(alone),
        jnp.log(odds / size),
        backers,
        totals[2] / voters * (1 - 1 / voters),  # the panel's mean logit
        distinct,
        (share[0] - 0.5) * crowd,  # its share of the skill
        (share[1] - 0.5) * crowd,  # and of the odds
        (totals[4] / cast[1] / cast[1] - 0.7) * crowd,  # how concentrated the vote is
    ]
    return Answers(jnp.stack(jnp.broadcast_arrays(*features)), size)


def pull_scale(seen: Responses) -> Array:
    """What an agent's pull is multiplied by, so that the sum of pulls keeps its variance."""
    return jax.lax.rsqrt(seen.voters)
