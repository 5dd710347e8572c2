"""The bias of the calibrated confidence: from the ratio, from its shape, and from the clip."""

from __future__ import annotations

import numpy as np
from sympy import symbols

from margin_jax.calibrators import Margin, MarginState
from proofs.algebra import alpha, identity, r
from proofs.checks import Check, Plot, Section, Table, compare, float32_error, sample_mean
from proofs.runs import LENGTH, SEQUENCES, STEPS, Settings, chances, factors, replayed
from proofs.sampling import Law, sample_output

# Confidences are MEAN ± SPREAD. MEAN is the top band's midpoint, where c̄ starts.
MEAN, SPREAD, FACTOR = 5 / 6, 0.15, 0.9
AGENTS = {
    f"right {FACTOR} × c": Law(FACTOR * MEAN, MEAN, SPREAD, tilt=FACTOR * SPREAD),
    "right 0.5 whatever c": Law(0.5, MEAN, SPREAD),
    "right 0.95 whatever c": Law(0.95, MEAN, SPREAD),
}


def algebra() -> list[Check]:
    a, mean_c, mu, gamma, c, x, s = symbols("a cbar mu gamma c x s")
    error = a - gamma * mean_c
    # The update, with the outcome at its mean γc.
    following = a + alpha * (gamma * c - a) - gamma * (mean_c + alpha * (c - mean_c))
    return [
        identity("mean error shrinks by r", following - r * error),
        identity("ratio", a / mean_c - gamma - error / mu + error * (mean_c - mu) / (mu * mean_c)),
        identity("parabola above the clip", (x + s) ** 2 / (4 * s) - x - (x - s) ** 2 / (4 * s)),
    ]


def top_factor(
    calibrator: Margin, outcomes: np.ndarray, start: float, stated: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """``[step, sequence]``: the factor after each step, and the calibrated confidence at it."""
    run = replayed(calibrator, outcomes, start, stated)
    flat = MarginState(*(table.swapaxes(0, 1).reshape(3, -1) for table in run.history))
    return factors(calibrator, flat)[-1].reshape(outcomes.shape), run.calibrated


def exact(settings: Settings) -> list[Check]:
    rate, calibrator = settings.alpha, Margin(settings.alpha)
    stated = np.linspace(0.7, 1, LENGTH)
    chance = chances(FACTOR * stated)
    factor, calibrated = top_factor(calibrator, SEQUENCES, MEAN, stated[:, None])
    fading = (1 - rate) ** STEPS * MEAN
    mean_c = fading + np.tril(rate * (1 - rate) ** abs(STEPS[:, None] - STEPS)) @ stated
    expected = FACTOR + (1 - FACTOR) * fading / mean_c

    unclipped = factor[:-1] * stated[1:, None]
    room = 1 - unclipped @ chance
    most = (np.sqrt((1 - unclipped) ** 2 @ chance) - room) / 2
    lost = (unclipped - calibrated[1:]) @ chance

    # Five steps: half of the bits choose the confidence, and half the outcome.
    half = LENGTH // 2
    levels = MEAN + SPREAD * (2 * SEQUENCES - 1)
    outcomes = np.where(STEPS[:, None] <= half, np.roll(SEQUENCES, half, 0), np.nan)
    ratio = top_factor(calibrator, outcomes, 0.5, levels)[0][half - 1].mean()
    gamma, squares = 0.5 / MEAN, np.sum((rate * (1 - rate) ** np.arange(half)) ** 2)
    limit = squares * np.hypot(0.5, gamma * SPREAD) * SPREAD / (MEAN * (MEAN - SPREAD))
    return [
        compare("factor, proportional agent", expected, factor @ chance, at=STEPS),
        compare("bias of the factor, any agent", limit, abs(ratio - gamma), at=half, bound=True),
        compare("p is the clipped product", np.minimum(unclipped, 1), calibrated[1:]),
        compare("loss to the clip", most, lost, at=STEPS[1:], bound=True),
    ]


def section(settings: Settings) -> Section:
    rate, times, checks = settings.alpha, settings.times, algebra() + exact(settings)
    rows, lines, points = [], {}, {}
    for name, law in AGENTS.items():
        _, average, mean_c = sample_output(settings, name, law, law.accuracy)
        factor, gamma = average / mean_c, law.accuracy / MEAN
        if law.tilt:
            low = MEAN - SPREAD
            slip = 2 * float32_error(rate) / low**2
            claim = "factor, proportional agent"
            checks.append(sample_mean(claim, gamma, factor, at=times, span=1 / low, rounding=slip))
        # a − γc̄ has mean 0, so taking it off removes most of the noise and none of the bias.
        bias = np.mean(factor[-1] - gamma - (average - gamma * mean_c)[-1] / MEAN)
        second = rate / (2 - rate) * SPREAD * (gamma * SPREAD - law.tilt) / MEAN**2
        sides = np.array([-1, 1])
        stated, truth = MEAN + SPREAD * sides, law.accuracy + law.tilt * sides
        calibrated = np.minimum(stated[:, None] * factor[-1], 1).mean(1)
        figures = (f"{x:.5f}".replace("-0.00000", "0.00000") for x in (second, bias))
        rows.append([name, *figures, *(f"{x:+.3f}" for x in calibrated - truth)])
        lines[name], points[f"_{name}"] = (stated, truth), (stated, calibrated)
    header = [
        "agent",
        "factor's bias, 2nd order",
        "observed",
        *(f"E p - θ at {c:.2f}" for c in stated),
    ]
    table = Table(f"Three agents after {times[-1]} updates (numerical)", header, rows)
    plot = Plot(
        "True accuracy (lines), MARGIN's mean (points)",
        "stated confidence",
        "chance of being right",
        lines,
        points,
    )
    return Section("The bias of the calibrated confidence", checks, [], [table], [plot])
