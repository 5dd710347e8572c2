"""Group rows into tasks, and number the tasks, agents and contexts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from margin_jax.errors import InputError
from margin_jax.io.matching import FILE, NONE, ROW, option
from margin_jax.io.rows import Labels, Rows, recode
from margin_jax.io.values import times
from margin_jax.stream import Names

NO_CONTEXT = "(none)"


class Index(NamedTuple):
    """Where each kept row belongs."""

    kept: np.ndarray | slice  # selects the rows that ``task`` and ``agent`` describe
    task: np.ndarray
    agent: np.ndarray
    context: np.ndarray | None  # [task]
    names: Names  # of the tasks, agents and contexts, the key, and a note on repeats


class Tasks(NamedTuple):
    """Each row's task, and what belongs to a task as a whole."""

    ids: Labels
    context: Labels | None  # codes by task, not by row


def group(rows: Rows, ids: Labels, context: Labels) -> Tasks:
    """Make tasks of the rows with one id. An id that recurs in another context is another task."""
    for role in ("task", "context"):
        lacking = [part.table.name for part in rows.parts if role not in part.positions]
        if rows.has(role) and lacking:
            raise InputError(f"{lacking[0]} has no {role} column, though other files have")
    if not rows.has("task") and rows.choices["context"] != FILE:
        _check_aligned(rows)
    if not len(context.values):
        return Tasks(_whole_numbers(ids), None)
    ids = _whole_numbers(ids)
    own, clash = _by_task(ids, context)
    if clash is None:
        names = pa.concat_arrays([context.values, pa.array([NO_CONTEXT], context.values.type)])
        return Tasks(ids, Labels(np.where(own < 0, len(context.values), own), names))
    if not rows.has("task") and rows.choices["context"] != FILE:
        raise _disagree(rows, "context", context, clash)
    if (blank := (context.codes < 0) & (ids.codes >= 0)).any():
        raise InputError(
            f"{rows.where(int(blank.argmax()), 'context')}: the context is empty, and task ids "
            "recur across contexts, so the task is unclear"
        )
    pairs = context.codes.astype(np.int64) * len(ids.values) + ids.codes
    coded = pa.array(pairs, mask=ids.codes < 0).dictionary_encode()
    own, local = np.divmod(coded.dictionary.to_numpy(), len(ids.values))
    slash = pa.scalar("/", ids.values.type)
    names = pc.binary_join_element_wise(context.values.take(own), ids.values.take(local), slash)
    return Tasks(Labels(coded.indices.fill_null(-1).to_numpy(), names), Labels(own, context.values))


def task_key(rows: Rows, tasks: Tasks, truth: Labels) -> Labels:
    """The key by task. Rows may leave it out, but may not disagree."""
    own, clash = _by_task(tasks.ids, truth)
    if clash is not None:
        raise _disagree(rows, "truth", truth, clash)
    return Labels(own, truth.values)


def index(
    rows: Rows,
    tasks: Tasks,
    agent: Labels,
    key: Labels,
    usable: np.ndarray,
    values: Mapping[str, np.ndarray],
) -> Index:
    """Number the tasks in order and the agents by name, leaving out those with no ``usable`` row.

    A row that repeats another's task, agent and ``values`` is dropped; one that differs is refused.
    """
    for role, labels in (("task", tasks.ids), ("agent", agent)):
        if (blank := usable & (labels.codes < 0)).any():
            raise InputError(f"{rows.where(int(blank.argmax()), role)}: the {role} is empty")
    kept: np.ndarray | slice = slice(None) if usable.all() else np.flatnonzero(usable)
    notes = {}
    if len(repeats := _repeats(rows, tasks.ids, agent, kept, values)):
        kept = np.delete(np.flatnonzero(usable), repeats)
        notes["repeated exactly"] = len(repeats)

    order = _in_order(rows, tasks.ids, _used(tasks.ids.codes[kept], len(tasks.ids.values)))
    task = _renumber(tasks.ids.codes[kept], order, len(tasks.ids.values))
    agent = by_name(Labels(agent.codes[kept], agent.values))
    names = Names(
        tuple(agent.values.to_pylist()), objects(tasks.ids.values.take(order)), notes=notes
    )
    if len(key.values):
        names = names._replace(truth=recode(key.codes[order], objects(key.values), None))
    context = None
    if tasks.context is not None:
        coded = pa.array(tasks.context.codes[order]).dictionary_encode()
        context = coded.indices.to_numpy()
        names = names._replace(contexts=tuple(objects(tasks.context.values.take(coded.dictionary))))
    return Index(kept, task, agent.codes, context, names)


def by_name(labels: Labels) -> Labels:
    """The values in use, sorted."""
    used = _used(labels.codes, len(labels.values))
    order = used[pc.sort_indices(labels.values.take(used)).to_numpy()]
    return Labels(_renumber(labels.codes, order, len(labels.values)), labels.values.take(order))


def objects(text: pa.Array) -> np.ndarray:
    """Arrow text as an array of Python strings."""
    return text.to_numpy(zero_copy_only=False)


def _used(codes: np.ndarray, count: int) -> np.ndarray:
    seen = np.zeros(count + 1, bool)
    seen[codes] = True
    return np.flatnonzero(seen[:-1])


def _renumber(codes: np.ndarray, order: np.ndarray, count: int) -> np.ndarray:
    if np.array_equal(order, np.arange(count)):
        return codes
    table = np.full(count, -1, np.int32)
    table[order] = np.arange(len(order))
    return recode(codes, table)


def _whole_numbers(ids: Labels) -> Labels:
    """Ids that are all whole numbers, without the ".0" that a column with gaps picks up."""
    if not pc.any(pc.ends_with(ids.values, ".0")).as_py():
        return ids
    if not pc.all(pc.match_substring_regex(ids.values, r"^\d+(\.0)?$")).as_py():
        return ids
    merged = pc.replace_substring(ids.values, ".0", "").dictionary_encode()
    return Labels(recode(ids.codes, merged.indices.to_numpy()), merged.dictionary)


def _check_aligned(rows: Rows) -> None:
    for part, size in zip(rows.parts, rows.sizes, strict=True):
        if size != rows.sizes[0] and rows.choices["task"] != ROW:
            raise InputError(
                f"{rows.parts[0].table.name} has {rows.sizes[0]:,} rows and {part.table.name} "
                f"{size:,}, and no column names the task; name one with {option('task')}, or "
                f"pair the rows from the top with {option('task', ROW)}"
            )


def _by_task(ids: Labels, column: Labels) -> tuple[np.ndarray, tuple[int, int] | None]:
    """Each task's code in a column, and two rows of one task that differ in it, if any do."""
    own = np.full(len(ids.values) + 1, -1, np.int32)
    if not len(column.values):
        return own[:-1], None
    np.maximum.at(own, ids.codes, column.codes)
    differs = own[ids.codes] != column.codes
    if differs.any() and (differs := differs & (column.codes >= 0) & (ids.codes >= 0)).any():
        row = int(differs.argmax())
        task = ids.codes[row]
        other = int(((ids.codes == task) & (column.codes == own[task])).argmax())
        return own[:-1], (min(row, other), max(row, other))
    return own[:-1], None


def _disagree(rows: Rows, role: str, column: Labels, clash: tuple[int, int]) -> InputError:
    first, second = (f"{column.name(row)} ({rows.where(row, role)})" for row in clash)
    remedy = "context" if rows.has("task") else "task"
    return InputError(
        f"one task has two values for its {role}: {first} and {second}; if these are different "
        f"tasks, tell them apart with {option(remedy)}; {option(role, NONE)} ignores the column"
    )


def _repeats(
    rows: Rows,
    ids: Labels,
    agent: Labels,
    kept: np.ndarray | slice,
    values: Mapping[str, np.ndarray],
) -> np.ndarray:
    """The positions, among the kept rows, of those that repeat an earlier one."""
    cell = ids.codes[kept].astype(np.int64) * len(agent.values) + agent.codes[kept]
    cells = len(ids.values) * len(agent.values)
    if cells <= 16 * len(cell):
        seen = np.zeros(cells, bool)
        seen[cell] = True
        distinct = np.count_nonzero(seen) == len(cell)
    else:
        distinct = bool(np.diff(np.sort(cell)).all())
    if distinct:
        return np.empty(0, int)
    order = np.argsort(cell, kind="stable")
    again = np.flatnonzero(np.diff(cell[order]) == 0)
    row = np.arange(len(rows))[kept]
    earlier, later = row[order[again]], row[order[again + 1]]
    for role, column in values.items():
        a, b = column[earlier], column[later]
        if (differs := (a != b) & ((a == a) | (b == b))).any():
            first, second = int(earlier[differs][0]), int(later[differs][0])
            raise InputError(
                f"agent {agent.name(first)} responds to task {ids.name(first)} twice, with "
                f"different values for {role}: {rows.where(first)} and {rows.where(second)}; "
                "remove one, or if ids restart in each benchmark name its column with "
                + option("context")
                + (f" or use {option('context', FILE)}" if len(rows.tables) > 1 else "")
            )
    return order[again + 1]


def _in_order(rows: Rows, ids: Labels, used: np.ndarray) -> np.ndarray:
    """The used tasks by their earliest time, and then by their first row."""
    first = np.full(len(ids.values) + 1, len(rows), np.int32)
    np.minimum.at(first, ids.codes, np.arange(len(rows), dtype=np.int32))
    order = used[np.argsort(first[used], kind="stable")]
    if not rows.has("time"):
        return order
    start = np.full(len(first), np.nan)
    np.fmin.at(start, ids.codes, times(rows))
    if (blank := np.isnan(start[order])).any():
        raise InputError(f"{rows.where(first[order[blank][0]], 'time')}: the time is empty")
    return order[np.argsort(start[order], kind="stable")]
