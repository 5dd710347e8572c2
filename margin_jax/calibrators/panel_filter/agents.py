"""Each agent's own weights, filtered one by one so that the cost is linear in the agents."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from margin_jax.calibrators.base import Scalar
from margin_jax.calibrators.panel_filter.prior import Prior

HABIT = 1_000  # an agent's usual confidence is a mean over about this many tasks


class Agents(NamedTuple):
    """Weights are in prior standard deviations, so they start at N(0, 1)."""

    mean: Float[Array, "3 agent"]
    variance: Float[Array, "3 agent"]
    trend: Float[Array, "3 agent"]  # the discounted sum of the scores
    recent: Float[Array, "3 agent"]  # and that of their information
    habit: Float[Array, "2 agent"]  # the discounted sum and count of its confidences' logits

    @classmethod
    def fresh(cls, agents: int, dtype: DTypeLike) -> Agents:
        """The prior."""
        zero = jnp.zeros((3, agents), dtype)
        return cls(zero, zero + 1, zero, zero, zero[:2])

    def unusual(self, stated: Array) -> Array:
        """How far these logits lie above each agent's usual one; 0 for a newcomer."""
        return stated - (self.habit[0] + stated) / (self.habit[1] + 1)

    def hear(self, stated: Array, heard: Array) -> Agents:
        """Add these logits to the habits of those who were ``heard``."""
        new = jnp.stack([stated, jnp.ones_like(stated)]) - self.habit / HABIT
        return self._replace(habit=self.habit + heard[None] * new)

    def observe(self, score: Array, information: Array, seen: Array, prior: Prior) -> Agents:
        """One Newton step, after widening the weights whose errors have lately had one sign.

        A trend has variance ``recent / 2`` by chance, and mean ``δ · recent`` if the weight is δ
        off. So its excess square estimates δ², and the variance is raised to that.
        """
        seen = seen[None]
        keep = 1 - prior.trend_rate * seen
        trend, recent = keep * self.trend + score, keep * self.recent + information
        scale = recent + 1
        missed = seen * jnp.minimum(
            (trend**2 - prior.surprise * scale / 2) / scale**2, prior.widest
        )
        variance = jnp.maximum(self.variance, missed)
        variance /= 1 + variance * information
        step = variance * score
        return Agents(self.mean + step, variance, trend - step * recent, recent, self.habit)

    def advance(self, seen: Array, changed: Array, prior: Prior, drift: Scalar) -> Agents:
        """Widen those who were seen: a little, and more as far as the panel has just changed."""
        share = (drift * prior.agent_drift + changed * prior.agent_renewal)[:, None] * seen[None]
        variance = self.variance + share * (1 - self.variance)
        return self._replace(mean=self.mean * jnp.sqrt(1 - share), variance=variance)
