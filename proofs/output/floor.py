"""The calibration error that the average's noise leaves for ever."""

from __future__ import annotations

import numpy as np

from margin_jax import metrics, theory
from margin_jax.calibrators import Margin
from proofs.checks import Check, Plot, Section, Table, compare, float32_error, sample_mean
from proofs.runs import LENGTH, SEQUENCES, Settings, replayed
from proofs.sampling import Law, sample_output

# At the band's midpoint c̄ never moves, so the calibrated confidence is the accuracy average.
STATED = 5 / 6
ACCURACIES, ON_EDGE, INSIDE = (0.5, 0.6, 0.7, 0.8, 0.9), 0.7, 0.75


def limits(rate: float, accuracy: float, updates: int) -> tuple[float, float]:
    """Bounds on ``E |a_t − θ|`` from a_0 = θ: by Hölder's inequality below, and Jensen's above."""
    variance, spread = theory.variance(rate, accuracy, updates), accuracy * (1 - accuracy)
    cumulant = spread * (1 - 6 * spread) * np.sum((rate * (1 - rate) ** np.arange(updates)) ** 4)
    return variance**1.5 / np.sqrt(3 * variance**2 + cumulant), variance**0.5


def exact(rate: float) -> list[Check]:
    # With θ = 1/2 all sequences are equally likely, so the shipped metrics give exact means.
    run, seen = replayed(Margin(rate), SEQUENCES, 0.5, STATED), LENGTH - 1
    calibrated, outcome = run.calibrated[seen], SEQUENCES[seen]
    ece, (low, high) = metrics.ece(calibrated, outcome), limits(rate, 0.5, seen)
    excess = metrics.brier(calibrated, outcome) - 0.25
    return [
        compare("p is the average", run.history.accuracy[:-1, -1], run.calibrated[1:]),
        compare("Brier score less σ²", theory.variance(rate, 0.5, seen), excess, at=seen),
        compare("ECE is E|p - θ| on an edge", abs(calibrated - 0.5).mean(), ece, at=seen),
        compare("ECE is under the noise floor", high, ece, at=seen, bound=True),
        compare("the lower bound is under ECE", ece, low, at=seen, bound=True),
    ]


def section(settings: Settings) -> Section:
    rate, seen = settings.alpha, settings.times - 1
    calibrated = {
        theta: sample_output(settings, f"floor {theta}", Law(theta, STATED), theta)[0]
        for theta in (*ACCURACIES, INSIDE)
    }
    error = abs(calibrated[ON_EDGE][-1] - ON_EDGE)
    low, high = limits(rate, ON_EDGE, seen[-1])
    slip = 3 * float32_error(rate)
    # Between two limits is within half their distance of their centre.
    between = sample_mean(
        "E|p - θ| is between the bounds",
        (low + high) / 2,
        error,
        at=seen[-1],
        rounding=slip + (high - low) / 2,
    )

    # The next outcome is independent of p, so θ in its place gives the ECE of an endless log.
    def ece(*thetas: float) -> list[float]:
        rows = np.stack([calibrated[theta] for theta in thetas], axis=-1)
        return [metrics.ece(row, np.broadcast_to(thetas, row.shape)) for row in rows]

    observed = {
        f"θ = {ON_EDGE}, on a bin edge": ece(ON_EDGE),
        f"θ = {INSIDE}, inside a bin": ece(INSIDE),
        f"pooled, θ = {ACCURACIES[0]}, {ACCURACIES[1]}, ..., {ACCURACIES[-1]}": ece(*ACCURACIES),
    }
    table = Table(
        f"ECE with 10 bins after {seen[-1]} updates (numerical)",
        ["", "value"],
        [
            [f"upper bound, θ = {ON_EDGE}", high],
            ["theory.ece_floor", theory.ece_floor(rate, ON_EDGE)],
            ["lower bound", low],
            *([label, values[-1]] for label, values in observed.items()),
        ],
    )
    lines = {"theory.ece_floor": (seen, [theory.ece_floor(rate, ON_EDGE)] * len(seen))}
    points = {label: (seen, values) for label, values in observed.items()}
    plot = Plot("From a perfect start", "updates", "ECE", lines, points)
    return Section("The floor in ECE", [*exact(rate), between], [], [table], [plot])
