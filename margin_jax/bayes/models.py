"""The models: ordinary NumPyro functions of a `Tally`.

Agent i's accuracy in band k has the prior mean m = γ_i c̄_ik and the prior weight k_s::

    θ_ik   ~ Beta(k_s m, k_s (1 − m))           ln k_s ~ Normal(ln 100, 1.5)
    ln γ_i ~ Normal(μ, τ)                       μ ~ Normal(0, 0.5),  ln τ ~ Normal(ln 0.2, 1)

Sites whose names start with an underscore are the sampler's own coordinates; `fit` drops them.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro.distributions import LogNormal, Normal

from margin_jax.bayes.counts import Counts, Periods, Tally
from margin_jax.bayes.likelihoods import beta_binomial, binomial

SHRINKAGE_PRIOR = (math.log(100), 1.5)  # of ln k_s
LOWEST_CONFIDENCE = 0.01
KNEE = 0.95


def plain(tally: Tally, shrinkage: Any = None, factor: Any = None) -> None:
    """Constant accuracies. ``shrinkage`` (k_s) and ``factor`` (γ) are learned unless given."""
    mean, shrinkage = hierarchy(tally.total, shrinkage, factor)
    observe(tally.total, mean, shrinkage)


def discounted(tally: Tally, shrinkage: Any = None, factor: Any = None) -> None:
    """`plain` with a likelihood that forgets as MARGIN does. It is not a generative model."""
    plain(tally._replace(total=tally.recent), shrinkage, factor)


def drifting(tally: Tally, shrinkage: Any = None, factor: Any = None) -> None:
    """Accuracies that follow random walks: one shared by the panel, and one for each agent.

    In period t, ``logit θ_tik = b_ik + shared_t + own_ti``, where both walks average 0 over the
    log and ``b_ik ~ Normal(logit m, 1 / √(k_s m (1 − m) + ½))`` stands in for the Beta. Outcomes
    also share ``luck_t``, the mean difficulty of the period's tasks. Without it, a few tasks that
    every agent fails would pass for drift. ``accuracy`` is θ in the last period.
    """
    total, periods = tally.total, tally.periods
    mean, shrinkage = hierarchy(total, shrinkage, factor)
    rate = (total.right + 0.5) / (total.count + 1)
    hint = Hint(jax.scipy.special.logit(rate), total.count * rate * (1 - rate))
    spread = (shrinkage * mean * (1 - mean) + 0.5) ** -0.5
    base = normal("_base", jax.scipy.special.logit(mean), spread, hint)

    # The standard deviations, in logits, of 100 tasks' drift and of one task's difficulty.
    shared_scale = numpyro.sample("shared_scale", LogNormal(math.log(0.1), 1.25))
    own_scale = numpyro.sample("own_scale", LogNormal(math.log(0.05), 1.25))
    task_scale = numpyro.sample("task_scale", LogNormal(math.log(0.7), 1.0))

    # In the walk's modes all terms are independent. Draw shared + luck, then split it.
    hint = _mode_hints(periods, rate)
    own_sd = own_scale * jnp.sqrt(periods.variance)[:, None]
    walk = shared_scale**2 * periods.variance
    both = walk + task_scale**2
    common = normal("_common", 0.0, jnp.sqrt(both), hint.pooled(own_sd))
    shared = normal("_shared", common * walk / both, task_scale * jnp.sqrt(walk / both))
    own = normal("_own", 0.0, own_sd, hint._replace(guess=hint.guess - common[:, None]))

    common, shared, own = (
        jnp.matmul(periods.basis, modes, precision="highest") for modes in (common, shared, own)
    )
    logits = base[None] + (common[:, None] + own)[..., None]
    numpyro.factor("outcomes", binomial(periods.right, periods.count, logits).sum())
    numpyro.deterministic("shared_drift", shared)
    numpyro.deterministic("own_drift", own)
    numpyro.deterministic("rate", jax.nn.sigmoid(logits))
    numpyro.deterministic("accuracy", jax.nn.sigmoid(base + (shared[-1] + own[-1])[:, None]))


def hierarchy(counts: Counts, shrinkage: Any = None, factor: Any = None) -> tuple[Array, Array]:
    """Draw k_s and each agent's γ, unless given. Returns m (agent × band) and k_s."""
    if shrinkage is None:
        shrinkage = numpyro.sample("shrinkage", LogNormal(*SHRINKAGE_PRIOR))
    if factor is None:
        hint = _factor_hints(counts, shrinkage)
        spread = numpyro.sample("factor_spread", LogNormal(math.log(0.2), 1.0))
        centre = normal("_panel", 0.0, 0.5, hint.pooled(spread))
        numpyro.deterministic("panel_factor", jnp.exp(centre))
        factor = numpyro.deterministic("factor", jnp.exp(normal("_factor", centre, spread, hint)))
    return prior_mean(factor, counts.confidence), shrinkage


def prior_mean(factor: Any, confidence: Any) -> Array:
    """m = γ c̄ exactly up to 0.95, from where it bends smoothly towards 1. c̄ is at least 0.01.

    >>> prior_mean(jnp.array([1.25]), jnp.array([[0.0, 0.4, 1.0]]))
    Array([[0.0125   , 0.5      , 0.9928571]], dtype=float32)
    """
    mean = jnp.reshape(factor, (-1, 1)) * jnp.maximum(confidence, LOWEST_CONFIDENCE)
    past = jnp.clip(mean - KNEE, 0, 1000)
    return jnp.where(mean < KNEE, mean, 1 - (1 - KNEE) ** 2 / (1 - KNEE + past))


def observe(counts: Counts, mean: Array, shrinkage: Any) -> None:
    """Score the counts with θ integrated out, and record the Beta that `fit` draws θ from."""
    numpyro.factor("outcomes", beta_binomial(counts.right, counts.count, mean, shrinkage).sum())
    numpyro.deterministic("accuracy_a", shrinkage * mean + counts.right)
    numpyro.deterministic("accuracy_b", shrinkage * (1 - mean) + (counts.count - counts.right))


class Hint(NamedTuple):
    """A rough normal likelihood of a variable. It changes the sampler's speed, not the model."""

    guess: Any = 0.0
    precision: Any = 0.0

    def pooled(self, spread: Array) -> Hint:
        """The hint for the mean that the last axis scatters around."""
        weight = self.precision / (1 + self.precision * spread**2)
        return Hint((weight * self.guess).sum(-1) / (weight.sum(-1) + 1e-9), weight.sum(-1))


def normal(name: str, loc: Any, scale: Any, hint: Hint = Hint()) -> Array:  # noqa: B008
    """Draw from Normal(loc, scale) in units of the posterior that the hint implies.

    This is the non-centred form where data are few and the centred one where they are many, so
    neither has a funnel.
    """
    odds = hint.precision * scale**2
    pull = (hint.guess - loc) * odds / (1 + odds)
    stretch = jnp.sqrt(1 + odds)
    unit = numpyro.sample(name, Normal(-pull * stretch / scale, stretch))
    return loc + pull + unit * scale / stretch


def _factor_hints(counts: Counts, shrinkage: Any) -> Hint:
    """Weighted least squares for ln γ, in which a band is worth at most k_s + 1 outcomes."""
    stated = jnp.maximum(counts.confidence, LOWEST_CONFIDENCE)
    rough = (counts.right.sum(-1) + 0.5) / ((counts.count * stated).sum(-1) + 0.5)
    miss = 1 - jnp.minimum(rough[:, None] * stated, 0.85)
    weight = (shrinkage + 1) / (counts.count + shrinkage) / miss
    right, expected = ((weight * x).sum(-1) for x in (counts.right, counts.count * stated))
    return Hint(jnp.log((right + 0.5) / (expected + 0.5)), right)


def _mode_hints(periods: Periods, rate: Array) -> Hint:
    """One Newton step from constant rates, for each mode of each agent's logits."""
    surprise = (periods.right - periods.count * rate[None]).sum(-1)
    information = (periods.count * (rate * (1 - rate))[None]).sum(-1)
    precision = periods.basis.T**2 @ information
    return Hint(periods.basis.T @ surprise / (precision + 1e-9), precision)
