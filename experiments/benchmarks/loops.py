"""MARGIN written by hand, in NumPy and Numba, for the benchmarks to race against.

The Numba loops work in float32 as the library does, check no bounds and no zero divisors, may
fuse and reorder arithmetic, and spread a batch over all cores.
"""

import math

import numba
import numpy as np

from margin_jax.simulation.noise import GOLDEN, QUANTILE
from margin_jax.simulation.world import DIFFICULTY, OUTCOME, SIGNAL

F = np.float32
U = np.uint32
FAST = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "arcp", "nsz", "afn"}}
# Without `_nrt=False`, each call counts references to its arrays, which triples the time.
inline = numba.njit(forceinline=True, _nrt=False, **FAST)
serial = numba.njit(**FAST)
parallel = numba.njit(parallel=True, **FAST)
SHRINKAGE = F(100)


def numpy_replay(
    confidence: np.ndarray, correct: np.ndarray, alpha: float, bands: int
) -> np.ndarray:
    """One pass of Python for each task, vectorised over the agents."""
    tasks, agents = confidence.shape
    accuracy = np.tile((np.arange(bands, dtype=F) + 0.5) / bands, (agents, 1))
    stated, count = accuracy.copy(), np.zeros_like(accuracy)
    band = np.digitize(np.nan_to_num(confidence), (np.arange(1, bands) / bands).astype(F))
    known, every, out = ~np.isnan(correct), np.arange(agents), np.empty_like(confidence)
    for t in range(tasks):
        at, c = (every, band[t]), confidence[t]
        a, s, n = accuracy[at], stated[at], count[at]
        top, bottom = (count * accuracy).sum(1), (count * stated).sum(1)
        whole = np.where(count.any(1), top / np.maximum(bottom, 1e-12), 1)
        factor = (n * a / np.maximum(s, 1e-12) + SHRINKAGE * whole) / (n + SHRINKAGE)
        out[t] = np.minimum(factor * c, 1)
        accuracy[at] = np.where(known[t], a + alpha * (correct[t] - a), a)
        stated[at] = np.where(known[t], s + alpha * (c - s), s)
        count[at] = n + known[t]
    return out


def band_midpoints(bands: int) -> tuple:
    """A tuple's length is part of its type, so Numba compiles for this many bands, as JAX does."""
    return tuple((np.arange(bands, dtype=F) + 0.5) / bands)


@serial
def _fresh(agents: int, midpoints: tuple) -> np.ndarray:
    state = np.zeros((agents, 3, len(midpoints)), F)
    for k in range(len(midpoints)):
        state[:, :2, k] = midpoints[k]
    return state


@inline
def _respond(
    state: np.ndarray, i: int, c: float, outcome: float, alpha: float, midpoints: tuple
) -> float:
    """Calibrate one response of agent i, then learn its outcome."""
    bands = len(midpoints)
    top = bottom = total = F(0)
    for k in range(bands):
        top += state[i, 2, k] * state[i, 0, k]
        bottom += state[i, 2, k] * state[i, 1, k]
        total += state[i, 2, k]
    whole = top / max(bottom, F(1e-12)) if total > 0 else F(1)
    k = U(min(np.int32(c * F(bands)), bands - 1))
    a, s, n = state[i, 0, k], state[i, 1, k], state[i, 2, k]
    factor = (n * a / max(s, F(1e-12)) + SHRINKAGE * whole) / (n + SHRINKAGE)
    if not math.isnan(outcome):
        state[i, 0, k] = a + alpha * (outcome - a)
        state[i, 1, k] = s + alpha * (c - s)
        state[i, 2, k] = n + F(1)
    return min(factor * c, F(1))


@serial
def _replay_into(
    out: np.ndarray, confidence: np.ndarray, correct: np.ndarray, alpha: float, midpoints: tuple
) -> None:
    tasks, agents = confidence.shape
    state = _fresh(agents, midpoints)
    for t in range(tasks):
        for i in range(agents):
            c = confidence[t, i]
            out[t, i] = (
                c if math.isnan(c) else _respond(state, i, c, correct[t, i], alpha, midpoints)
            )


def numba_replay(
    confidence: np.ndarray, correct: np.ndarray, alpha: float, midpoints: tuple
) -> np.ndarray:
    """``[task, agent]`` calibrated confidences."""
    out = np.empty_like(confidence)
    _replay_into(out, confidence, correct, F(alpha), midpoints)
    return out


@serial
def numba_select(calibrated: np.ndarray, answer: np.ndarray) -> np.ndarray:
    """The first agent behind the weighted vote's answer. Labels index a table of totals."""
    tasks, agents = answer.shape
    chosen, totals = np.empty(tasks, np.int32), np.zeros(answer.max() + 1, F)
    for t in range(tasks):
        for i in range(agents):
            if answer[t, i] >= 0:
                totals[answer[t, i]] += calibrated[t, i]
        best, chosen[t] = F(-1), -1
        for i in range(agents):
            if answer[t, i] >= 0:
                if totals[answer[t, i]] > best:
                    best, chosen[t] = totals[answer[t, i]], i
                totals[answer[t, i]] = 0
    return chosen


@parallel
def numba_batch(
    confidence: np.ndarray, correct: np.ndarray, alpha: float, midpoints: tuple
) -> np.ndarray:
    """``[shuffle, task, agent]`` calibrated confidences."""
    out = np.empty_like(confidence)
    for b in numba.prange(len(confidence)):
        _replay_into(out[b], confidence[b], correct[b], F(alpha), midpoints)
    return out


@parallel
def numba_sweep(
    confidence: np.ndarray, correct: np.ndarray, rates: np.ndarray, midpoints: tuple
) -> np.ndarray:
    """The Brier score at each rate."""
    tasks, agents = confidence.shape
    brier = np.empty(len(rates))
    for r in numba.prange(len(rates)):
        state, alpha, total, count = _fresh(agents, midpoints), F(rates[r]), 0.0, 0
        for t in range(tasks):
            for i in range(agents):
                c, outcome = confidence[t, i], correct[t, i]
                if not (math.isnan(c) or math.isnan(outcome)):
                    error = outcome - _respond(state, i, c, outcome, alpha, midpoints)
                    total += error * error
                    count += 1
        brier[r] = total / count
    return brier


@inline
def _mix(x: int) -> int:
    x = U(U(x ^ (x >> U(16))) * U(0x85EBCA6B))
    x = U(U(x ^ (x >> U(13))) * U(0xC2B2AE35))
    return U(x ^ (x >> U(16)))


@inline
def _uniform(key: int, purpose: int) -> float:
    bits = _mix(U(key + U(purpose * GOLDEN)))
    return (F(np.int32(bits >> U(9))) + F(0.5)) * F(2.0**-23)


@inline
def _normal(key: int, purpose: int) -> float:
    x = F(2) * _uniform(key, purpose) - F(1)
    w, total = -math.log((F(1) - x) * (F(1) + x)), F(0)
    for term in QUANTILE:
        total = total * w + F(term)
    return x * total


@inline
def _cdf(x: float) -> float:
    return F(0.5) + F(0.5) * math.erf(x * F(0.5**0.5))


@parallel
def numba_simulate(
    seeds: int, tasks: int, traits: np.ndarray, rho: float, alpha: float, midpoints: tuple
) -> np.ndarray:
    """Each seed's Brier score on a panel that shifts halfway, from the library's random numbers.

    ``traits`` has a row for each agent: skill, change, spread, boldness, slope and grid.
    """
    agents, brier = len(traits), np.empty(seeds)
    shared_part, scale = F(math.sqrt(rho)), F(1 / math.sqrt(1 - rho))
    for seed in numba.prange(seeds):
        state, total, key = _fresh(agents, midpoints), 0.0, _mix(U(seed + GOLDEN))
        own = np.array([_mix(U(_mix(U(~U(seed))) + i)) for i in range(agents)], U)
        for t in range(tasks):
            shared = _mix(U(_mix(U(t ^ key)) + _mix(key)))
            hardness, drifted = shared_part * _normal(shared, DIFFICULTY), F(t >= tasks // 2)
            for i in range(agents):
                signal = _normal(U(shared ^ own[i]), SIGNAL)
                probit = traits[i, 0] + traits[i, 1] * drifted + traits[i, 2] * signal
                luck = _uniform(U(shared ^ own[i]), OUTCOME)
                outcome = F(luck < _cdf((probit - hardness) * scale))
                c, grid = _cdf(traits[i, 3] + traits[i, 4] * signal), traits[i, 5]
                if grid > 0:
                    c = np.rint(c * grid) / grid
                error = outcome - _respond(state, i, c, outcome, F(alpha), midpoints)
                total += error * error
        brier[seed] = total / (tasks * agents)
    return brier
