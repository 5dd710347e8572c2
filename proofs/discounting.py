"""Proposition 1: the average is a discounted sum of the outcomes."""

from __future__ import annotations

import numpy as np
from sympy import Expr, symbols

from margin_jax import theory
from margin_jax.calibrators import Margin
from proofs.algebra import SQUARES, R, a0, alpha, identity, implements, induction, r
from proofs.checks import DIRECT, SAMPLED, Check, Plot, Table, compare, sample_moments
from proofs.mutants import Leaky
from proofs.proposition import Proposition
from proofs.runs import LENGTH, SEQUENCES, STEPS, Settings, averages, replayed
from proofs.sampling import Law, sample

START, ACCURACY, PERSISTENCE, AGENTS = 0.2, 0.7, 0.8, 128


def algebra(size: Expr, settings: Settings) -> list[Check]:
    # S is Σ r^(t−s) X_s, which the next outcome X turns into r S + X.
    total, outcome = symbols("S X")
    average = R * a0 + alpha * total
    following = average.subs({R: r * R, total: r * total + outcome}, simultaneous=True)
    value = theory.effective_sample_size(settings.alpha, LENGTH)
    at = {alpha: settings.alpha, R: (1 - settings.alpha) ** LENGTH}
    return [
        identity("discounted sum", average + alpha * (outcome - average) - following),
        induction("outcomes weigh 1 - r^t", 1 - R, 0, r * (1 - R) + alpha),
        induction("sum of squared weights", SQUARES, 0, r**2 * SQUARES + alpha**2),
        identity("effective sample size", (1 - R) ** 2 / SQUARES - size),
        implements("effective_sample_size", value, size, at),
    ]


def exact(calibrator: Margin, settings: Settings) -> list[Check]:
    rate, keep = settings.alpha, 1 - settings.alpha
    weights = np.tril(rate * keep ** abs(STEPS[:, None] - STEPS))
    average = averages(calibrator, SEQUENCES, START)
    # The sequences with one success, less the sequence with none, give each outcome's weight.
    measured = average[-1, 2 ** np.arange(LENGTH)] - average[-1, 0]
    impulse = np.zeros((settings.horizon, AGENTS))
    impulse[0, 0] = 1
    ages, half_life = settings.times - 1, theory.half_life(rate)
    fading = averages(calibrator, impulse, 0.0)[ages, 0]
    return [
        compare("discounted sum", keep ** STEPS[:, None] * START + weights @ SEQUENCES, average),
        compare("weights sum to 1", 1, averages(calibrator, SEQUENCES, 1.0)[:, -1]),
        compare(
            f"effective sample size, t = {LENGTH}",
            theory.effective_sample_size(rate, LENGTH),
            measured.sum() ** 2 / (measured**2).sum(),
            1e-9,
        ),
        compare("weight by age", rate * keep**ages, fading, at=ages, method=DIRECT),
        compare(
            "the same, from the half-life",
            rate / 2 ** (ages / half_life),
            fading,
            at=ages,
            method=DIRECT,
        ),
    ]


def sampled(calibrator: Margin, settings: Settings) -> list[Check]:
    rate, times = settings.alpha, settings.times
    # Graded outcomes, a fifth of them unknown, spread over the bands: each band has its own clock.
    stated, outcome, hidden = settings.rng("paths").random((3, settings.horizon, AGENTS))
    known = hidden > 0.2
    run = replayed(calibrator, np.where(known, outcome, np.nan), START, stated)
    hit = known & (np.floor(3 * stated) == np.arange(3)[:, None, None])
    count = hit.sum(1)
    weight = hit * rate * (1 - rate) ** (count[:, None] - hit.cumsum(1))
    unrolled = (1 - rate) ** count * START + (weight * outcome).sum(1)
    error = abs(run.state.values.accuracy - unrolled).max()

    average = sample(calibrator, settings, "size", Law(ACCURACY), ACCURACY)
    spread = _unit_variance(settings) / theory.effective_sample_size(rate, times)
    return [
        compare("largest error on long paths", 0, error, 1e-10, method=SAMPLED),
        sample_moments(rate, times, average, np.full(len(times), ACCURACY), spread)[1],
    ]


def _unit_variance(settings: Settings) -> np.ndarray:
    """The variance that the average would have if all its weight lay on a single outcome."""
    return ACCURACY * (1 - ACCURACY) * (1 - (1 - settings.alpha) ** settings.times) ** 2


def demonstration(settings: Settings) -> tuple[Table, Plot]:
    times, echo = settings.times, PERSISTENCE * (1 - settings.alpha)
    predicted = theory.effective_sample_size(settings.alpha, times)
    observed = {}
    for label, law in (
        ("independent", Law(ACCURACY)),
        ("correlated", Law(ACCURACY, persistence=PERSISTENCE)),
    ):
        average = sample(Margin(settings.alpha), settings, "size", law, ACCURACY)
        observed[label] = _unit_variance(settings) / average.var(1)
    corrected = theory.effective_sample_size(settings.alpha) * (1 - echo) / (1 + echo)
    table = Table(
        f"Correlated outcomes (each repeats the last with chance {PERSISTENCE})",
        [f"effective sample size, t = {times[-1]}", "value"],
        [
            ["proposition", predicted[-1]],
            *([f"observed, {label}", size[-1]] for label, size in observed.items()),
            ["corrected for correlation, steady state", corrected],
        ],
    )
    points = {label: (times, size) for label, size in observed.items()}
    lines = {"predicted": (times, predicted)}
    return table, Plot("Correlated outcomes", "updates", "effective sample size", lines, points)


section = Proposition(
    "1. Discounting",
    algebra,
    formula=(2 - alpha) / alpha * (1 - R) / (1 + R),
    wrong_formula=("the size tends to 1/α", (1 - R) / (1 + R) / alpha),
    exact=exact,
    sampled=sampled,
    wrong_update=("discounts twice", Leaky),
    demonstration=demonstration,
    plotted={"weight by age": "The weight of one outcome"},
)
