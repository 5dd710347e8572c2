"""Replaying a batch of streams fast: as one wide panel, and in tiles over the cores."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from margin_jax.calibrators.base import PyTree
from margin_jax.replay.backend import VECTOR, cores, in_threads
from margin_jax.replay.state import ReplayState
from margin_jax.stream import Stream

LANES = 256  # in a tile, so that the calibrator's state stays in a core's first cache
SMALL = 200_000  # responses; fewer are not worth a second thread


def fold(tree: PyTree, batch: tuple[int, ...]) -> PyTree:
    """``[*batch, ..., agent]`` to ``[..., batch × agent]``."""

    def move(x: jax.Array) -> jax.Array:
        x = jnp.moveaxis(x.reshape(math.prod(batch), *x.shape[len(batch) :]), 0, -2)
        return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])

    return jax.tree.map(move, tree)


def unfold(tree: PyTree, batch: tuple[int, ...], agents: int) -> PyTree:
    """The inverse of `fold`."""

    def move(x: jax.Array) -> jax.Array:
        x = jnp.moveaxis(x.reshape(*x.shape[:-1], math.prod(batch), agents), -2, 0)
        return x.reshape(*batch, *x.shape[1:])

    return jax.tree.map(move, tree)


def in_tiles(
    run: Callable[[Stream, ReplayState | None], PyTree], stream: Stream, state: ReplayState | None
) -> Any:
    """``run(stream, state)`` for a concrete batch, a few streams at a time on each core."""
    batch, slots = stream.batch_shape, stream.slots.confidence.shape[-1]
    count = math.prod(batch)
    if count < 2 or count * len(stream) * slots < SMALL:
        return run(stream, state)
    whole = VECTOR // math.gcd(VECTOR, slots)  # this many streams fill their vectors
    most = max(1, LANES // slots)
    size = min(most // whole * whole or most, -(-count // cores()))
    own = state is not None and state.tasks.ndim > 0
    inputs = jax.tree.map(
        lambda x: np.asarray(x).reshape(count, *x.shape[len(batch) :]),
        (stream, state if own else None),
    )
    lock, outputs = threading.Lock(), []

    def tile(first: int) -> None:
        rows = slice(min(first, count - size), first + size)  # the last one overlaps
        part, carried = jax.tree.map(lambda x: x[rows], inputs)
        with lock:  # so that only one thread compiles; the call returns before its work
            found = run(part, carried if own else state)
            if not outputs:
                outputs.append(
                    jax.tree.map(lambda x: _aligned((count, *x.shape[1:]), x.dtype), found)
                )
        for out, values in zip(jax.tree.leaves(outputs), jax.tree.leaves(found), strict=True):
            out[first : first + size] = np.asarray(values)[first - rows.start :]

    list(in_threads(tile, range(0, count, size), cores()))
    shaped = jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), outputs[0])
    return jax.device_put(shaped, may_alias=True)


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array that JAX can take over without a copy."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
