"""Each agent's own weights, filtered apart from the others' so that cost is linear in agents."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from margin_jax.calibrators.base import Scalar
from margin_jax.calibrators.panel_filter.prior import Prior

# The rows: the agent's skill, its slope on its own confidence, and the pull of its vote.
SKILL, SLOPE, VOTE = range(3)


class Agents(NamedTuple):
    """Weights are in prior standard deviations, so they start at N(0, 1)."""

    mean: Float[Array, "3 agent"]
    variance: Float[Array, "3 agent"]
    trend: Float[Array, "3 agent"]  # the discounted sum of scores
    recent: Float[Array, "3 agent"]  # and that of their information

    @classmethod
    def fresh(cls, agents: int, dtype: DTypeLike) -> Agents:
        """The prior."""
        zero = jnp.zeros((3, agents), dtype)
        return cls(zero, zero + 1, zero, zero)

    def observe(self, score: Array, information: Array, seen: Array, prior: Prior) -> Agents:
        """One Newton step, after widening any weight whose errors have lately had one sign."""
        keep = 1 - prior.trend_rate * seen
        trend, recent = keep * self.trend + score, keep * self.recent + information
        # The trend has variance recent / 2 by chance, and mean δ · recent if a weight is δ off.
        chance = recent + 1
        missed = (trend**2 - prior.surprise * chance / 2) / chance**2
        variance = jnp.maximum(self.variance, jnp.minimum(missed, 1))
        variance = variance / (1 + variance * information)
        step = variance * score
        return Agents(self.mean + step, variance, trend - step * recent, recent)

    def advance(self, seen: Array, changed: Array, prior: Prior, drift: Scalar) -> Agents:
        """Widen those who were seen a little, and everyone as far as the panel has just changed."""
        share = drift * prior.agent_drift[:, None] * seen + changed * prior.agent_renewal[:, None]
        share = jnp.minimum(share, 0.99)
        variance = self.variance + share * (1 - self.variance)
        return self._replace(mean=self.mean * jnp.sqrt(1 - share), variance=variance)
