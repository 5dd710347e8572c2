"""The weights that the panel shares: a Gaussian for each guess at when they last changed.

Hypotheses are ordered by the age of the last change. After each task a little mass starts afresh
in the youngest, and some of each moves on to the next, where the two Gaussians are merged by their
moments. Nothing is pruned, so the filter is a smooth function of its inputs.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from margin_jax.calibrators.base import Scalar
from margin_jax.calibrators.panel_filter.prior import Prior


class Bank(NamedTuple):
    """Weights are in prior standard deviations from the prior mean, so they start at N(0, I)."""

    weight: Float[Array, " age"]
    mean: Float[Array, "age model feature"]
    covariance: Float[Array, "age model feature feature"]

    @classmethod
    def fresh(cls, prior: Prior, dtype: DTypeLike) -> Bank:
        """The prior, held by the oldest hypothesis: the start is not a change."""
        ages, (models, size) = len(prior.ageing) + 1, prior.mean.shape
        weight = jnp.full(ages, 1e-3, dtype).at[-1].set(1 - 1e-3 * (ages - 1))
        identity = jnp.broadcast_to(jnp.eye(size, dtype=dtype), (ages, models, size, size))
        return cls(weight, jnp.zeros((ages, models, size), dtype), identity)

    def observe(self, score: Array, information: Array, log_likelihood: Array) -> Bank:
        """One Newton step on each hypothesis, and Bayes' rule between them."""
        covariance = _inverse(_inverse(self.covariance) + information)
        mean = self.mean + (covariance * score[..., None, :]).sum(-1)
        weight = self.weight * jnp.exp(jnp.maximum(log_likelihood - log_likelihood.max(), -20))
        weight = weight / weight.sum() + 1e-12
        return Bank(weight, mean, covariance)

    def advance(self, prior: Prior, hazard: Scalar, drift: Scalar) -> Bank:
        """Let one task's time pass."""
        ages = len(self.weight)
        moves = jnp.diag(prior.ageing, -1) + jnp.diag(jnp.append(1 - prior.ageing, 1))
        # The extra row gathers every hypothesis: what a change starts from.
        flows = jnp.concatenate([moves, jnp.ones_like(moves[:1])]) * self.weight
        mass, mean, covariance = _merge(flows, self.mean, self.covariance)
        changed = _revert(mean[ages], covariance[ages], prior.renewal)
        mass = (1 - hazard) * mass[:ages]
        young = _merge(
            jnp.stack([mass[0], hazard + 1e-12])[None],
            jnp.stack([mean[0], changed[0]]),
            jnp.stack([covariance[0], changed[1]]),
        )
        weight, mean, covariance = (
            jnp.concatenate([first, rest[1:ages]])
            for first, rest in zip(young, (mass, mean, covariance), strict=True)
        )
        return Bank(weight, *_revert(mean, covariance, jnp.minimum(drift * prior.drift, 1)))


def _merge(flows: Array, mean: Array, covariance: Array) -> tuple[Array, Array, Array]:
    """The mass and moments of each row's mixture."""
    mass = flows.sum(1)
    share = (flows / mass[:, None])[..., None, None]
    merged = (share * mean[None]).sum(1)
    gap = mean[None] - merged[:, None]
    second = covariance[None] + gap[..., :, None] * gap[..., None, :]
    return mass, merged, (share[..., None] * second).sum(1)


def _revert(mean: Array, covariance: Array, share: Array) -> tuple[Array, Array]:
    """Redraw this share of each model's variance from the prior."""
    share = share[:, None].reshape((1,) * (mean.ndim - 2) + (-1, 1))
    identity = jnp.eye(mean.shape[-1], dtype=mean.dtype).reshape(
        (1,) * (mean.ndim - 1) + covariance.shape[-2:]
    )
    return jnp.sqrt(1 - share) * mean, covariance + share[..., None] * (identity - covariance)


def _inverse(matrix: Array) -> Array:
    """Invert small positive definite matrices by the sweep operator, which keeps them symmetric.

    For a stack of 8 × 8 matrices this is several times faster than calls to LAPACK.
    """
    size = matrix.shape[-1]
    position = jnp.arange(size).reshape((1,) * (matrix.ndim - 2) + (size,))

    def sweep(k: Array, a: Array) -> Array:
        row, here = jax.lax.dynamic_index_in_dim(a, k, -2, keepdims=False), position == k
        pivot = jax.lax.dynamic_index_in_dim(row, k, -1)
        row = jnp.where(here, -1, row)
        rest = jnp.where(here[..., :, None] | here[..., None, :], 0, a)
        return rest - row[..., :, None] * row[..., None, :] / pivot[..., None]

    return -jax.lax.fori_loop(0, size, sweep, matrix)
