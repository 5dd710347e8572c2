"""PanelFilter's tasks a second as the panel grows, beside MARGIN's.

    python -m experiments.benchmarks.panel_filter [--tasks 4000]

Each is one stream through ``mj.replay`` in float32, intervals included. On a busy machine
the rate per second of CPU time is the steadier figure.
"""

import argparse
import time
import timeit
from collections.abc import Callable
from functools import partial

import jax
import numpy as np

import margin_jax as mj
from experiments.benchmarks.timing import hardware, race
from experiments.pages import markdown, show

# Agents, how many of them take each task, and whether the log has answers.
PANELS = ((18, 18, True), (18, 18, False), (200, 200, True), (500, 3, True))


def log(tasks: int, agents: int, present: int, answers: bool) -> mj.Stream:
    """A simulated log, laid out as the reader would."""
    dense = mj.simulation.PRESETS["shift"].with_agents(agents).sample(0, tasks=tasks)
    agent = np.random.default_rng(0).random((tasks, agents)).argsort(1)[:, :present].ravel()
    task = np.repeat(np.arange(tasks), present)
    columns = (column[task, agent] for column in dense.slots[: 3 if answers else 2])
    names = dense.names._replace(tasks=np.arange(tasks), contexts=None)
    return mj.Stream.from_rows(task, agent, *columns, names=names)


def finish(run: Callable[[], object]) -> None:
    jax.block_until_ready(run())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=4_000)
    tasks = parser.parse_args().tasks
    rows = []
    for agents, present, answers in PANELS:
        stream = log(tasks, agents, present, answers)
        ours = partial(mj.replay, mj.PanelFilter(), stream)
        times = race({"ours": ours, "margin": partial(mj.replay, mj.Margin(), stream)})
        busy = min(timeit.repeat(partial(finish, ours), timer=time.process_time, number=1))
        speeds = [f"{tasks / t:,.0f}" for t in (times["ours"].best, busy, times["margin"].best)]
        compiling = f"{times['ours'].first - times['ours'].best:.1f} s"
        rows.append([str(agents), str(present), "yes" if answers else "no", compiling, *speeds])
    header = ["agents", "present", "answers", "compiling", "tasks/s", "per CPU second", "MARGIN"]
    show("benchmarks.panel_filter", markdown(header, rows), f"{tasks:,} tasks; {hardware()}.")


if __name__ == "__main__":
    main()
