"""Timing that treats every contender alike."""

import os
import platform
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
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
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    processor = named[1] if named else platform.processor() or platform.machine()
    device = jax.devices()[0]
    accelerator = f" on {jax.device_count()} × {device.device_kind}" * (device.platform != "cpu")
    return f"{os.cpu_count()} CPU cores ({processor}), JAX {jax.__version__}{accelerator}"
