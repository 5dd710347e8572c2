"""Running ratios that describe the panel."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from margin_jax.calibrators.panel_filter.prior import Prior

PANEL_RATE = 0.005


class Ratio(NamedTuple):
    """A discounted sum over a discounted count."""

    total: Array
    count: Array  # type: ignore[assignment]

    def mean(self, guess: Array | float, strength: float) -> Array:
        """The ratio, shrunk towards a guess that is worth ``strength`` counts."""
        return (self.total + strength * guess) / (self.count + strength)

    def add(self, new: Ratio, rate: Array | float) -> Ratio:
        """Forget only as far as something new is counted."""
        keep = 1 - rate * jnp.clip(new.count, 0, 1)
        return Ratio(keep * self.total + new.total, jnp.maximum(keep * self.count + new.count, 0))


class Tallies(NamedTuple):
    """The panel's habits, as sums over one task or over the recent past."""

    stated: Ratio  # by agent: the logit of its confidence
    company: Ratio  # by agent: when it is wrong, the share of the others who say the same
    together: Ratio  # for `ALONE` and `MANY`: the correlation of errors within a task
    split: Ratio  # how far verdicts differ between agents with the same answer
    overlap: Ratio  # when one answer is right, how often another is too
    backing: Ratio  # the share of the others who gave a right agent's answer

    @classmethod
    def fresh(cls, agents: int, dtype: DTypeLike) -> Tallies:
        """Nothing counted."""
        zeros = [jnp.zeros(shape, dtype) for shape in (agents, agents, 2, (), (), ())]
        return cls(*(Ratio(zero, zero) for zero in zeros))

    def add(self, new: Tallies, prior: Prior) -> Tallies:
        """Take in one task."""
        rates = (prior.habit_rate, prior.habit_rate, *[PANEL_RATE] * 4)
        return Tallies(*map(Ratio.add, self, new, rates))

    @property
    def correlation(self) -> Float[Array, " 2"]:
        """ρ, for `ALONE` and `MANY`."""
        guess = jnp.array([0.3, 0.1], self.together.total.dtype)
        return jnp.clip(self.together.mean(guess, 2), 0, 0.9)

    @property
    def personal(self) -> Float[Array, ""]:
        """From 0, if a verdict has always been about the answer, to 1 if it is about the agent."""
        return jnp.clip(8 * self.split.mean(0, 1) - 0.01, 0, 1)

    @property
    def exclusive(self) -> Float[Array, ""]:
        """From 0 to 1, how safe it is to assume that only one answer is right.

        Until two answers to one task have been checked, the sign is that right agents agree.
        """
        lonely = jnp.clip(2 - 8 * self.backing.mean(0.3, 1), 0, 1)
        return jnp.clip(1 - 6 * self.overlap.mean(0.5 * lonely, 0.5), 0, 1)
