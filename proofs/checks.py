"""A prediction beside an observation, and how far apart they may be."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

ALGEBRA, ENUMERATED, SAMPLED = "algebra", "enumeration", "Monte Carlo"
DIRECT = "direct"  # an identity, on chosen inputs
NUMERICAL = "numerical"  # an approximation, with a tolerance that is chosen and not derived

# The chance that a run raises a false alarm, split evenly over at most this many sample means.
FALSE_ALARM = 1e-6
MAX_MEANS = 500
# Most of that chance goes to sampling error. The rest covers `reach`: 500 × 2^17 × 1e-16.
_LOG_ODDS = math.log(4 * MAX_MEANS / (0.9 * FALSE_ALARM))
_BEYOND_REACH = 1e-16


@dataclass(frozen=True)
class Check:
    """One claim, compared at one or more points. ``at`` names them, as times or rates."""

    claim: str
    method: str
    predicted: np.ndarray
    observed: np.ndarray
    tolerance: np.ndarray
    at: np.ndarray
    bound: bool = False  # the prediction is an upper limit, not a value

    @property
    def miss(self) -> np.ndarray:
        """Each point's error, in tolerances. NaN counts as infinitely far."""
        error = self.observed - self.predicted
        error = np.maximum(error, 0) if self.bound else abs(error)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.nan_to_num(np.where(error == 0, 0, error / self.tolerance), nan=np.inf)

    @property
    def passed(self) -> bool:
        return bool((self.miss <= 1).all())


def compare(
    claim: str,
    predicted: Any,
    observed: Any,
    tolerance: Any = 1e-12,
    *,
    method: str = ENUMERATED,
    at: Any = np.nan,
    bound: bool = False,
) -> Check:
    """A check with a given tolerance: by default, float64 rounding."""
    columns = np.broadcast_arrays(predicted, observed, tolerance, at)
    predicted, observed, tolerance, at = (np.array(x, float).ravel() for x in columns)
    if not len(observed):
        raise ValueError(f"nothing to compare for {claim!r}")
    return Check(claim, method, predicted, observed, tolerance, at, bound)


def sample_mean(
    claim: str,
    predicted: Any,
    samples: np.ndarray,
    *,
    at: Any = np.nan,
    span: Any = 1.0,
    rounding: Any = 0.0,
    bound: bool = False,
) -> Check:
    """The mean of independent ``samples[..., run]`` that lie in an interval of length ``span``.

    The tolerance is the empirical Bernstein bound of Maurer and Pontil (arXiv:0907.3740,
    Theorem 4), used on both sides: 6.6 standard errors, plus a term in span/n that keeps it valid
    for skewed or constant samples, where a normal approximation fails.
    """
    samples = np.asarray(samples, float)
    runs = samples.shape[-1]
    error = samples.std(-1, ddof=1) / math.sqrt(runs)
    tolerance = math.sqrt(2 * _LOG_ODDS) * error + 7 * span * _LOG_ODDS / (3 * (runs - 1))
    observed = samples.mean(-1)
    return compare(
        claim, predicted, observed, tolerance + rounding, method=SAMPLED, at=at, bound=bound
    )


def float32_error(alpha: float) -> float:
    """How far rounding can move an average: under ε a step, shrinking by 1 − α at each.

    The constant covers the rounding of α, θ and the uniform draws.
    """
    return float(np.finfo(np.float32).eps * (4 + 1 / alpha))


def reach(alpha: float) -> float:
    """A distance from its mean that an average does not exceed, by Hoeffding's inequality."""
    return min(1.0, math.sqrt(alpha / (2 - alpha) * math.log(2 / _BEYOND_REACH) / 2))


def sample_moments(
    alpha: float, times: np.ndarray, average: np.ndarray, mean: np.ndarray, variance: np.ndarray
) -> list[Check]:
    """The mean and the variance of ``average[time, run]``, which was computed in float32."""
    slip = float32_error(alpha)
    return [
        sample_mean("mean", mean, average, at=times, rounding=slip),
        sample_mean(
            "variance",
            variance,
            (average - mean[:, None]) ** 2,
            at=times,
            span=(reach(alpha) + slip) ** 2,
            rounding=slip * (2 * np.sqrt(variance) + slip),
        ),
    ]


@dataclass(frozen=True)
class Control:
    """The checks of one method, given something wrong on purpose. One of them must fail."""

    fault: str
    checks: list[Check]

    @property
    def worst(self) -> Check:
        return max(self.checks, key=lambda check: check.miss.max())

    @property
    def rejected(self) -> bool:
        return not self.worst.passed


@dataclass(frozen=True)
class Plot:
    """One panel of a figure: each entry maps a label to its x and y values."""

    title: str
    x: str
    y: str
    lines: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    points: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    log_x: bool = False


@dataclass(frozen=True)
class Table:
    """Figures that are shown and not judged. The first column holds names."""

    title: str
    header: list[str]
    rows: list[list[Any]]


@dataclass(frozen=True)
class Section:
    """All that one page reports."""

    title: str
    checks: list[Check]
    controls: list[Control]
    tables: list[Table]
    plots: list[Plot]

    @property
    def failures(self) -> list[str]:
        failed = [f"{c.claim} ({c.method})" for c in self.checks if not c.passed]
        return failed + [
            f"{c.worst.method} accepts a control: {c.fault}"
            for c in self.controls
            if not c.rejected
        ]
