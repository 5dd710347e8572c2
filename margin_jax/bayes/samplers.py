"""NUTS and SVI as compiled functions of the data, so that equal shapes share one compilation."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo, constrain_fn, potential_energy

from margin_jax.bayes.counts import Tally

Model = Callable[..., None]
Sites = dict[str, Any]
WARMUP = 250
SVI_STEPS = 1500
_TRACING = threading.RLock()


class Target:
    """A model's posterior as a function of one unconstrained vector."""

    def __init__(self, model: Model, tally: Tally, fixed: Sites) -> None:
        def latent() -> Sites:
            trace = handlers.trace(handlers.seed(model, 0)).get_trace(tally, **fixed)
            return {
                name: biject_to(site["fn"].support).inv(site["value"])
                for name, site in trace.items()
                if site["type"] == "sample" and not site["is_observed"]
            }

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(latent))
        flat, self._unravel = ravel_pytree(zeros)
        self.size = flat.size
        self._call = (model, (tally,), fixed)

    def energy(self, point: Array) -> Array:
        """The negative log density."""
        return potential_energy(*self._call, self._unravel(point))

    def start(self, key: Array) -> Array:
        """A random point to start from."""
        return jax.random.uniform(key, (self.size,), minval=-1, maxval=1)

    def sites(self, point: Array) -> Sites:
        """The model's variables at a point."""
        return constrain_fn(*self._call, self._unravel(point), return_deterministic=True)


def compiled(chain: Callable[[Target, Array, Array, int], tuple[Array, Sites]]) -> Any:
    """Turn a sampler of points into a compiled one of a model's variables, safe in threads."""

    def run(
        tally: Tally, fixed: Sites, seed: Array, effort: Array, model: Model, draws: int, rate: bool
    ) -> tuple[Sites, Sites]:
        with _TRACING:  # NumPyro keeps one stack of handlers for all threads
            target = Target(model, tally, fixed)
            key = jax.random.wrap_key_data(seed, impl="threefry2x32")
            empty: tuple[Array, Sites] = (jnp.zeros((draws, 0)), {})
            points, stats = chain(target, key, effort, draws) if target.size else empty
            return _public(jax.vmap(target.sites)(points), rate), stats

    run.__name__, run.__doc__ = chain.__name__, chain.__doc__
    return jax.jit(run, static_argnums=(4, 5, 6))


@compiled
def nuts(target: Target, key: Array, effort: Array, draws: int) -> tuple[Array, Sites]:
    """One chain of NUTS. Each step of effort takes smaller steps and thins twice as much."""
    start, key = jax.random.split(key)
    init, transition = hmc(target.energy, algo="NUTS")
    # Claim a huge energy at the start, which the first small move then replaces with a true one.
    # Evaluating it here would compile the model's gradient a second time.
    state = init(
        ParamInfo(target.start(start), jnp.asarray(1e30, float), jnp.zeros(target.size)),
        WARMUP,
        step_size=0.005,
        target_accept_prob=1 - 0.15 / 4.0**effort,
        max_tree_depth=(7, 8),
        rng_key=key,
    )

    def advance(_: Array, carry: Any) -> Any:
        state = transition(carry[0])
        return state, carry[1] | state.diverging, carry[2] + state.num_steps

    def draw(state: Any, _: None) -> tuple[Any, Any]:
        repeats = jnp.where(state.i < WARMUP, 1, 2**effort)
        state, diverging, steps = jax.lax.fori_loop(0, repeats, advance, (state, False, 0))
        return state, (
            state.z,
            {
                "diverging": diverging,
                "n_steps": steps,
                "energy": state.energy,
                "acceptance_rate": state.accept_prob,
                "step_size": state.adapt_state.step_size,
            },
        )

    kept = jax.lax.scan(draw, state, length=WARMUP + draws)[1]
    return jax.tree.map(lambda x: x[WARMUP:], kept)


@compiled
def svi(target: Target, key: Array, effort: Array, draws: int) -> tuple[Array, Sites]:
    """Draws from a mean-field normal, fitted by Adam. Each step of effort doubles the steps."""
    start, key, last = jax.random.split(key, 3)
    steps = SVI_STEPS * 2**effort
    fraction = optax.cosine_decay_schedule(0.05, 1)
    optimiser = optax.chain(optax.clip(100.0), optax.adam(lambda i: fraction(i / steps), b2=0.99))

    def loss(guide: Array, noise: Array) -> Array:
        point = guide[0] + jnp.exp(guide[1]) * noise
        # Holding the guide's own density fixed removes noise that vanishes only on average.
        loc, log_scale = jax.lax.stop_gradient(guide)
        return target.energy(point) - jnp.sum(((point - loc) / jnp.exp(log_scale)) ** 2) / 2

    def step(i: Array, carry: Any) -> Any:
        guide, state = carry
        noise = jax.random.normal(jax.random.fold_in(key, i // 2), (target.size,)) * (i % 2 * 2 - 1)
        change, state = optimiser.update(jnp.nan_to_num(jax.grad(loss)(guide, noise)), state)
        return guide + change, state

    guide = jnp.stack([target.start(start), jnp.full(target.size, -1.0)])
    loc, log_scale = jax.lax.fori_loop(0, steps, step, (guide, optimiser.init(guide)))[0]
    noise = jax.random.normal(last, (draws, target.size))
    return loc[None] + jnp.exp(log_scale)[None] * noise, {}


SAMPLERS = {"nuts": nuts, "svi": svi}


@partial(jax.jit, static_argnums=(3, 4, 5))
def prior(tally: Tally, fixed: Sites, seed: Array, model: Model, draws: int, rate: bool) -> Sites:
    """Run the model forward."""

    def forward(key: Array) -> Sites:
        trace = handlers.trace(handlers.seed(model, key)).get_trace(tally, **fixed)
        return {
            name: site["value"]
            for name, site in trace.items()
            if site["type"] in ("sample", "deterministic") and not site.get("is_observed")
        }

    with _TRACING:
        keys = jax.random.split(jax.random.wrap_key_data(seed, impl="threefry2x32"), draws)
        return _public(jax.vmap(forward)(keys), rate)


def _public(sites: Sites, rate: bool) -> Sites:
    """Without the sampler's coordinates and, unless it is needed, the large ``rate``."""
    return {k: v for k, v in sites.items() if not k.startswith("_") and (rate or k != "rate")}
