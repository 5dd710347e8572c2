"""How well each probability is known."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfinv

from margin_jax.calibrators.base import Scalar
from margin_jax.calibrators.panel_filter.features import logit, pull_scale
from margin_jax.calibrators.panel_filter.forecast import Forecast
from margin_jax.calibrators.panel_filter.prior import ALONE, MANY, SINGLE, SKILL, SLOPE, VOTE, Prior
from margin_jax.calibrators.panel_filter.state import PanelFilterState


def interval(
    state: PanelFilterState, forecast: Forecast, centre: Array, prior: Prior, level: Scalar
) -> tuple[Array, Array]:
    """A normal interval on the logit of ``centre``, by the delta method.

    Its variance is that of the shared weights over all hypotheses, that of the agents' own
    weights, and the disagreement between the models of the mixture.
    """
    groups, mix, p = forecast.groups, forecast.mix, forecast.probability
    own = prior.agent_spread[:, None] ** 2 * state.agents.variance
    alone = own[SKILL] + own[SLOPE] * forecast.responses.unusual**2
    gradient = forecast.features
    if groups is not None:
        part, single = forecast.part[SINGLE], forecast.experts[1, SINGLE]
        pull = own[VOTE] * pull_scale(forecast.responses) ** 2
        pooled, pull = groups.total(jnp.stack([alone, pull]))
        pooled *= part**2
        # Under the softmax, an answer's logit is its utility less a mean of its rivals'.
        rows = jnp.concatenate([gradient[SINGLE], (single * (pooled + pull))[None]])
        means = (rows * (part * single)[None]).sum(1, keepdims=True)
        rest = jnp.maximum(1 - single, 1e-3)
        gradient = jnp.stack([*gradient[:SINGLE], (gradient[SINGLE] - means[:-1]) / rest[None]])
        choice = pooled + pull + jnp.maximum(means[-1] - single * rows[-1], 0) / rest**2

    models = len(gradient)
    gradient *= prior.spread[:models, :, None]
    covariance = state.bank.overall()[1][0, :models]
    shared = (jnp.matmul(covariance, gradient, precision="highest") * gradient).sum(1)
    gap = (logit(forecast.experts) - logit(p)[None, None]) ** 2
    gap = (mix[..., None] * gap).sum(1)
    variance = shared[ALONE] + alone + gap[0]
    if groups is not None:
        voted = mix[1, 0] * (shared[ALONE] + alone) + gap[1]
        voted += mix[1, MANY] * (shared[MANY] + pooled) + mix[1, SINGLE] * (shared[SINGLE] + choice)
        variance = jnp.where(groups.member, voted, variance)
    reach = erfinv(jnp.asarray(level, p.dtype)) * jnp.sqrt(2 * jnp.maximum(variance, 1e-6))
    low, high = jax.nn.sigmoid(logit(centre)[None] + jnp.stack([-reach, reach]))
    return jnp.minimum(low, centre), jnp.maximum(high, centre)
