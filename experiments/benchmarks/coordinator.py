"""Decide plus observe, one task at a time, against the same job written in NumPy.

Run as ``python -m experiments.benchmarks.coordinator``. The responses are random.
"""

import threading
import time
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import margin_jax as mj
from experiments.benchmarks.timing import hardware, race
from experiments.pages import markdown, show
from margin_jax.coordinator.ledger import Ledger, Record
from margin_jax.coordinator.messages import (
    Decision,
    decision,
    read_outcomes,
    read_responses,
    read_task,
)


class Choice(NamedTuple):
    answer: str
    calibrated: dict[str, float]


Tasks = list[tuple[dict[str, tuple[str, float]], dict[str, bool]]]


class NumpyMargin:
    """MARGIN at its defaults and its vote, vectorised over a task's agents, for a fixed panel."""

    def __init__(self, agents: list[str]) -> None:
        self.row = {name: i for i, name in enumerate(agents)}
        self.accuracy = np.tile((np.arange(3) + 0.5) / 3, (len(agents), 1))
        self.confidence, self.count = self.accuracy.copy(), np.zeros((len(agents), 3))
        self.lock = threading.Lock()

    def predict(self, names: Iterable[str], stated: Sequence[float]) -> tuple[list[float], Any]:
        c, rows = np.array(stated), np.array([self.row[name] for name in names])
        cell = rows * 3 + np.minimum((c * 3).astype(np.intp), 2)
        count = self.count.take(rows, 0)
        right = np.vecdot(count, self.accuracy.take(rows, 0))
        claimed = np.vecdot(count, self.confidence.take(rows, 0))
        overall = np.where(claimed > 0, right / np.maximum(claimed, 1e-12), 1)
        own = self.accuracy.take(cell) / np.maximum(self.confidence.take(cell), 1e-12)
        n = self.count.take(cell)
        return np.minimum(c * (n * own + 100 * overall) / (n + 100), 1).tolist(), (cell, c)

    def update(self, names: Iterable[str], memo: Any, outcomes: dict[str, Any]) -> None:
        o = np.array([outcomes.get(name, np.nan) for name in names], float)
        known = o >= 0
        cell, c, o = memo[0][known], memo[1][known], o[known]
        for table, value in ((self.accuracy, o), (self.confidence, c)):
            old = table.take(cell)
            table.put(cell, old + 0.04 * (value - old))
        self.count.put(cell, self.count.take(cell) + 1)


def tally(answers: Iterable[Any], weights: list[float]) -> dict[Any, float]:
    votes: dict[Any, float] = {}
    for answer, weight in zip(answers, weights, strict=True):
        votes[answer] = votes.get(answer, 0) + weight
    return votes


class Bare(NumpyMargin):
    """The arithmetic alone: no checks, lock, ties, guard against repeats or bound on memory."""

    def __init__(self, agents: list[str]) -> None:
        super().__init__(agents)
        self.pending: dict[int, Any] = {}

    def decide(self, task: int, responses: dict[str, tuple[str, float]]) -> Choice:
        answers, stated = zip(*responses.values(), strict=True)
        p, memo = self.predict(responses, stated)
        self.pending[task] = (responses, memo)
        votes = tally(answers, p)
        return Choice(max(votes, key=votes.__getitem__), dict(zip(responses, p, strict=True)))

    def observe(self, task: int, outcomes: dict[str, bool]) -> None:
        self.update(*self.pending.pop(task), outcomes)


class SameJob(NumpyMargin):
    """The same arithmetic, with the coordinator's own checks and bookkeeping around it."""

    def __init__(self, agents: list[str]) -> None:
        super().__init__(agents)
        self.ledger = Ledger(10_000)

    def decide(self, task: int, responses: dict[str, tuple[str, float]]) -> Decision:
        stated, labels = read_responses(read_task(task), responses)
        with self.lock:
            self.ledger.check_new(task)
            p, memo = self.predict(stated, list(stated.values()))
            self.ledger.open(task, Record(dict.fromkeys(stated), len(stated), memo, 0))
        votes = tally(labels.values(), p)
        best = max(votes.values())
        leaders = [name for name, label in labels.items() if votes[label] == best]
        return decision((leaders, dict(zip(stated, p, strict=True)), None), responses, labels, 0)

    def observe(self, task: int, outcomes: dict[str, bool]) -> None:
        given = read_outcomes(read_task(task), outcomes)
        with self.lock:
            new, repeated = self.ledger.sift(task, given)
            record = self.ledger.pending[task]
            self.update(record.outcomes, record.memo, new)
            self.ledger.settle(task, new, repeated, len(given))


def random_tasks(count: int, agents: list[str], responding: int) -> Tasks:
    rng = np.random.default_rng(0)
    tasks = []
    for _ in range(count):
        names = [agents[i] for i in np.sort(rng.permutation(len(agents))[:responding])]
        stated = rng.uniform(0.3, 1, responding)
        right = rng.random(responding) < 0.8 * stated
        answers = np.where(right, "A", rng.choice(list("BCD"), responding)).tolist()
        responses = dict(zip(names, zip(answers, stated.tolist(), strict=True), strict=True))
        tasks.append((responses, dict(zip(names, right.tolist(), strict=True))))
    return tasks


def serve(coordinator: Any, tasks: Tasks) -> Any:
    """Decide and observe every task, and give the last decision."""
    start = time.monotonic_ns()  # new ids in every round
    for task, (responses, outcomes) in enumerate(tasks, start):
        last = coordinator.decide(task, responses)
        coordinator.observe(task, outcomes)
    return last


def main() -> None:
    rows = []
    for responding, total in ((18, 18), (3, 3), (48, 48), (3, 500)):
        agents = [f"model-{i:03}" for i in range(total)]
        contenders = {
            "NumPy, same job": SameJob(agents),
            "NumPy, arithmetic alone": Bare(agents),
            "Coordinator(Margin)": mj.Coordinator(mj.Margin()),
        }
        if total == 18:
            contenders["Coordinator(PanelFilter)"] = mj.Coordinator(mj.PanelFilter())
        everyone, tasks = random_tasks(1, agents, total), random_tasks(50, agents, responding)
        first = race({name: partial(serve, c, everyone) for name, c in contenders.items()}, 1)
        timings = race({name: partial(serve, c, tasks) for name, c in contenders.items()}, 100)

        same_job, bare, ours, *_ = timings.values()
        for other in (same_job.result, bare.result):
            assert other.answer == ours.result.answer
            found, expected = ([*r.calibrated.values()] for r in (ours.result, other))
            np.testing.assert_allclose(found, expected, atol=1e-12, rtol=0)
        rows += [
            [
                f"{responding} of {total}",
                name,
                f"{best / len(tasks) * 1e6:,.0f}",
                f"{same_job.best / best:.2f}",
                f"{first[name].first:.2f}",
            ]
            for name, (_, best, _) in timings.items()
        ]
    header = ["responding", "implementation", "µs a task", "relative speed", "first task, s"]
    show("benchmarks.coordinator", markdown(header, rows), f"{hardware()}.")


if __name__ == "__main__":
    main()
