"""Counts never decay, so a band that an agent has left goes on shaping the others."""

from __future__ import annotations

from typing import Any

import numpy as np
from sympy import symbols

from margin_jax import theory
from margin_jax.calibrators import Margin, MarginState
from proofs.algebra import identity
from proofs.checks import Check, Plot, Section, Table, compare, float32_error, sample_mean
from proofs.runs import SEQUENCES, STEPS, Settings, chances, replayed, started
from proofs.sampling import Law, sample_output

# The agent was calibrated at OLD for PAST updates. Now it states NEW, the middle band's midpoint.
PAST, OLD, NEW, ACCURACY, TOLERANCE = 1_000, 0.9, 0.5, 0.2, 0.05
SHRINKAGE = Margin().shrinkage


def stale_weight(updates: Any, past: Any, old: Any, new: Any, shrinkage: Any) -> Any:
    """The share of the blend that the abandoned band holds. It takes numbers or symbols."""
    return shrinkage / (updates + shrinkage) * past * old / (past * old + updates * new)


def expected(rate: float, updates: np.ndarray, past: int = PAST) -> np.ndarray:
    """The mean calibrated confidence. The abandoned band's factor is 1."""
    stale = stale_weight(updates, past, OLD, NEW, SHRINKAGE)
    return (1 - stale) * theory.expected_average(rate, ACCURACY, NEW, updates) + stale * NEW


def algebra() -> Check:
    t, past, k, old, new, a, a_old = symbols("t N k_s c_old c a a_old")
    agent = (past * a_old + t * a) / (past * old + t * new)
    blend = new * (t * a / new + k * agent) / (t + k)
    stale = stale_weight(t, past, old, new, k)
    return identity("the stale band's weight", blend - (1 - stale) * a - stale * new * a_old / old)


def history() -> MarginState:
    state = started(NEW)
    state.accuracy[-1], state.confidence[-1], state.count[-1] = OLD, OLD, PAST
    return state


def section(settings: Settings) -> Section:
    rate, seen = settings.alpha, settings.times - 1
    enumerated = replayed(Margin(rate), SEQUENCES, history(), NEW).calibrated @ chances(ACCURACY)
    calibrated = sample_output(settings, "counts", Law(ACCURACY, NEW), history())[0]
    slip = 3 * float32_error(rate)
    checks = [
        algebra(),
        compare("mean of p", expected(rate, STEPS - 1), enumerated, at=STEPS - 1),
        sample_mean("mean of p", expected(rate, seen), calibrated, at=seen, rounding=slip),
    ]

    updates = np.arange(1, 20_000)
    rows = [["none", theory.updates_to_recover(rate, NEW - ACCURACY, TOLERANCE)]]
    for past in (100, PAST, 100_000):
        biased = expected(rate, updates, past) - ACCURACY > TOLERANCE
        rows.append([f"{past:,}", 1 + int(biased.sum())])
    recovery = Table(
        f"An agent leaves a calibrated band, then states {NEW} and is right {ACCURACY} of the time",
        ["updates in the old band", f"updates to a bias of {TOLERANCE}"],
        rows,
    )
    counts = np.array([10, 100, 1_000, 10_000])
    worth = theory.effective_sample_size(rate, counts)
    weights = Table(
        "The weight of a band's own factor",
        ["updates n", *(f"{count:,}" for count in counts)],
        [
            ["n / (n + k_s)", *(counts / (counts + SHRINKAGE))],
            ["with the effective sample size for n", *(worth / (worth + SHRINKAGE))],
        ],
    )
    lines = {
        "predicted": (seen, expected(rate, seen) - ACCURACY),
        "Proposition 3": (seen, theory.jump_bias(rate, NEW - ACCURACY, seen)),
    }
    points = {"MARGIN": (seen, calibrated.mean(1) - ACCURACY)}
    plot = Plot(
        f"After {PAST:,} updates in another band",
        "updates in the new band",
        "bias of p",
        lines,
        points,
    )
    return Section("Counts that never decay", checks, [], [recovery, weights], [plot])
