"""The filter's constants. docs/panel-filter.md says which data they were chosen on.

States are in units of the means and spreads, so changing those needs a new saved format.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

# The three models: confidences alone; answers, of which many may be right; at most one right.
ALONE, MANY, SINGLE = range(3)
# Each agent's own weights: its skill, its slope on its own confidence, and the pull of its vote.
SKILL, SLOPE, VOTE = range(3)


class Prior(NamedTuple):
    """Columns follow the order of the features in `features`."""

    # The shared weights, by model and feature.
    mean: Any = np.array(
        [
            [0.75, 0.35, 0.2, 1.2, 0.3, 0.0, -0.15, 0.35],
            [-0.3, 0.9, 0.3, 0.0, 0.2, 0.3, 0.3, -0.1],
            [0.6, 1.1, 0.6, -0.3, 0.9, 0.6, 0.4, -0.1],
        ]
    )
    spread: Any = np.array(
        [
            [0.9, 0.15, 0.2, 0.7, 0.45, 2.0, 0.3, 0.35],
            [3.0, 0.8, 2.4, 1.2, 2.0, 1.6, 2.0, 1.2],
            [0.5, 0.35, 0.4, 0.4, 1.8, 0.3, 0.4, 0.6],
        ]
    )
    renewal: Any = np.array(  # the share of the variance that a change redraws
        [
            [0.85, 0.2, 0.3, 0.6, 0.2, 0.3, 0.2, 0.5],
            [0.4, 0.4, 0.4, 0.4, 0.4, 0.4, 0.4, 0.4],
            [0.5, 0.1, 0.1, 0.6, 0.3, 0.2, 0.2, 0.2],
        ]
    )
    level_drift: Any = np.array([3e-3, 3e-3, 3e-3])  # the same for one task, for the intercept
    drift: Any = np.array([5e-4, 5e-4, 5e-4])  # and for the other weights
    ageing: Any = np.array([0.06, 0.025])  # the chance of moving on to the next hypothesis
    temper: Any = np.array([0.85, 0.4, 0.4])  # each model's say in whether there was a change

    # Each agent's weights.
    agent_spread: Any = np.array([0.6, 0.2, 0.9])
    agent_renewal: Any = np.array([0.03, 0.03, 0.01])
    agent_drift: Any = np.array([1e-4, 2e-4, 1e-4])
    trend_rate: Any = 0.1
    surprise: Any = 4.0  # how many times its chance value a squared trend must be to count
    widest: Any = 6.0  # the most that it raises a variance to

    sharpness: Any = np.array([3.0, 0.8])  # of the two vote shares

    # The two mixtures.
    gate_start: Any = np.array([0.2, 0.04, 0.1])  # MARGIN in the first; the first and `MANY` next
    gate_rate: Any = np.array([0.65, 0.35])
    gate_leak: Any = np.array([0.003, 0.001])

    curve_rate: Any = 0.3  # for a large panel's task; a few agents' outcomes move it less
