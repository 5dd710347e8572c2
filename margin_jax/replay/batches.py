"""Replaying a batch of streams on a CPU: a few streams at a time on each core."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from margin_jax.calibrators.base import Prediction
from margin_jax.replay.backend import VECTOR, cores, in_threads
from margin_jax.replay.state import ReplayState
from margin_jax.stream import Names, Responses, Stream

LANES = 256  # in a tile, so that the calibrator's state stays in a core's first cache

Replay = Callable[[Stream, ReplayState | None], tuple[Prediction, ReplayState, Any]]


def in_tiles(
    run: Replay, stream: Stream, state: ReplayState | None, fold: bool
) -> tuple[Prediction, ReplayState, None]:
    """``run(stream, state)`` for a concrete batch that is not empty.

    With ``fold``, agents never meet, so a tile's streams run as one wide panel, which vectorises.
    """
    batch, slots = stream.batch_shape, stream.slots.confidence.shape[-1]
    count = math.prod(batch)
    whole = VECTOR // math.gcd(VECTOR, slots)  # this many streams fill their vectors
    most = max(1, LANES // slots)
    size = min(most // whole * whole or most, -(-count // cores()))

    def flat(x: Any, depth: int = len(batch)) -> np.ndarray:
        inner = np.shape(x)[depth:]
        return np.broadcast_to(np.asarray(x), (*batch, *inner)).reshape(count, *inner)

    streams = jax.tree.map(flat, stream)
    states = state and jax.tree.map(lambda x: flat(x, state.tasks.ndim), state)
    lock = threading.Lock()
    outputs: list[Any] = []

    def tile(first: int) -> None:
        rows = slice(min(first, count - size), first + size)  # the last one overlaps
        part, carried = jax.tree.map(lambda x: x[rows], (streams, states))
        inputs = _folded(part, carried) if fold else (part, carried)
        with lock:  # so that only one thread compiles; the call returns before its work
            found = run(*inputs)[:2]
        found = jax.tree.map(np.asarray, found)
        if fold:
            prediction, values = jax.tree.map(
                lambda x: np.moveaxis(x.reshape(*x.shape[:-1], size, slots), -2, 0),
                (found[0], found[1].values),
            )
            tasks = np.full(size, len(stream), np.int32) + (carried.tasks if carried else 0)
            found = prediction, ReplayState(values, None, tasks, slots)
        with lock:
            if not outputs:
                outputs.extend(
                    jax.tree.map(lambda x: _empty((count, *x.shape[1:]), x.dtype), found)
                )
        for out, values in zip(jax.tree.leaves(outputs), jax.tree.leaves(found), strict=True):
            _copy(values[first - rows.start :], out[first : first + size])

    list(in_threads(tile, range(0, count, size), min(cores(), -(-count // size))))
    shaped = jax.tree.map(lambda x: x.reshape((*batch, *x.shape[1:])), outputs)
    prediction, last = jax.device_put(shaped, may_alias=True)
    return prediction, last, None


def _folded(stream: Stream, state: ReplayState | None) -> tuple[Stream, ReplayState | None]:
    """``[stream, ..., agent]`` as ``[..., stream × agent]``. XLA would copy value by value."""

    def fold(x: np.ndarray) -> np.ndarray:
        x = np.moveaxis(x, 0, -2)
        out = _empty(x.shape, jax.dtypes.canonicalize_dtype(x.dtype))
        _copy(x, out)
        return out.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])

    rows = Responses(fold(stream.slots.confidence), fold(stream.slots.correct), None, None, None)
    lanes = rows.confidence.shape[-1]
    if state is not None:
        values = jax.tree.map(fold, state.values)
        state = replace(state, values=values, tasks=state.tasks[0], n_agents=lanes)
    return Stream(rows, lanes, Names()), state


def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """Assign, moving each short row as one item where that is possible: twice as fast."""
    if source.dtype == target.dtype and source.ndim > 1 and source.strides[-1] == source.itemsize:
        row = np.dtype((np.void, source.shape[-1] * source.itemsize))
        source, target = source.view(row), target.view(row)
    target[...] = source


def _empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array aligned so that JAX can take it over without a copy."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
