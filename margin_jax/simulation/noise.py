"""Random numbers addressed by (seed, task, agent, purpose), with no state to carry.

Each draw is a hash of its address, so a seed gives the same numbers in any tile, on any device
and in any order. The hash is a few integer operations, which fuse into the surrounding loop.
"""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

GOLDEN = 0x9E3779B9
# Φ⁻¹((1 + x) / 2) / x as a polynomial in -ln(1 - x²), by least squares; highest power first.
QUANTILE = (
    6.2249628e-10, -4.3236543e-08, 1.2421040e-06, -1.8618637e-05, 1.4380705e-04,
    -3.2170620e-04, -3.1951065e-03, 1.6324850e-02, 3.2810202e-01, 1.2533154e00,
)  # fmt: skip


def mix(x: Array) -> Array:
    """MurmurHash3's finaliser: a bijection of 32 bits in which every bit moves every other."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def task_key(seed: Array, task: Array) -> Array:
    """One key for each task of a run. No two tasks of a run share one."""
    key = mix(seed + np.uint32(GOLDEN))
    return mix(mix(task.astype(jnp.uint32) ^ key) + mix(key))


def agent_key(seed: Array, agent: Array) -> Array:
    """One key for each agent of a run."""
    return mix(mix(~seed) + agent.astype(jnp.uint32))


def uniform(key: Array, purpose: int) -> Array:
    """A float32 strictly between 0 and 1, independent from one key or purpose to the next."""
    bits = mix(key + np.uint32(purpose * GOLDEN % 2**32))
    return ((bits >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23


def normal(key: Array, purpose: int) -> Array:
    """A standard normal float32, by inversion. Its distribution is within 1e-6 of Φ.

    ``jax.lax.erf_inv`` would do, but it does not vectorise on a CPU.
    """
    x = 2 * uniform(key, purpose) - 1
    w = -jnp.log((1 - x) * (1 + x))
    total = jnp.full_like(w, QUANTILE[0])
    for term in QUANTILE[1:]:
        total = total * w + term
    return x * total


def normal_cdf(x: Array) -> Array:
    """Φ, accurate to float32's spacing near 1."""
    return jnp.clip(0.5 + 0.5 * jax.lax.erf(x * math.sqrt(0.5)), 0, 1)
