"""Temperature scaling of each agent's whole distribution."""

from __future__ import annotations

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from margin_jax.pooling.opinions import Opinions, log_score

# In steps of 9%. The nearest to 1 come first, and so win ties.
TEMPERATURES = 2.0 ** (np.array(sorted(range(-24, 65), key=abs)) / 8)


@jax.jit
def fit_temperatures(seeds: Opinions) -> Array:
    """``[agent]``: the T, from 1/8 to 256, at which ``p^(1/T)`` has the best log score.

    >>> from margin_jax.pooling import Forecasts
    >>> seeds = Forecasts.from_arrays([[[0.9, 0.1]]] * 4, truth=[0, 0, 0, 1]).opinions
    >>> print(fit_temperatures(seeds))
    [2.]
    """

    def total(temperature: Array) -> Array:
        scaled = scale_temperatures(seeds, jnp.full(seeds.n_agents, temperature))
        return seeds.by_agent(log_score(scaled.of_truth()) * seeds.known[:, None])

    grid = jnp.asarray(TEMPERATURES, seeds.probability.dtype)
    return grid[jax.lax.map(total, grid).argmax(0)]


@jax.jit
def scale_temperatures(opinions: Opinions, temperatures: Array) -> Opinions:
    """Replace each response by ``p^(1/T)``, renormalised, with p first floored at 1e-6."""
    logits = log_score(opinions.probability) / temperatures[opinions.agent][..., None]
    scaled = jax.nn.softmax(logits, where=opinions.offered[:, None])
    return replace(opinions, probability=scaled * opinions.present[..., None])
