"""Sums over the agents who gave the same answer."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from margin_jax.calibrators.base import Panel


class Groups(NamedTuple):
    """One task's agents, grouped by answer. An agent with no answer is alone and no member."""

    member: Bool[Array, " agent"]
    leader: Int[Array, " agent"]  # the first agent with the same answer

    @classmethod
    def of(cls, panel: Panel) -> Groups:
        """Group a panel. In a log without answers nobody is a member."""
        position = jnp.arange(len(panel.present), dtype=jnp.int32)
        if panel.answer is None:
            return cls(jnp.zeros_like(panel.present), position)
        first = jnp.where(panel.agreement, position[:, None], position[None, :]).min(0)
        return cls(panel.answered, first)

    def total(self, values: Float[Array, "*row agent"]) -> Float[Array, "*row agent"]:
        """For each agent, the sum over its group: the very same number for all of them."""
        sums = jnp.zeros_like(values).at[..., self.leader].add(values, mode="promise_in_bounds")
        return sums.at[..., self.leader].get(mode="promise_in_bounds")
