"""Proposition 4: lag and variance under steady drift, and the rate that balances them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from sympy import Expr, symbols

from margin_jax import theory
from margin_jax.calibrators import Margin
from proofs.algebra import R, alpha, identity, implements, induction, r, theta
from proofs.checks import NUMERICAL, Check, Plot, Section, Table, compare, sample_moments
from proofs.mutants import Skipping
from proofs.proposition import Proposition
from proofs.runs import LENGTH, STEPS, Settings, averages, exact_moments
from proofs.sampling import Law, sample

LOW, HIGH, SLOW = 0.2, 0.8, 0.001
delta = symbols("delta")


def algebra(lag: Expr, settings: Settings) -> list[Check]:
    # θ is the present accuracy, so the mean is θ − lag and the next accuracy θ + δ.
    following = theta + delta - (r * (theta - lag) + alpha * (theta + delta))
    spread = theta * (1 - theta)
    error = lag.subs(R, 0) ** 2 + spread * alpha / (2 - alpha)
    cubic, divisor = spread * alpha**3, delta**2 * r * (2 - alpha) ** 2
    rate = settings.alpha
    at = {alpha: rate, delta: SLOW, theta: 0.5, R: (1 - rate) ** LENGTH}
    return [
        induction("lag", lag, 0, following),
        identity(
            "slope of the MSE",
            error.diff(alpha) - 2 * (cubic - divisor) / (alpha**3 * (2 - alpha) ** 2),
        ),
        implements("drift_lag", theory.drift_lag(rate, SLOW, LENGTH), lag, at),
        implements("drift_mse", theory.drift_mse(rate, SLOW), error, at),
        implements(
            "best_rate (ratio of sides)", 1, cubic / divisor, at | {alpha: theory.best_rate(SLOW)}
        ),
    ]


def variance(rate: float, truth: np.ndarray, times: np.ndarray) -> np.ndarray:
    """``α² Σ r^2(t−s) θ_s (1 − θ_s)``, where ``truth`` starts at θ_1."""
    age = times[:, None] - np.arange(1, len(truth) + 1)
    return rate**2 * ((age >= 0) * (1 - rate) ** (2 * abs(age))) @ (truth * (1 - truth))


def exact(calibrator: Margin, settings: Settings) -> list[Check]:
    rate, step = settings.alpha, (HIGH - LOW) / LENGTH
    truth = LOW + step * STEPS
    mean, spread = exact_moments(calibrator, truth, LOW)
    return [
        compare("lag", theory.drift_lag(rate, step, STEPS), truth - mean, at=STEPS),
        compare("variance", variance(rate, truth, STEPS), spread, at=STEPS),
    ]


def sampled(calibrator: Margin, settings: Settings) -> list[Check]:
    rate, times, step = settings.alpha, settings.times, (HIGH - LOW) / settings.horizon
    truth = LOW + step * np.arange(1, settings.horizon + 1)
    behind = truth[times - 1, None] - sample(calibrator, settings, "drift", Law(truth), LOW)
    lag = theory.drift_lag(rate, step, times)
    mean, spread = sample_moments(rate, times, behind, lag, variance(rate, truth, times))
    return [replace(mean, claim="lag"), spread]


def demonstration(settings: Settings) -> tuple[Table, Plot]:
    times, step = settings.times, 2 * (HIGH - LOW) / settings.horizon
    truth = HIGH - abs(HIGH - LOW - step * np.arange(1, settings.horizon + 1))
    average = sample(Margin(settings.alpha), settings, "reversal", Law(truth), LOW)
    lag, predicted = (
        truth[times - 1] - average.mean(1),
        theory.drift_lag(settings.alpha, step, times),
    )
    table = Table(
        f"Drift that reverses (θ climbs from {LOW} to {HIGH} and returns, in {times[-1]} updates)",
        ["lag at the end", "value"],
        [["proposition", predicted[-1]], ["observed", lag[-1]]],
    )
    lines, points = {"predicted": (times, predicted)}, {"drift reverses halfway": (times, lag)}
    return table, Plot("Drift that reverses", "updates", "lag", lines, points)


def best_rate() -> tuple[Check, Plot]:
    """The true MSE at θ = 0.5 for many rates, from the update's response to single outcomes."""
    steps = 400
    truth = 0.5 - SLOW * np.arange(steps, -1, -1)
    # Agent 0 follows the mean path, and agent s has outcome s taken away.
    outcomes = truth[1:, None] * (1 - np.eye(steps, steps + 1, 1))
    rates, error = np.geomspace(0.008, 0.08, 47), []
    for rate in rates:
        last = averages(Margin(rate), outcomes, truth[0])[-1]
        weight = (last[0] - last[1:]) / truth[1:]
        error.append((0.5 - last[0]) ** 2 + weight**2 @ (truth * (1 - truth))[1:])
    best, found = theory.best_rate(SLOW), rates[np.argmin(error)]
    check = compare(f"best rate for δ = {SLOW}", best, found, 0.05 * best, method=NUMERICAL)
    lines = {"approximation": (rates, theory.drift_mse(rates, SLOW))}
    points = {"MARGIN": (rates[::3], error[::3])}
    return check, Plot(f"Error by rate, δ = {SLOW}", "α", "mean squared error", lines, points, True)


proposition = Proposition(
    "4. Bias and variance under drift",
    algebra,
    formula=delta * r * (1 - R) / alpha,
    wrong_formula=("δ/α for δr/α", delta * (1 - R) / alpha),
    exact=exact,
    sampled=sampled,
    wrong_update=("skips every other outcome", Skipping),
    demonstration=demonstration,
    plotted={"lag": f"θ climbs from {LOW} to {HIGH}"},
)


def section(settings: Settings) -> Section:
    found, (check, plot) = proposition(settings), best_rate()
    found.checks.append(check)
    found.plots.insert(1, plot)
    return found
