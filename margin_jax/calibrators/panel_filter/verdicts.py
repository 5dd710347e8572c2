"""What the revealed outcomes imply about the rest of the panel.

A verdict on an agent is one on its answer. If only one answer can be right, it also bears on the
others: a right answer makes them wrong, and a wrong one leaves them its share of the probability.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from margin_jax.calibrators.panel_filter.forecast import Forecast
from margin_jax.calibrators.panel_filter.nature import Nature
from margin_jax.calibrators.panel_filter.prior import SINGLE


class Verdicts(NamedTuple):
    """Each model's targets."""

    label: Float[Array, "model agent"]  # the outcome, or its expectation
    weight: Float[Array, "model agent"]
    extent: Float[Array, ""]  # the share of `SINGLE`'s probability that has been checked
    tally: Float[Array, "2 3"]  # the last three ratios of a `Tally`


def verdicts(
    forecast: Forecast,
    nature: Nature,
    outcome: Float[Array, " agent"],
    known: Bool[Array, " agent"],
) -> Verdicts:
    """Spread the ``known`` outcomes. Without answers they say nothing of anyone else."""
    direct, groups = known.astype(outcome.dtype), forecast.groups
    label = direct * outcome
    if groups is None:
        nothing = jnp.zeros((2, 3), outcome.dtype)
        return Verdicts(label[None], direct[None], nothing[0, 0], nothing)

    member, part, single = groups.member, forecast.part[SINGLE], forecast.experts[1, SINGLE]
    count, right, size = groups.total(jnp.stack([direct, label, jnp.ones_like(label)]))
    checked, verdict = member & (count > 0), right / jnp.maximum(count, 1)
    paired = member * direct * (count > 1)
    rows = [
        part * checked,
        part * verdict,
        part * checked * single,
        part * single,
        paired,
        paired * (label - verdict) ** 2,
        member * label,
        member * label * (size - 1),
    ]
    answers, rights, mass, whole, pairs, split, backed, backers = jnp.stack(rows).sum(1)

    left = jnp.maximum(1 - rights, 0) / jnp.maximum(1 - mass, 1e-4)
    posterior = jnp.where(checked, verdict, jnp.minimum(single * left, 1))
    implied = jnp.where(checked, 1, nature.exclusive * (answers > 0))
    weight = jnp.where(known, 1, member * implied * (1 - nature.personal))
    label = jnp.where(known, label, posterior)

    rivals = jnp.maximum(jnp.round(answers) - 1, 0)
    sums = jnp.stack([split, jnp.maximum(rights - 1, 0), backers])
    counts = [pairs, jnp.minimum(rights, 1) * rivals, backed * (forecast.responses.voters - 1)]
    tally = jnp.stack([sums, jnp.stack(counts)])
    return Verdicts(
        jnp.stack([label, label, posterior / jnp.maximum(rights, 1)]),
        jnp.stack([weight, part * weight, part * (answers > 0)]),
        mass / jnp.maximum(whole, 1e-9),
        tally / jnp.maximum(tally[1:], 1),  # a task counts once at most
    )
