"""Getting the most out of a CPU: wide vectors, and one tile of work on each core."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax

Item = TypeVar("Item")
Result = TypeVar("Result")

# XLA stops at 256 bits unless told otherwise. JAX takes options on an outermost `jit` only.
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
# One AVX-512 register of float32. LLVM leaves loops of fewer than two of them scalar.
VECTOR = 16


def on_cpu() -> bool:
    """Whether arrays go to the CPU, by default or under ``jax.default_device``."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return getattr(device, "platform", device or jax.default_backend()) == "cpu"


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """``map(work, items)`` on several threads; a compiled scan alone would use one core."""
    # Both settings belong to the calling thread.
    x64, device = jax.config.jax_enable_x64, jax.config.jax_default_device  # type: ignore[attr-defined]

    def run(item: Item) -> Result:
        with jax.enable_x64(x64), jax.default_device(device):
            return work(item)

    if threads <= 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        yield from pool.map(run, items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
