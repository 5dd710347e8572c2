"""What the filter has learned."""

from __future__ import annotations

from typing import NamedTuple

from jax import Array
from jaxtyping import Float

from margin_jax.calibrators.margin import MarginState
from margin_jax.calibrators.panel_filter.agents import Agents
from margin_jax.calibrators.panel_filter.bank import Bank
from margin_jax.calibrators.panel_filter.nature import Tally


class PanelFilterState(NamedTuple):
    """One structure serves logs with and without answers.

    Agent axes come last, and the entries of an absent agent are neither read nor changed.
    """

    bank: Bank
    agents: Agents
    margin: MarginState
    tally: Tally
    # Row 0 weighs `ALONE` and MARGIN (its last entry is 0); row 1 their blend, `MANY` and `SINGLE`.
    gates: Float[Array, "2 3"]
    curve: Float[Array, " knot"]
