"""Updates that are wrong on purpose, for the negative controls."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from margin_jax.calibrators import Feedback, Margin
from margin_jax.calibrators.margin import MarginState


class Leaky(Margin):
    """Discounts once too often, so its weights sum to less than 1."""

    def update(self, state: MarginState, memo: Array, feedback: Feedback) -> MarginState:
        new = super().update(state, memo, feedback)
        leak = jnp.where(new.count > state.count, self.alpha, 0)
        return new._replace(accuracy=(1 - leak) * new.accuracy)


class RunningMean(Margin):
    """Weights the start and all outcomes alike, so its variance vanishes."""

    def update(self, state: MarginState, memo: Array, feedback: Feedback) -> MarginState:
        rate = 1 / (state.count.astype(memo.dtype) + 2)
        return Margin.update(self.replace(alpha=rate), state, memo, feedback)


class Skipping(Margin):
    """Counts every outcome but learns from every other one."""

    def update(self, state: MarginState, memo: Array, feedback: Feedback) -> MarginState:
        rate = jnp.where(state.count % 2 == 0, self.alpha, 0)
        return Margin.update(self.replace(alpha=rate), state, memo, feedback)


class Inverted(Margin):
    """Takes a success for a failure."""

    def update(self, state: MarginState, memo: Array, feedback: Feedback) -> MarginState:
        return super().update(state, memo, feedback._replace(outcome=1 - feedback.outcome))
