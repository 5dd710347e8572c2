"""Proposition 2: the mean converges, and the variance stays."""

from __future__ import annotations

import numpy as np
from sympy import Expr

from margin_jax import theory
from margin_jax.calibrators import Margin
from proofs.algebra import SQUARES, R, a0, alpha, implements, induction, r, theta
from proofs.checks import Check, Plot, Table, compare, sample_moments
from proofs.mutants import RunningMean
from proofs.proposition import Proposition
from proofs.runs import LENGTH, STEPS, Settings, exact_moments
from proofs.sampling import Law, sample

START, ACCURACY, DRIFTED = 0.2, 0.7, 0.3


def algebra(variance: Expr, settings: Settings) -> list[Check]:
    rate = settings.alpha
    mean = theta + R * (a0 - theta)
    at = {alpha: rate, theta: ACCURACY, a0: START, R: (1 - rate) ** LENGTH}
    expected = theory.expected_average(rate, ACCURACY, START, LENGTH)
    return [
        induction("mean", mean, a0, r * mean + alpha * theta),
        induction("variance", variance, 0, r**2 * variance + alpha**2 * theta * (1 - theta)),
        implements("expected_average", expected, mean, at),
        implements("variance", theory.variance(rate, ACCURACY, LENGTH), variance, at),
        implements("noise_floor", theory.noise_floor(rate, ACCURACY), variance**0.5, at | {R: 0}),
    ]


def exact(calibrator: Margin, settings: Settings) -> list[Check]:
    mean, variance = exact_moments(calibrator, ACCURACY, START)
    rate = settings.alpha
    return [
        compare("mean", theory.expected_average(rate, ACCURACY, START, STEPS), mean, at=STEPS),
        compare("variance", theory.variance(rate, ACCURACY, STEPS), variance, at=STEPS),
    ]


def sampled(calibrator: Margin, settings: Settings) -> list[Check]:
    rate, times = settings.alpha, settings.times
    average = sample(calibrator, settings, "convergence", Law(ACCURACY), START)
    mean = theory.expected_average(rate, ACCURACY, START, times)
    return sample_moments(rate, times, average, mean, theory.variance(rate, ACCURACY, times))


def demonstration(settings: Settings) -> tuple[Table, Plot]:
    times = settings.times
    truth = np.linspace(ACCURACY, DRIFTED, settings.horizon + 1)
    average = sample(Margin(settings.alpha), settings, "drifting", Law(truth[1:]), ACCURACY)
    error = np.sqrt(((average - truth[times, None]) ** 2).mean(1))
    predicted = np.sqrt(theory.variance(settings.alpha, ACCURACY, times))
    table = Table(
        f"Drift (θ falls from {ACCURACY} to {DRIFTED} over {times[-1]} updates)",
        ["root mean square error at the end", "value"],
        [["proposition", predicted[-1]], ["observed", error[-1]]],
    )
    lines, points = {"predicted": (times, predicted)}, {"θ drifts": (times, error)}
    return table, Plot("Drift", "updates", "root mean square error", lines, points)


section = Proposition(
    "2. Convergence",
    algebra,
    formula=theta * (1 - theta) * SQUARES,
    wrong_formula=("α/2 for α/(2 - α)", theta * (1 - theta) * (1 - R**2) * alpha / 2),
    exact=exact,
    sampled=sampled,
    wrong_update=("a running mean", RunningMean),
    demonstration=demonstration,
    plotted={"mean": "The mean converges", "variance": "The variance stays"},
)
