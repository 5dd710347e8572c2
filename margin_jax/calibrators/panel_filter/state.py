"""What the filter has learned."""

from __future__ import annotations

from typing import NamedTuple

from jax import Array
from jaxtyping import Float

from margin_jax.calibrators.margin import MarginState
from margin_jax.calibrators.panel_filter.agents import Agents
from margin_jax.calibrators.panel_filter.bank import Bank
from margin_jax.calibrators.panel_filter.tallies import Tallies


class PanelFilterState(NamedTuple):
    """The same structure with and without answers. Every agent axis is last."""

    bank: Bank
    agents: Agents
    tallies: Tallies
    margin: MarginState
    alone_gate: Float[Array, " 2"]  # the weights of the `ALONE` model and MARGIN
    answer_gate: Float[Array, " 3"]  # of those two together, `MANY` and `SINGLE`
