"""The constants of the filter."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np


class Prior(NamedTuple):
    mean: Any = np.array(
        [
            [0.9, 0.3, 0.3, 0.3, 0.0, 0.0, 1.0, 0.0],
            [0.0, 1.0, 0.3, 1.0, 0.0, 0.0, 0.0, 0.5],
            [0.0, 1.0, 0.0, 0.3, 0.2, -0.2, 0.0, 0.0],
        ]
    )
    spread: Any = np.array(
        [
            [1.0, 0.2, 0.25, 0.3, 0.3, 0.4, 0.3, 1.0],
            [0.6, 0.3, 0.4, 0.5, 0.4, 0.3, 0.4, 0.5],
            [0.6, 0.2, 0.3, 0.4, 0.3, 0.3, 0.5, 0.4],
        ]
    )
    renewal: Any = np.array([0.7, 0.4, 0.4])
    drift: Any = np.array([2e-4, 2e-4, 2e-4])
    ageing: Any = np.array([0.2, 0.05, 0.0125])
    temper: Any = np.array([1.0, 0.3, 0.5])
    agent_spread: Any = np.array([0.7, 0.3, 0.3])
    agent_drift: Any = np.array([1e-3, 1e-3, 1e-3])
    agent_renewal: Any = np.array([0.1, 0.05, 0.1])
    trend_rate: Any = 0.08
    surprise: Any = 6.0
    sharpness: Any = np.array([1.0, 2.5])
    crowding: Any = 0.5
    habit_rate: Any = 0.02
    gate_rate: Any = np.array([0.5, 0.5])
    gate_leak: Any = np.array([0.003, 0.003])
    gate_start: Any = np.array([0.3, 0.2, 0.1])
