"""The pools on a simulated panel, beside the same arithmetic in NumPy and SciPy."""

import jax
import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from experiments.benchmarks.timing import hardware, race
from experiments.pages import markdown, show
from margin_jax import pooling
from margin_jax.pooling.linear import SHRINKAGE, TAUS
from margin_jax.pooling.logarithmic import (
    COOKE_RIDGE,
    COOKE_SMOOTHING,
    FOLDS,
    RIDGES,
    SMOOTHING,
    SUBJECT_RIDGE,
)
from margin_jax.pooling.online import DISCOUNT

# Probabilities [task, agent, option], with each task's truth and subject.
Panel = tuple[np.ndarray, np.ndarray, np.ndarray]


def simulate(tasks: int, agents: int, options: int, subjects: int) -> Panel:
    """Agents whose errors are correlated, and whose skill varies with the subject."""
    rng = np.random.default_rng(0)
    truth, subject = rng.integers(options, size=tasks), np.arange(tasks) % subjects
    logits = rng.normal(size=(tasks, agents, options)) + rng.normal(size=(tasks, 1, options))
    skill = np.linspace(0, 2, agents) * rng.uniform(0.7, 1.3, (subjects, agents))
    logits[np.arange(tasks), :, truth] += skill[subject]
    logits[..., 0] += 0.5
    return softmax(logits, -1).astype(np.float32), truth, subject


def numpy_cooke(p: np.ndarray, truth: np.ndarray, subject: np.ndarray) -> tuple:
    """The weights at the best leave-one-out τ, and each seed's pool from the other seeds."""
    true = p[np.arange(len(p)), :, truth]
    own, member = np.log(np.maximum(true, 1e-6)), np.eye(subject.max() + 1, dtype=p.dtype)[subject]
    total, count, k = member.T @ own, member.sum(0)[:, None], SHRINKAGE
    overall = own.sum(0) + k * own.mean()
    others = (overall - own) / (len(p) - 1 + k)
    held_out = (total[subject] - own + k * others) / (count[subject] - 1 + k)
    taus = np.array(TAUS, p.dtype)
    weights = np.exp(taus[:, None, None] * (held_out - held_out.max(1, keepdims=True)).T)
    likelihood = np.einsum("kat,ta->kt", weights, true) / weights.sum(1)
    best = np.log(np.maximum(likelihood, 1e-6)).sum(1).argmax()
    score = (total + k * overall / (len(p) + k)) / (count + k)
    pooled = np.einsum("at,tao->to", weights[best] / weights[best].sum(0), p)
    return softmax(taus[best] * score, 1), pooled


def evidence(p: np.ndarray, cooke: np.ndarray) -> np.ndarray:
    """``[task, agent + 1, option]``: the logarithms that the pool weighs."""
    return np.log(np.concatenate([p + SMOOTHING, cooke[:, None] + COOKE_SMOOTHING], 1))


def log_pool(
    x: np.ndarray, subject: np.ndarray, exponents: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    logits = (exponents.astype(x.dtype)[subject, None] @ x)[:, 0] + bias
    return softmax(np.asfortranarray(logits), 1)


def scipy_fit(
    x: np.ndarray, truth: np.ndarray, subject: np.ndarray, subjects: int, ridge: float, tol: float
) -> tuple[np.ndarray, np.ndarray]:
    """The exponents and biases, by L-BFGS-B with the exact gradient."""
    _, members, options = x.shape
    centre = np.eye(members)[-1]
    pull = ridge * np.where(centre, COOKE_RIDGE, 1)
    member, hit = np.eye(subjects, dtype=x.dtype)[:, subject], np.eye(options)[truth]

    def parts(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return flat[:members], flat[members:-options].reshape(subjects, members), flat[-options:]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        shared, own, bias = parts(flat)
        pooled = log_pool(x, subject, shared * np.exp(own), bias)
        error = pooled - hit
        slope = member @ (x @ error.astype(x.dtype)[..., None])[..., 0] * np.exp(own)
        penalty = (
            pull @ (shared - centre) ** 2 + SUBJECT_RIDGE * (own**2).sum() + ridge * bias @ bias
        )
        gradient = (
            slope.sum(0) + pull * (shared - centre),
            (slope * shared + SUBJECT_RIDGE * own).ravel(),
            error.sum(0) + ridge * bias,
        )
        return penalty / 2 - np.log((pooled * hit).sum(1) + 1e-300).sum(), np.concatenate(gradient)

    start = np.append(centre, np.zeros(subjects * members + options))
    bounds = [(0, None)] * members + [(None, None)] * (len(start) - members)
    shared, own, bias = parts(minimize(loss, start, jac=True, bounds=bounds, tol=tol).x)
    return shared * np.exp(own), bias


def scipy_log_pool(p: np.ndarray, truth: np.ndarray, subject: np.ndarray) -> tuple:
    """Cross-validate the ridge, then fit. The loose tolerance is as accurate as `fit_log_pool`."""
    weights, held_out = numpy_cooke(p, truth, subject)
    x, fold = evidence(p, held_out), np.arange(len(p)) % FOLDS

    def fit(used: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray]:
        return scipy_fit(x[used], truth[used], subject[used], len(weights), ridge, 1e-4)

    def tested(ridge: float) -> float:
        tests = [fold == k for k in range(FOLDS)]
        return sum(nll(log_pool(x[t], subject[t], *fit(~t, ridge)), truth[t]) for t in tests)

    return weights, *fit(fold >= 0, min(RIDGES, key=tested))


def numpy_online(p: np.ndarray, truth: np.ndarray, subject: np.ndarray) -> np.ndarray:
    """Only the two recurrences are loops."""
    true = p[np.arange(len(p)), :, truth]
    own, taus, k = np.log(np.maximum(true, 1e-6)), np.array(TAUS, p.dtype), SHRINKAGE
    gains = np.column_stack([own, np.ones(len(p), p.dtype)])
    tables = np.zeros((subject.max() + 2, gains.shape[1]), p.dtype)
    local, overall = np.empty((2, *gains.shape), p.dtype)
    for t, (gain, c) in enumerate(zip(gains, subject, strict=True)):
        local[t], overall[t] = tables[c], tables[-1]
        tables[c], tables[-1] = DISCOUNT * local[t] + gain, DISCOUNT * overall[t] + gain
    panel = overall[:, :-1].mean(1, keepdims=True) / np.maximum(overall[:, -1:], 1)
    prior = (overall[:, :-1] + k * panel) / (overall[:, -1:] + k)
    score = (local[:, :-1] + k * prior) / (local[:, -1:] + k)
    weights = softmax(taus[:, None, None] * score.T, 1)
    likelihood = np.log(np.maximum(np.einsum("kat,ta->tk", weights, true), 1e-6))
    totals = np.zeros(likelihood.shape)
    for t in range(1, len(p)):
        totals[t] = DISCOUNT * totals[t - 1] + likelihood[t - 1]
    return np.einsum("ta,tao->to", np.einsum("kat,tk->ta", weights, softmax(totals, 1)), p)


def nll(pooled: np.ndarray, truth: np.ndarray) -> float:
    return float(-np.log(np.asarray(pooled)[np.arange(len(truth)), truth]).mean())


def opinions_of(p: np.ndarray, truth: np.ndarray, subject: np.ndarray) -> pooling.Opinions:
    return pooling.Forecasts.from_arrays(p, truth, contexts=subject).opinions


def measure(rows: list, job: str, contenders: dict) -> list:
    """Race ours against one alternative, add a row to the table, and return both results."""
    (name, ours), (rival, theirs) = race(contenders, repeats=3).items()
    times = [f"{ours.first:.1f} s", f"{ours.best * 1e3:.0f} ms"]
    rows.append([f"`{name}`, {job}", *times, rival, f"{theirs.best / ours.best:.1f}"])
    return [ours.result, theirs.result]


def main() -> None:
    panel = simulate(12_000, 12, 4, 30)
    seeds, targets = (tuple(a[part] for a in panel) for part in (slice(2400), slice(2400, None)))
    whole = opinions_of(*panel)
    rows: list = []

    ours, (weights, *fitted) = measure(
        rows,
        "2,400 seeds",
        {
            "fit_log_pool": lambda: pooling.fit_log_pool(whole.take(slice(2400))),
            "SciPy's L-BFGS-B with the exact gradient": lambda: scipy_log_pool(*seeds),
        },
    )
    p, truth, subject = targets
    theirs = log_pool(evidence(p, np.einsum("ta,tao->to", weights[subject], p)), subject, *fitted)
    print(f"target NLL: {nll(ours.predict(whole)[2400:], truth):.4f} and {nll(theirs, truth):.4f}")

    ours, theirs = measure(
        rows,
        "12,000 questions",
        {
            "online_pool": lambda: pooling.online_pool(whole),
            "a NumPy loop": lambda: numpy_online(*panel),
        },
    )
    np.testing.assert_allclose(ours.pooled, theirs, atol=2e-3)

    draws = [np.random.default_rng(i).permutation(12_000)[:2400] for i in range(64)]
    batch, panels = whole.take(np.array(draws)), [[a[draw] for a in panel] for draw in draws]
    batched = jax.jit(jax.vmap(lambda seeds: pooling.fit_cooke(seeds).weights))
    ours, theirs = measure(
        rows,
        "64 sets of 2,400 seeds",
        {
            "vmap(fit_cooke)": lambda: batched(batch),
            "vectorised NumPy": lambda: [numpy_cooke(*own)[0] for own in panels],
        },
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
    header = ["job", "first call", "later calls", "the alternative", "its time over ours"]
    show("benchmarks.pooling", markdown(header, rows), f"{hardware()}.")


if __name__ == "__main__":
    main()
