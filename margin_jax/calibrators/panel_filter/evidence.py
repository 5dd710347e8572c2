"""What a set of outcomes says about the state.

A hard task is hard for everyone, so its outcomes are not independent. With d = p (1 - p), the two
logistic models take the errors' covariance to be (1 - ρ) diag(d) + ρ d dᵀ / mean(d), as in Liang
and Zeger's estimating equations: n outcomes tell as much about the panel's level as
n / (1 + (n - 1) ρ) independent ones, and more than n about the differences between agents.
The softmax has diag(p) - p pᵀ. Both are diagonal plus rank one, so one pass serves all three.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from margin_jax.calibrators.panel_filter.features import pull_scale
from margin_jax.calibrators.panel_filter.forecast import Forecast
from margin_jax.calibrators.panel_filter.nature import Nature, Tally
from margin_jax.calibrators.panel_filter.prior import ALONE, SINGLE, Prior
from margin_jax.calibrators.panel_filter.state import PanelFilterState
from margin_jax.calibrators.panel_filter.verdicts import Verdicts, verdicts

TINY = 1e-12


class Evidence(NamedTuple):
    """A later part of the outcomes is worth the evidence of all less that of the earlier ones."""

    score: Float[Array, "age model feature"]
    information: Float[Array, "age model feature feature"]
    log_likelihood: Float[Array, " age"]
    own_score: Float[Array, "3 agent"]
    own_information: Float[Array, "3 agent"]
    seen: Float[Array, " agent"]  # how much of an outcome each agent got
    tally: Tally
    loss: Float[Array, "2 3"]  # of each gate's experts


class _Errors(NamedTuple):
    """Each model's errors, summed with their covariance taken out."""

    score: Float[Array, "age model feature"]
    information: Float[Array, "age model feature feature"]
    log_likelihood: Float[Array, "age model"]
    own_score: Float[Array, "age model agent"]  # with respect to each response's logit
    own_information: Float[Array, "age model agent"]
    tally: Float[Array, "age 2 model"]  # for the correlation


def evidence(
    state: PanelFilterState,
    forecast: Forecast,
    outcome: Float[Array, " agent"],
    known: Bool[Array, " agent"],
    prior: Prior,
) -> Evidence:
    """The evidence of the ``known`` outcomes, in the units of the state."""
    nature, average = Nature.of(state.tally), state.bank.average
    target = verdicts(forecast, nature, outcome, known)
    errors = _errors(forecast, target, nature)
    models, label, seen = len(target.label), target.label[ALONE], target.weight[ALONE]

    score, information = average(errors.own_score), average(errors.own_information)
    slope, say, judged = forecast.responses.unusual, prior.temper[:1], seen[None]
    pull_score = pull_information = jnp.zeros_like(seen)
    if forecast.groups is not None:
        # A response carries a part of its answer, but each agent's pull moves the whole of it.
        reach = pull_scale(forecast.responses)
        whole = reach / jnp.maximum(forecast.part[SINGLE], TINY)
        pull_score, pull_information = whole * score[SINGLE], reach * whole * information[SINGLE]
        say = prior.temper * forecast.mix[1].at[ALONE].set(1)
        judged = jnp.stack([seen, forecast.groups.member * seen])

    scale, own = prior.spread[None, :models], prior.agent_spread[:, None]
    fit = _log_likelihood(forecast.experts, label[None, None])
    loss = -(judged[:, None] * fit).sum(-1) / jnp.maximum(seen.sum(), 1)
    return Evidence(
        _pad(scale * errors.score, 1, 3),
        _pad(scale[..., None] * errors.information * scale[..., None, :], 1, 3),
        (say[None] * errors.log_likelihood).sum(1),
        own * jnp.stack([score[ALONE], slope * score[ALONE], pull_score]),
        own**2 * jnp.stack([information[ALONE], slope**2 * information[ALONE], pull_information]),
        seen,
        jnp.concatenate([_pad(average(errors.tally)[:, :2], 1, 2), target.tally], 1),
        _pad(loss, 0, 2),
    )


def _errors(forecast: Forecast, target: Verdicts, nature: Nature) -> _Errors:
    chance, features, part = forecast.chance, forecast.features, forecast.part[None]
    label, weight = target.label[None], target.weight[None]
    softmax = (np.arange(len(features)) == SINGLE)[None]
    variance = chance * jnp.where(softmax[..., None], target.extent, 1 - chance)
    noise, residual = weight * variance, weight * (label - chance)
    fit = weight * _log_likelihood(chance, label)
    rows = jnp.broadcast_arrays(fit, residual * (label - chance), part * variance, part, weight)
    fit, square, typical, size, count = jnp.stack(rows).sum(-1)

    # One product gives Σ d f fᵀ and Σ r f and, since f starts with 1, Σ d f, Σ d and Σ r.
    left = jnp.concatenate([noise[:, :, None] * features[None], residual[:, :, None]], 2)
    moments = jnp.einsum("hmsn,mtn->mhst", left, features, precision="highest").swapaxes(0, 1)
    gram, plain, centre = moments[:, :, :-1], moments[:, :, -1], moments[:, :, 0]
    error, total = plain[..., 0], centre[..., 0]

    rho = jnp.append(nature.correlation, 0)[None, : len(features)]
    common = rho * size / ((1 - rho) * typical + rho * size * total + TINY)  # Sherman-Morrison
    luck, gain = (common * error)[..., None], 1 / (1 - rho[..., None])
    common = jnp.where(softmax, 1 / (target.extent + TINY), common)[..., None]
    others = jnp.maximum(count - 1, 0)
    tally = jnp.stack([(error**2 - square) / jnp.maximum(others, 0.5), square], 1)
    return _Errors(
        gain * (plain - luck * centre),
        gain[..., None] * (gram - (common * centre)[..., None] * centre[..., None, :]),
        fit / (1 + rho * others),
        gain * (residual - luck * noise),
        gain * noise * (1 - jnp.where(softmax[..., None], chance, common * noise)),
        tally * ((others > 0.5) / (others + 1))[:, None],
    )


def _log_likelihood(chance: Array, label: Array) -> Array:
    return label * jnp.log(chance) + (1 - label) * jnp.log(1 - chance)


def _pad(array: Array, axis: int, size: int) -> Array:
    """Zeros for the models that a log without answers leaves alone."""
    widths = [(0, size - n if a == axis else 0, 0) for a, n in enumerate(array.shape)]
    return jax.lax.pad(array, jnp.zeros((), array.dtype), widths)
