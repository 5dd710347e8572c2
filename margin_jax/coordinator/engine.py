"""A calibrator lined up with named agents: it turns names into columns, and columns into names."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from margin_jax.calibrators.base import Calibrator
from margin_jax.coordinator.ledger import Record
from margin_jax.coordinator.messages import Decision
from margin_jax.coordinator.packing import Packing, pack
from margin_jax.coordinator.program import arranged_memo, arranged_state, compiled_step, layout_of
from margin_jax.errors import InputError
from margin_jax.replay import ReplayState
from margin_jax.stream.layout import MAX_AGENTS, check_size, name_rank

FIRST_COLUMNS = 32


class Lesson(NamedTuple):
    """Outcomes with their memo, packed for the compiled step."""

    packed: bytes
    in_parts: bool


class Engine:
    """Immutable: states go in and come out as packed vectors.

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
        rank = name_rank(filled)
        self._settings = pack((self._bound, np.arange(len(names)) if rank is None else rank))
        self._unknown = array("d", [math.nan] * len(names))
        self._no_labels = array("d", [-1] * (len(names) + 1))  # and then the context
        self._no_lesson = Lesson(bytes(8 * self.layout.memo.size) + bytes(self._unknown), False)
        self._memo_start = self.layout.state.size
        self._memo_end = self._memo_start + self.layout.memo.size
        self._steps: dict[bool, Any] = {}

    def joined(self, agents: Iterable[Any], answers: bool | None) -> Engine:
        """With columns for these agents too. Their number doubles when they run out."""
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
        return ReplayState(self.layout.state.unpack(values), None, np.int32(0), len(self.names))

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
        packed = self.memo(record) + self._spread(self._unknown, new)
        if len(new) < len(record.outcomes):
            earlier = {
                name: outcome
                for name, outcome in record.outcomes.items()
                if outcome is not None and name not in record.removed
            }
            if earlier:
                return Lesson(packed + self._spread(self._unknown, earlier), True)
        return Lesson(packed, False)

    def learn(self, values: np.ndarray, lesson: Lesson) -> np.ndarray:
        """The state after a lesson."""
        return self._step(values, lesson, self._unknown, self._no_labels)[: self._memo_start]

    def decide(
        self,
        values: np.ndarray,
        lesson: Lesson | None,
        stated: dict[str, float],
        labels: dict[str, int],
        context: int,
    ) -> tuple[np.ndarray, Record, Decision]:
        """Learn a lesson, then choose an agent. Gives the new state; the answer is left out."""
        answers = self._spread(self._no_labels, labels)
        answers[-1] = context
        out = self._step(values, lesson, self._spread(self._unknown, stated), answers)
        column, columns = self.column, len(self.names)
        start, end = self._memo_start, self._memo_end
        record = Record(dict.fromkeys(stated), out[start:end].tobytes(), columns)

        found = out[end:].tolist()
        chosen, probability, tied = found[:3]
        p = found[3 + columns :]
        calibrated = {name: p[column[name]] for name in stated}
        interval = None
        if self.layout.interval:
            low, high = p[columns:], p[2 * columns :]
            interval = {name: (low[column[name]], high[column[name]]) for name in stated}
        if chosen < 0 or (agent := self.names[int(chosen)]) is None:
            return out[:start], record, Decision(None, None, 0.0, (), (), calibrated, interval)
        best = labels.get(agent)
        backers = tuple([name for name, label in labels.items() if label == best]) or (agent,)
        rivals: tuple[str, ...] = ()
        if tied:
            rivals = tuple(x for x in stated if found[3 + column[x]] and x not in backers)
        decision = Decision(None, agent, probability, backers, rivals, calibrated, interval)
        return out[:start], record, decision

    def compiled(self, in_parts: bool) -> Any:
        """The compiled step, made now if need be."""
        if in_parts not in self._steps:
            self._steps[in_parts] = compiled_step(self.layout, in_parts)
        return self._steps[in_parts]

    def _step(
        self, values: np.ndarray, lesson: Lesson | None, stated: array, labels: array
    ) -> np.ndarray:
        packed, in_parts = lesson or self._no_lesson
        step = self.compiled(in_parts)
        parts: tuple[Any, ...] = (self._settings, values, packed, stated, labels)
        vector = np.frombuffer(b"".join(parts))
        with jax.enable_x64(True):
            return np.asarray(step(vector))

    def _spread(self, blank: array, values: Mapping[str, float]) -> array:
        row, column = blank[:], self.column
        for name, value in values.items():
            row[column[name]] = value
        return row

    def _index(self, kept: Iterable[int]) -> np.ndarray:
        index, kept = np.full(len(self.names), -1, np.int32), list(kept)
        index[kept] = kept
        return index


def columns_for(agents: int, columns: int = FIRST_COLUMNS) -> int:
    """How many columns to have for this many agents, given ``columns`` now."""
    check_size((agents,), agents)
    while columns < agents:
        columns *= 2
    return min(columns, MAX_AGENTS)
