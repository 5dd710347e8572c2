"""Log likelihoods of counts, up to constants, that stay accurate in float32.

The usual formulas subtract terms as large as the count, which leaves errors of whole nats at a
million rows. These measure the distance from the observed rate instead. Counts may be fractional.
"""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array


def beta_binomial(right: Array, count: Array, mean: Array, shrinkage: Array) -> Array:
    """ln B(k m + s, k (1 − m) + n − s) − ln B(k m, k (1 − m)), plus a function of s and n.

    With Stirling's formula and p = (k m + s) / (k + n), that is −n KL(s/n ‖ p) − k KL(m ‖ p)
    and terms of the size of a logarithm.

    >>> both = beta_binomial(1.0, 1.0, jnp.array([0.8, 0.2]), 10.0)
    >>> round(float(jnp.exp(both[0] - both[1])), 3)
    4.0
    """
    right, count, mean, shrinkage = jnp.broadcast_arrays(right, count, mean, shrinkage)
    prior = jnp.stack([shrinkage * mean, shrinkage * (1 - mean), shrinkage])
    seen = jnp.stack([right, count - right, count])
    excess = (mean * count - right) * shrinkage / (shrinkage + count)
    moved = jnp.stack([excess, -excess, jnp.zeros_like(excess)])
    # Expected at p, the data's counts are seen + moved and the prior's are prior - moved.
    data = jnp.where(seen > 0, seen * _log_ratio(seen, moved, prior + seen, count), 0)
    belief = prior * _log_ratio(prior, -moved, prior + seen, shrinkage)
    rest = _stirling(prior + seen) - _stirling(prior) - jnp.log1p(seen / prior) / 2
    return (data + belief + rest)[:2].sum(0) - rest[2]


def binomial(right: Array, count: Array, logits: Array) -> Array:
    """s ln σ(x) + (n − s) ln σ(−x), plus a function of s and n.

    >>> both = binomial(1.0, 1.0, jnp.log(jnp.array([4, 1 / 4])))
    >>> round(float(jnp.exp(both[0] - both[1])), 3)
    4.0
    """
    rarer = jnp.minimum(right, count - right)
    rate = (rarer + 0.5) / (count + 1)
    shift = jnp.where(rarer == right, logits, -logits) - jnp.log(rate / (1 - rate))
    return rarer * shift - count * jnp.log1p(rate * jnp.expm1(jnp.minimum(shift, 60)))


def _log_ratio(part: Array, change: Array, pooled: Array, size: Array) -> Array:
    """ln(1 + change / part). Near −1 that sum cancels, so it comes from the pooled counts."""
    used = part > 0
    part = jnp.where(used, part, 1)
    small = change > -part / 2
    direct = jnp.where(used & ~small, size * pooled / pooled[2:] / part, 1)
    return jnp.log1p(jnp.where(small, change / part, 0)) + jnp.log(direct)


def _stirling(x: Array) -> Array:
    """ln Γ(x) less Stirling's formula, to 1e-6: two steps up, then a continued fraction."""
    y = x + 2
    tail = 1 / 12 / (y + 1 / 30 / (y + 53 / 210 / (y + 195 / 371 / y)))
    return (x + 0.5) * jnp.log1p(1 / x) + (x + 1.5) * jnp.log1p(1 / (x + 1)) - 2 + tail
