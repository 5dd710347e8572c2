"""One stream through ``mj.replay``, beside a per-task NumPy loop and a Numba loop.

    python -m experiments.benchmarks.replay [--tasks 12000] [--agents 18] [--bands 3]

Every contender starts from float32 NumPy arrays and uses one core.
"""

import argparse

import numpy as np

import margin_jax as mj
from experiments.benchmarks import loops
from experiments.benchmarks.timing import hardware, race
from experiments.pages import markdown, show


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--tasks", 12_000), ("--agents", 18), ("--bands", 3)):
        parser.add_argument(name, type=int, default=default)
    args = parser.parse_args()
    scenario = mj.simulation.PRESETS["shift"].with_agents(args.agents)
    sample = scenario.sample(0, tasks=args.tasks)
    # Unnamed, so that every contender breaks ties by position.
    stream = mj.Stream.from_arrays(sample.confidence, sample.correct, sample.answer)
    margin, midpoints = mj.Margin(bands=args.bands), loops.band_midpoints(args.bands)
    log = (stream.confidence, stream.correct, margin.alpha)

    times = race(
        {
            "mj.replay": lambda: mj.replay(margin, stream).calibrated,
            "Numba": lambda: loops.numba_replay(*log, midpoints),
            "mj.replay, selected": lambda: mj.replay(margin, stream).selected,
            "Numba, selected": lambda: loops.numba_select(
                loops.numba_replay(*log, midpoints), stream.answer
            ),
        },
        repeats=200,
    )
    times |= race({"NumPy": lambda: loops.numpy_replay(*log, args.bands)}, repeats=2)
    for rival in ("Numba", "NumPy"):
        np.testing.assert_allclose(times[rival].result, times["mj.replay"].result, atol=1e-5)
    agree = np.mean(times["Numba, selected"].result == times["mj.replay, selected"].result)
    assert agree > 0.999, agree  # rounding may flip a near-tie

    rows = []
    for name, (first, best, _) in times.items():
        ours = times["mj.replay, selected" if "selected" in name else "mj.replay"].best
        rows.append([name, f"{first:.2f} s", f"{best * 1e3:.2f} ms", f"{best / ours:.2f}"])
    show(
        "benchmarks.replay",
        markdown(["", "first call", "best", "ratio"], rows),
        f"{args.tasks:,} tasks × {args.agents} agents, {args.bands} bands; {hardware()}.",
    )


if __name__ == "__main__":
    main()
