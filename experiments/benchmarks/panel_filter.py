"""PanelFilter's tasks a second as the panel grows, beside MARGIN's.

    python -m experiments.benchmarks.panel_filter [--tasks 4000]

Each is one stream through ``mj.replay`` in float32, on one core, intervals included.
"""

import argparse
from functools import partial

import numpy as np

import margin_jax as mj
from experiments.benchmarks.timing import hardware, race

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=4_000)
    tasks = parser.parse_args().tasks
    print(f"{tasks:,} tasks; {hardware()}")
    print(
        f"{'agents':>7}{'present':>9}{'answers':>9}{'compiling':>11}{'tasks/s':>10}{'MARGIN':>12}"
    )
    for agents, present, answers in PANELS:
        stream = log(tasks, agents, present, answers)
        methods = {"filter": mj.PanelFilter(), "margin": mj.Margin()}
        ours, margin = race(
            {k: partial(mj.replay, m, stream) for k, m in methods.items()}, 3
        ).values()
        print(
            f"{agents:7}{present:9}{'yes' if answers else 'no':>9}{ours.first - ours.best:9.1f} s"
            f"{tasks / ours.best:10,.0f}{tasks / margin.best:12,.0f}"
        )


if __name__ == "__main__":
    main()
