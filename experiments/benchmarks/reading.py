"""Time ``mj.read`` beside pandas, from a file to ``[task, agent]`` arrays, and ``write_csv``."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv

import margin_jax as mj
from experiments.benchmarks.timing import hardware, race
from experiments.pages import markdown, show

AGENTS = 20


def simulated_log(rows: int, digits: int) -> pd.DataFrame:
    """A tidy log of a full panel, with confidences rounded to so many digits."""
    rng = np.random.default_rng(0)
    task, agent = np.divmod(np.arange(rows), AGENTS)
    confidence = rng.uniform(0.3, 1, rows).round(digits)
    correct = rng.random(rows) < confidence
    names = pd.Categorical.from_codes
    return pd.DataFrame(
        {
            "task": names(task, [f"q{i:07}" for i in range(task[-1] + 1)]),
            "context": names(task * 10 // (task[-1] + 1), [f"subject-{i}" for i in range(10)]),
            "agent": names(agent, [f"model-{i:02}" for i in range(AGENTS)]),
            "confidence": confidence,
            "correct": correct.astype(int),
            "answer": names(np.where(correct, 0, rng.integers(1, 4, rows)), list("ABCD")),
        }
    )


def pivoted(load: Callable[[], pd.DataFrame]) -> np.ndarray:
    """The same arrays by hand, with none of the reader's checks."""
    log = load()
    log["answer"] = pd.factorize(log["answer"])[0]
    wide = log.pivot(index="task", columns="agent", values=["confidence", "correct", "answer"])
    return wide["confidence"].to_numpy()


def measure(job: str, contenders: dict[str, Callable[[], object]], repeats: int) -> list[list[str]]:
    """Each contender's time, and its ratio to the first. All must give the same result."""
    timings = race(contenders, repeats)
    ours, rows = next(iter(timings.values())), []
    for name, timing in timings.items():
        if ours.result is not None:
            np.testing.assert_allclose(timing.result, ours.result, rtol=1e-12)
        best = min(timing.first, timing.best)
        rows.append([job, name, f"{best:.2f}", f"{best / min(ours.first, ours.best):.1f}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--digits", type=int, default=2, help="15 makes every confidence distinct")
    parser.add_argument("--repeats", type=int, default=1)
    args = parser.parse_args()
    log = simulated_log(args.rows, args.digits)
    with tempfile.TemporaryDirectory() as folder:
        csv, parquet = Path(folder, "log.csv"), Path(folder, "log.parquet")
        unquoted = pyarrow.csv.WriteOptions(quoting_style="none")  # as `to_csv` writes, but sooner
        pyarrow.csv.write_csv(pyarrow.table(log), csv, unquoted)
        log.astype(dict.fromkeys(["task", "context", "agent", "answer"], str)).to_parquet(parquet)
        reading = {
            "mj.read": lambda: mj.read(csv).confidence,
            "read_csv + pivot": partial(pivoted, partial(pd.read_csv, csv)),
            "read_csv (pyarrow) + pivot": partial(
                pivoted, partial(pd.read_csv, csv, engine="pyarrow")
            ),
        }
        rows = measure("reading CSV", reading, args.repeats)
        reading = {
            "mj.read": lambda: mj.read(parquet).confidence,
            "read_parquet + pivot": partial(pivoted, partial(pd.read_parquet, parquet)),
        }
        rows += measure("reading Parquet", reading, args.repeats)
        tenth = log.iloc[: args.rows // 10]
        writing = {
            "write_csv": partial(mj.io.write_csv, tenth, csv),
            "to_csv": partial(tenth.to_csv, csv, index=False),
        }
        rows += measure("writing a tenth as CSV", writing, args.repeats)
    table = markdown(["job", "with", "seconds", "÷ ours"], rows)
    show("benchmarks.reading", table, f"{args.rows:,} rows; {hardware()}.")


if __name__ == "__main__":
    main()
