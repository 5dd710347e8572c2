"""Proposition 5, the paper's Theorem 1: only equal rates leave the average unbiased."""

from __future__ import annotations

import numpy as np
from sympy import Expr, symbols

from margin_jax import theory
from margin_jax.calibrators import Margin
from proofs.algebra import R, a0, identity, implements, induction, theta
from proofs.checks import Check, Plot, Table, compare, float32_error, sample_mean
from proofs.proposition import Proposition
from proofs.runs import STEPS, Settings, exact_moments
from proofs.sampling import Law, sample

START, ACCURACY = 0.2, 0.7
up, down = symbols("alpha_up alpha_down", positive=True)
PULL = up * theta + down * (1 - theta)


def harsh(rate: float) -> Margin:
    """Learns half as fast from a success as from a failure."""
    return Margin(alpha_up=rate / 2, alpha_down=rate)


def expected(rate: float, times: np.ndarray) -> np.ndarray:
    """The mean of `harsh`, which nears its limit as a symmetric average of the mean rate would."""
    limit = ACCURACY + theory.asymmetric_bias(rate / 2, rate, ACCURACY)
    return theory.expected_average(rate * (1 - ACCURACY / 2), limit, START, times)


def algebra(limit: Expr, settings: Settings) -> list[Check]:
    mean = limit + R * (a0 - limit)
    following = theta * (mean + up * (1 - mean)) + (1 - theta) * (mean - down * mean)
    rate = settings.alpha
    value = theory.asymmetric_bias(rate / 2, rate, ACCURACY)
    at = {up: rate / 2, down: rate, theta: ACCURACY}
    return [
        induction("mean", mean, a0, following, shrink=1 - PULL),
        identity("bias", limit - theta - theta * (1 - theta) * (up - down) / PULL),
        identity("no bias with equal rates", limit.subs(up, down) - theta),
        implements("asymmetric_bias", value, limit - theta, at),
    ]


def exact(calibrator: Margin, settings: Settings) -> list[Check]:
    mean, _ = exact_moments(calibrator, ACCURACY, START)
    return [compare("mean", expected(settings.alpha, STEPS), mean, at=STEPS)]


def sampled(calibrator: Margin, settings: Settings) -> list[Check]:
    rate, times = settings.alpha, settings.times
    average = sample(calibrator, settings, "symmetry", Law(ACCURACY), START)
    slip = float32_error(rate / 2)
    return [sample_mean("mean", expected(rate, times), average, at=times, rounding=slip)]


def demonstration(settings: Settings) -> tuple[Table, Plot]:
    rate, times = settings.alpha, settings.times
    persistence = 1 - rate / 2
    limit = ACCURACY + theory.asymmetric_bias(rate / 2, rate, ACCURACY)
    law = Law(ACCURACY, persistence=persistence)
    mean = sample(harsh(rate), settings, "streaks", law, limit).mean(1)
    table = Table(
        f"Correlated outcomes (each repeats the last with chance {persistence:.4g})",
        [f"mean after {times[-1]} updates from the limit", "value"],
        [["proposition", limit], ["observed", mean[-1]], ["true accuracy", ACCURACY]],
    )
    lines = {"predicted": (times, [limit] * len(times)), "θ": (times, [ACCURACY] * len(times))}
    return table, Plot("Correlated outcomes", "updates", "mean", lines, {"streaks": (times, mean)})


section = Proposition(
    "5. Symmetry",
    algebra,
    formula=up * theta / PULL,
    wrong_formula=("the limit is θ", theta),
    exact=exact,
    sampled=sampled,
    wrong_update=("the rates swapped", lambda rate: Margin(alpha_up=rate, alpha_down=rate / 2)),
    demonstration=demonstration,
    plotted={"mean": f"Half the rate after a success, θ = {ACCURACY}"},
    update=harsh,
)
