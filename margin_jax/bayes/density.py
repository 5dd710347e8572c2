"""The probability of a whole task's outcomes.

Agents fail together on hard tasks. Scored as if they did not, a model would gain merely by being
unsure of something that all agents share. So every model's accuracies are joined by the same
one-factor normal copula, which leaves each of them as it is::

    P(right | z) = Φ((Φ⁻¹(accuracy) + √ρ z) / √(1 − ρ)),    z ~ Normal(0, 1) for each task
"""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.special import log_softmax, logsumexp, ndtr, ndtri

from margin_jax.bayes.counts import Outcomes, outcomes
from margin_jax.metrics import LOG_LOSS_FLOOR
from margin_jax.stream import Stream

_EASE = np.linspace(-5, 5, 201)  # the values of z that are summed over
_CORRELATIONS = np.arange(20) / 20


def task_log_likelihood(rows: Outcomes, tasks: int, chances: np.ndarray) -> np.ndarray:
    """``[chain, draw, task]``, from each cell's chance of success in ``[chain, draw, ...]``."""
    flat = chances.reshape(chances.shape[0] * chances.shape[1], -1).T.astype(np.float32)

    def part(weight: np.ndarray, chance: np.ndarray) -> np.ndarray:
        table = sparse.csr_array((weight, (rows.task, rows.cell)), (tasks, len(flat)), np.float32)
        return table @ np.log(np.maximum(chance, LOG_LOSS_FLOOR))

    total = part(rows.correct, flat)
    total += part(1 - rows.correct, 1 - flat)
    return total.T.reshape(*chances.shape[:2], tasks)


def task_density(rows: Outcomes, tasks: int, accuracy: np.ndarray, rho: float) -> np.ndarray:
    """The log probability of each task's outcomes, given agent × band accuracies and ρ.

    >>> rows = outcomes(Stream.from_arrays([[1, 1], [1, 1]], [[1, 1], [1, 0]]), bands=1)
    >>> np.exp(task_density(rows, 2, np.full((2, 1), 0.5), rho=0.5)).round(3)
    array([0.333, 0.167])
    """
    threshold = ndtri(accuracy.ravel()) + np.sqrt(rho) * _EASE[:, None]
    given = task_log_likelihood(rows, tasks, ndtr(threshold / np.sqrt(1 - rho))[None])[0]
    return logsumexp(given + log_softmax(-(_EASE**2) / 2)[:, None], 0)


def task_correlation(stream: Stream, bands: int) -> float:
    """The likeliest ρ, in steps of 0.05, with each band at its observed rate."""
    rows, cells = outcomes(stream, bands), stream.n_agents * bands
    right, count = (np.bincount(rows.cell, weight, cells) for weight in (rows.correct, None))
    rate = (right + 0.5) / (count + 1)
    return max(_CORRELATIONS, key=lambda rho: task_density(rows, len(stream), rate, rho).sum())
