"""Whether draws can be trusted (Vehtari and others, arXiv:1903.08008)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpyro.diagnostics import effective_sample_size, gelman_rubin
from scipy.special import ndtri

MAX_RHAT = 1.01
MIN_ESS = 400
_BLOCK = 256  # variables at a time


class Diagnostics(NamedTuple):
    """The worst figures over all variables."""

    rhat: float
    ess: float
    divergences: int

    @property
    def problems(self) -> str:
        """What failed, or the empty string."""
        if np.isnan(self.rhat):
            return "some draws are not finite"
        checks = {
            f"{self.divergences} divergences": self.divergences == 0,
            f"R-hat {self.rhat:.3f} is not below {MAX_RHAT}": self.rhat < MAX_RHAT,
            f"bulk ESS {self.ess:.0f} is not above {MIN_ESS}": self.ess > MIN_ESS,
        }
        return "; ".join(text for text, passed in checks.items() if not passed)


class ConvergenceError(RuntimeError):
    """The sampler failed its diagnostics. ``draws`` holds its output, for debugging only."""

    def __init__(self, message: str, draws: Any = None) -> None:
        super().__init__(message)
        self.draws = draws


def diagnose(sites: Mapping[str, np.ndarray], divergences: int = 0) -> Diagnostics:
    """Rank-normalised split R-hat (bulk and folded) and bulk ESS of ``[chain, draw, ...]`` sites.

    These are ArviZ's figures, computed for many variables at once instead of one by one.

    >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
    >>> diagnose({"x": draws}).problems, diagnose({"x": draws + np.c_[:4]}).problems[:5]
    ('', 'R-hat')
    """
    rhat, ess = 0.0, np.inf
    for values in sites.values():
        if not np.isfinite(values).all():
            return Diagnostics(np.nan, np.nan, divergences)
        chains, half = 2 * len(values), values.shape[1] // 2
        flat = values[:, : 2 * half].reshape(chains * half, -1)
        for start in range(0, flat.shape[1], _BLOCK):
            bulk, folded = (
                scores.T.reshape(chains, half, -1)
                for scores in _normal_scores(flat[:, start : start + _BLOCK].T)
            )
            rhat = max(rhat, gelman_rubin(bulk).max(), gelman_rubin(folded).max())
            found = effective_sample_size(bulk)
            # Draws that alternate have an autocorrelation time near or below 0: cap, as ArviZ does.
            cap = len(flat) * np.log10(len(flat))
            ess = min(ess, np.where(found > 0, found, cap).min(), cap)
    return Diagnostics(float(rhat), float(ess), divergences)


def _normal_scores(values: np.ndarray) -> np.ndarray:
    """The normal quantiles of the ranks in each row, and of the distances from its median."""
    size = values.shape[1]
    # Ties are broken at random: in the order of the chains they would look like disagreement.
    shuffle = np.random.default_rng(0).permutation(size)
    values = np.ascontiguousarray(values[:, shuffle])
    both = np.stack([values, abs(values - np.median(values, 1, keepdims=True))])
    scores = np.empty(both.shape, np.float32)
    quantiles = ndtri((np.arange(size) + 5 / 8) / (size + 1 / 4))
    np.put_along_axis(scores, shuffle[both.argsort()], quantiles, -1)
    return scores
