"""SVI against NUTS on a large simulated panel: 500 agents, of which 3 answer each task.

python -m experiments.posterior_svi
"""

import time

import numpy as np

import margin_jax as mj
from margin_jax.cli.common import start_jax
from margin_jax.stream import Names

AGENTS, TASKS, PER_TASK = 500, 100_000, 3


def sparse_panel(seed: int = 0) -> mj.Stream:
    """Agents that differ in their overconfidence, on tasks that slowly get harder."""
    rng = np.random.default_rng(seed)
    task = np.arange(TASKS * PER_TASK) // PER_TASK
    agent = (rng.integers(AGENTS, size=(TASKS, 1)) + 7 * np.arange(PER_TASK)).ravel() % AGENTS
    stated = rng.beta(4, 1.5, len(task))
    chance = stated * rng.uniform(0.6, 1, AGENTS)[agent] * (1 - 0.2 * task / TASKS)
    names = Names(agents=tuple(f"agent_{i:03}" for i in range(AGENTS)), tasks=np.arange(TASKS))
    return mj.Stream.from_rows(task, agent, stated, rng.random(len(task)) < chance, names=names)


def main() -> None:
    start_jax()
    stream = sparse_panel()
    print("| model | NUTS, CPU s | SVI, CPU s | mean error, in sd | sd of SVI / NUTS |")
    for model in ("plain", "drifting"):
        seconds, draws = [], []
        for method in ("nuts", "svi"):
            start = time.process_time()
            draws.append(mj.bayes.fit(stream, model, method=method).posterior["accuracy"].values)
            seconds.append(time.process_time() - start)
        (mean, rough_mean), (sd, rough_sd) = np.mean(draws, (1, 2)), np.std(draws, (1, 2))
        error, ratio = np.mean(abs(rough_mean - mean) / sd), np.median(rough_sd / sd)
        print(
            f"| {model} | {seconds[0]:.0f} | {seconds[1]:.0f} | {error:.2f} | {ratio:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
