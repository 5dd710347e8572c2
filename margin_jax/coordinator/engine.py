"""A calibrator lined up with named agents: it turns names into columns, and columns into names."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from margin_jax.calibrators.base import Calibrator
from margin_jax.coordinator.ledger import Record
from margin_jax.coordinator.messages import Scores
from margin_jax.coordinator.packing import Packing, pack
from margin_jax.coordinator.program import Step, arranged_memo, arranged_state, layout_of
from margin_jax.errors import InputError
from margin_jax.replay import ReplayState
from margin_jax.stream.layout import MAX_AGENTS, check_size

# Outcomes with their memo, packed for the compiled step, and whether earlier ones came before.
Lesson = tuple[bytes, bool]
_DUE = bytes(array("d", [1]))


class Engine:
    """States go in and come out as packed vectors; an engine holds none.

    Args:
        names: The agent in each column, or None where the column is spare. Spare columns hold
            agents that never respond, so a newcomer can take one without a new compilation.
        answers: Whether responses come with answers; None before the first.
    """

    def __init__(
        self, calibrator: Calibrator, names: Sequence[str | None], answers: bool | None
    ) -> None:
        self.calibrator, self.names, self.answers = calibrator, tuple(names), answers
        self.column = {name: i for i, name in enumerate(names) if name is not None}
        filled = [f"\0spare {i}" if name is None else name for i, name in enumerate(names)]
        self._bound = calibrator.bind(filled)
        self.layout = layout_of(Packing.of(self._bound), len(names), bool(answers))
        self._settings = pack(self._bound).tobytes()
        self._unknown = array("d", [math.nan] * len(names))
        self._no_labels = array("d", [-1] * (len(names) + 1))  # and then the context
        self._no_lesson = (bytes(8 + 8 * self.layout.memo.size) + bytes(self._unknown), False)
        self._memo_start = self.layout.state.size
        self._memo_end = self._memo_start + self.layout.memo.size
        self._steps: dict[bool, Step] = {}

    def joined(self, agents: Iterable[Any], answers: bool | None) -> Engine:
        """With columns for these agents too. Their number at least doubles when they run out."""
        new = [name for name in agents if name not in self.column]
        for name in new:
            if not isinstance(name, str):
                raise InputError(f"an agent's name is a string, not {name!r}")
        names = list(self.names)
        names += [None] * (columns_for(len(self.column) + len(new), len(names)) - len(names))
        for name, spare in zip(new, [i for i, x in enumerate(names) if x is None], strict=False):
            names[spare] = name
        return Engine(self.calibrator, names, answers)

    def arrange(self, state: ReplayState | None, kept: Iterable[int]) -> np.ndarray:
        """The packed state with these columns of ``state`` where they are, and the rest fresh."""
        return arranged_state(self._bound, state, self._index(kept))

    def unpack(self, values: np.ndarray) -> ReplayState:
        """A packed state as `arrange` takes it, spare columns included."""
        tasks: Any = np.int32(0)
        return ReplayState(self.layout.state.unpack(values), None, tasks, len(self.names))

    def export(self, values: np.ndarray) -> Any:
        """The calibrator's own state for the named agents alone."""
        bound, index = self.calibrator.bind(list(self.column)), np.array([*self.column.values()])
        layout = layout_of(Packing.of(bound), len(index), bool(self.answers))
        return layout.state.unpack(arranged_state(bound, self.unpack(values), index))

    def memo(self, record: Record) -> bytes:
        """A task's memo for today's columns, as if those who have left had not responded."""
        if record.columns == len(self.names) and not record.vacated:
            return record.memo
        old = layout_of(self.layout.calibrator, record.columns, self.layout.answers)
        index = self._index(set(range(record.columns)).difference(record.vacated))
        return arranged_memo(self._bound, old, record.memo, index)

    def lesson(self, record: Record, new: Mapping[str, float]) -> Lesson:
        """What the calibrator is to learn from a task's new outcomes."""
        packed = _DUE + self.memo(record) + self._spread(self._unknown, new)
        if record.waiting < len(record.outcomes):
            earlier = {
                name: outcome
                for name, outcome in record.outcomes.items()
                if outcome is not None and name not in record.removed
            }
            if earlier:
                return packed + self._spread(self._unknown, earlier), True
        return packed, False

    def learn(self, values: np.ndarray, lesson: Lesson) -> np.ndarray:
        """The state after a lesson."""
        out = self.prepare(lesson)(
            self._settings, values, lesson[0], self._unknown, self._no_labels
        )
        return out[: self._memo_start]

    def predict(
        self,
        values: np.ndarray,
        lesson: Lesson | None,
        stated: dict[str, float],
        labels: dict[str, int],
        context: int,
    ) -> tuple[np.ndarray, Record, Scores]:
        """Learn a lesson, then score a task. The new state comes first."""
        answers = self._spread(self._no_labels, labels)
        answers[-1] = context
        lesson, row = lesson or self._no_lesson, self._spread(self._unknown, stated)
        out = self.prepare(lesson)(self._settings, values, lesson[0], row, answers)
        column, columns = self.column, len(self.names)
        start, end = self._memo_start, self._memo_end
        record = Record(dict.fromkeys(stated), len(stated), out[start:end].tobytes(), columns)

        found = out[end:].tolist()
        leaders: list[Any] = list(compress(self.names, found))
        p = found[columns:]
        calibrated = {name: p[column[name]] for name in stated}
        interval = None
        if self.layout.interval:
            low, high = p[columns:], p[2 * columns :]
            interval = {name: (low[column[name]], high[column[name]]) for name in stated}
        return out[:start], record, (leaders, calibrated, interval)

    def prepare(self, lesson: Lesson) -> Step:
        """The step that can learn this lesson, compiled now if need be."""
        _, in_parts = lesson
        if in_parts not in self._steps:
            self._steps[in_parts] = Step(self.layout, in_parts)
        return self._steps[in_parts]

    def _spread(self, blank: array, values: Mapping[str, float]) -> array:
        row, column = blank[:], self.column
        for name, value in values.items():
            row[column[name]] = value
        return row

    def _index(self, kept: Iterable[int]) -> np.ndarray:
        index, kept = np.full(len(self.names), -1, np.int32), list(kept)
        index[kept] = kept
        return index


def columns_for(agents: int, columns: int = 0) -> int:
    """How many columns to have for this many agents, given ``columns`` now."""
    check_size((agents,), agents)
    if 0 < columns >= agents:
        return columns
    return min(max(2 * columns, (agents + 11) // 8 * 8), MAX_AGENTS)  # at least 4 to spare
