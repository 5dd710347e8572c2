"""The weights that the panel shares: a Gaussian for each guess at when they last changed.

Hypotheses are ordered by the age of the last change. After each task a little mass starts afresh
in the youngest, and some of each moves on to the next, where the two Gaussians are merged by their
moments. Nothing is pruned, so the filter is a smooth function of its inputs.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from margin_jax.calibrators.base import Scalar
from margin_jax.calibrators.panel_filter.prior import Prior

FLOOR = 1e-9  # under each hypothesis's weight, so that none is ever ruled out
# A sure prediction that fails has a large score and no curvature. Unchecked, the long step would
# set the hypotheses apart, merging them would widen the covariance, and the next step be longer.
STRIDE = 1.0  # the longest step of one weight
GAP = 1.5  # the largest difference between hypotheses that merging counts


class Bank(NamedTuple):
    """Weights are in prior standard deviations from the prior mean, so they start at N(0, I)."""

    weight: Float[Array, " age"]
    mean: Float[Array, "age model feature"]
    covariance: Float[Array, "age model feature feature"]

    @classmethod
    def fresh(cls, prior: Prior, dtype: DTypeLike) -> Bank:
        """The prior, held by the oldest hypothesis: the start is not a change."""
        ages, (models, size) = len(prior.ageing) + 1, prior.mean.shape
        weight = np.append(np.full(ages - 1, FLOOR), 1)
        identity = jnp.broadcast_to(jnp.eye(size, dtype=dtype), (ages, models, size, size))
        return cls(jnp.asarray(weight, dtype), jnp.zeros((ages, models, size), dtype), identity)

    def observe(self, score: Array, information: Array, log_likelihood: Array) -> Bank:
        """A damped Newton step on each hypothesis, and Bayes' rule between them.

        With covariance P and information J, the gain is P / (1 + √tr (PJ)²). That needs no
        inverse. It is the Kalman gain if J has rank one or PJ is small, and otherwise the gain
        for somewhat less information, so it never overshoots.
        """
        product = jnp.matmul(self.covariance, information, precision="highest")
        norm = jnp.sqrt(jnp.maximum((product * product.mT).sum((-2, -1)), 1e-20))[..., None]
        step = (self.covariance * score[..., None, :]).sum(-1) / (1 + norm)
        mean = self.mean + jnp.clip(step, -STRIDE, STRIDE)
        learned = jnp.matmul(product, self.covariance, precision="highest")
        covariance = self.covariance - (learned + learned.mT) * (0.5 / (1 + norm[..., None]))
        weight = self.weight * jnp.exp(log_likelihood - log_likelihood.max())
        return Bank(weight / weight.sum() + FLOOR, mean, covariance)

    def advance(self, prior: Prior, hazard: Scalar, drift: Scalar) -> Bank:
        """Let one task's time pass."""
        changed = _revert(*self.overall(), prior.renewal[None])
        mean, covariance = (
            jnp.concatenate([new, old[:-1]]) for new, old in zip(changed, self[1:], strict=True)
        )
        kept = (1 - hazard) * self.weight
        arriving = jnp.append(hazard, kept[:-1] * prior.ageing)
        weight = arriving + kept * jnp.append(1 - prior.ageing, 1)
        share = (arriving / weight)[:, None, None]
        gap = mean - self.mean
        covariance += (1 - share[..., None]) * _apart(gap) - self.covariance
        merged = self.mean + share * gap, self.covariance + share[..., None] * covariance
        intercept = (np.arange(mean.shape[-1]) == 0)[None]
        wander = jnp.where(intercept, prior.level_drift[:, None], prior.drift[:, None])
        return Bank(weight, *_revert(*merged, drift * wander[None]))

    def overall(self) -> tuple[Array, Array]:
        """The mean and covariance over all hypotheses, with an age axis of length 1."""
        mean = self.average(self.mean)[None]
        return mean, self.average(self.covariance + _apart(self.mean - mean))[None]

    def average(self, by_age: Array) -> Array:
        """The weighted mean over the leading axis. So few additions fuse; a sum would not."""
        terms = [self.weight[age] * by_age[age] for age in range(len(by_age))]
        return sum(terms[1:], terms[0])


def _outer(vector: Array) -> Array:
    return vector[..., :, None] * vector[..., None, :]


def _apart(gap: Array) -> Array:
    return _outer(jnp.clip(gap, -GAP, GAP))


def _revert(mean: Array, covariance: Array, share: Array) -> tuple[Array, Array]:
    """Redraw this share of each weight's variance from the prior."""
    keep, identity = jnp.sqrt(1 - share), jnp.eye(mean.shape[-1], dtype=mean.dtype)[None, None]
    return keep * mean, _outer(keep) * covariance + share[..., None] * identity
