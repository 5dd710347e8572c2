"""Timing that treats every contender alike."""

import os
import platform
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax


class Timing(NamedTuple):
    first: float  # seconds for the first call, compilation included
    best: float  # seconds for the fastest later call
    result: Any


def race(contenders: Mapping[str, Callable[[], Any]], repeats: int = 7) -> dict[str, Timing]:
    """Time the contenders in turn, round after round, so that noise falls on all of them."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    results = {}
    for _ in range(repeats + 1):
        for name, run in contenders.items():
            start = time.perf_counter()
            results[name] = jax.block_until_ready(run())
            seconds[name].append(time.perf_counter() - start)
    return {name: Timing(s[0], min(s[1:]), results[name]) for name, s in seconds.items()}


def hardware() -> str:
    """What the figures were measured on."""
    return (
        f"{os.cpu_count()} CPU cores ({platform.machine()}), JAX {jax.__version__} on "
        f"{jax.device_count()} × {jax.devices()[0].device_kind}"
    )
