"""The last step: a learned shift of the logit, linear in the probability between six knots.

It removes what miscalibration the mixture has left, as when no model's shape fits the tasks.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from margin_jax.calibrators.panel_filter.features import logit

KNOTS = 6
WIDEST = 3.0  # the largest shift
# The logit rises by at least 0.8 between knots, so a smaller fall keeps answers in their order.
STEEPEST_FALL = 0.7


def corrected(curve: Float[Array, " knot"], p: Array) -> Array:
    """Each probability after its shift."""
    hats = _hats(p)
    return jax.nn.sigmoid(sum((curve[k] * hats[k] for k in range(KNOTS)), logit(p)))


def learn(curve: Float[Array, " knot"], p: Array, outcome: Array, rate: Array) -> Array:
    """One gradient step on the log loss, with a rate for each response."""
    moved = curve + (_hats(p) * (rate * (outcome - corrected(curve, p)))[None]).sum(1)
    knot = jnp.arange(KNOTS, dtype=curve.dtype)
    apart = knot[:, None] - knot[None]
    floors = jnp.where(apart >= 0, moved[None] - STEEPEST_FALL * apart, -WIDEST)
    return jnp.clip(floors.max(1), -WIDEST, WIDEST)


def _hats(p: Array) -> Float[Array, "knot agent"]:
    knot = jnp.arange(KNOTS, dtype=p.dtype)
    return jnp.maximum(1 - jnp.abs(p[None] * (KNOTS - 1) - knot[:, None]), 0)
