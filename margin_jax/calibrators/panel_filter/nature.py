"""What kind of tasks these are, from five running ratios."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

# Discounted sums over discounted counts, for:
#   0, 1  the correlation of errors within a task, under `ALONE` and `MANY`
#   2     the variance of the verdicts on one answer
#   3     how often a second answer is right when one is
#   4     the share of the others who gave a right agent's answer
Tally = Float[Array, "2 5"]

GUESS = np.array([0.3, 0.1, 0.0, 0.0, 0.3])
WORTH = np.array([2.0, 2.0, 1.0, 0.5, 1.0])  # of each guess, in counts
RATE = 0.005


class Nature(NamedTuple):
    """All from 0 to 1."""

    correlation: Float[Array, " 2"]
    personal: Float[Array, ""]  # exactly 0 while a verdict on an agent is one on its answer
    exclusive: Float[Array, ""]  # how safe it is to assume that only one answer is right

    @classmethod
    def of(cls, tally: Tally) -> Nature:
        """Read a tally."""
        guess, worth = GUESS.astype(tally.dtype), WORTH.astype(tally.dtype)
        counts = jnp.maximum(tally[1], 0)
        ratios = (tally[0] + worth * guess) / (counts + worth)
        split, overlap, backing = ratios[2:]
        # Until rival answers have been checked, the sign of many right ones is that few agree.
        overlap += jnp.clip(1 - 4 * backing, 0, 0.5) / (1 + 2 * counts[3])
        return cls(
            jnp.clip(ratios[:2], 0, 0.9),
            jnp.clip(8 * split - 0.01, 0, 1),
            jnp.clip(1 - 6 * overlap, 0, 1),
        )


def add(tally: Tally, new: Tally) -> Tally:
    """Take in one task. A ratio forgets only as far as something new is counted in it."""
    return (1 - RATE * jnp.clip(new[1:], 0, 1)) * tally + new
