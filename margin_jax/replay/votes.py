"""The choices of `margin_jax.selection` on many tasks at once, with the slots *first*.

Every operation then runs along the long last axis, which a CPU vectorises; a sum over the few
slots of one task is scalar.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from margin_jax.replay.backend import compiled, on_cpu, settled
from margin_jax.stream import Responses

# Up to this many slots, a loop over them is written out so that it fuses.
UNROLL = 32


@compiled(3)
def selected_agents(rows: Responses, rank: Array | None, weight: Array, summed: bool) -> Array:
    """``[..., task]``: the agent chosen by these weights, laid out like ``rows``, or -1."""
    *shape, slots = weight.shape
    if rank is not None and len(shape) > 1:
        rank = jnp.broadcast_to(rank[..., None, :], (*shape, rank.shape[-1]))
    tasks = math.prod(shape)
    # A block of tasks stays in cache. The last one overlaps the one before.
    size = min(tasks, max(16, (2**12 if on_cpu() else 2**24) // slots // 16 * 16))

    def block(index: Array, chosen: Array) -> Array:
        def cut(x: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(x.reshape(tasks, -1), index * size, size).T

        own, answer, agent = settled(jax.tree.map(cut, (weight, rows.answer, rows.agent)))
        order = None if rank is None else cut(rank) if rank.ndim > 1 else rank[:, None]
        if agent is not None:
            order = agent if order is None else jnp.take_along_axis(order, agent, 0)
        slot = winners(own, ~jnp.isnan(own), answer, order, summed)
        if agent is not None:
            slot = jnp.where(slot < 0, -1, jnp.take_along_axis(agent, slot[None], 0)[0])
        return jax.lax.dynamic_update_slice_in_dim(chosen, slot, index * size, 0)

    chosen = jnp.zeros(tasks, jnp.int32)
    if tasks:
        chosen = jax.lax.fori_loop(0, -(-tasks // size), block, chosen)
    return chosen.reshape(shape)


def winners(
    weight: Float[Array, "slot task"],
    present: Bool[Array, "slot task"],
    answer: Int[Array, "slot task"] | None,
    rank: Int[Array, "slot #task"] | None,
    summed: bool,
) -> Int[Array, " task"]:
    """The slot chosen on each task, or -1: by a vote if ``summed``, else by the highest weight."""
    slots = len(weight)
    eligible = present if answer is None else present & (answer >= 0)
    score = jnp.where(eligible, weight, 0)
    if summed:
        score = jnp.where(over_slots(jnp.maximum, score) > 0, score, eligible)
    if summed and answer is not None:
        each = score
        score = jax.lax.fori_loop(
            0,
            slots,
            lambda j, total: total + jnp.where(answer == answer[j][None], each[j][None], 0),
            jnp.zeros_like(each),
            unroll=slots <= UNROLL or 8,
        )
    score = jnp.where(eligible, score, -jnp.inf)
    best = over_slots(jnp.maximum, score)
    leaders = eligible & (score >= best - 4 * jnp.finfo(score.dtype).eps * jnp.abs(best))
    position = jnp.arange(slots, dtype=jnp.int32)[:, None]
    # The rank decides, and the low 13 bits recall the slot.
    key, nobody = position if rank is None else rank << 13 | position, jnp.iinfo(jnp.int32).max
    first = over_slots(jnp.minimum, jnp.where(leaders, key, nobody))[0]
    return jnp.where(first == nobody, -1, first & (2**13 - 1))


def chosen_outcome(
    chosen: Int[Array, " task"],
    correct: Float[Array, "slot task"],
    answer: Int[Array, "slot task"] | None,
) -> Float[Array, " task"]:
    """The outcome of each chosen answer: NaN if unknown, and 0 for an abstention."""
    known = ~jnp.isnan(correct)
    itself = jnp.arange(len(correct))[:, None] == chosen[None]
    judged = itself & known
    if answer is not None:
        # Failing its own, a verdict on any agent of the group is a verdict on its answer.
        group = answer == over_slots(jnp.maximum, jnp.where(itself, answer, -2))
        judged = jnp.where(over_slots(jnp.logical_or, judged), judged, group & known)
    total = over_slots(jnp.add, jnp.where(judged, correct, 0))
    mean = total / over_slots(jnp.add, judged.astype(correct.dtype))
    return jnp.where((chosen[None] < 0) & over_slots(jnp.logical_or, known), 0, mean)[0]


def over_slots(combine: Callable[[Any, Any], Array], values: Array) -> Array:
    """Fold the first axis in order, to length 1. The result never depends on the other sizes."""
    if len(values) <= UNROLL:
        total = values[:1]
        for i in range(1, len(values)):
            total = combine(total, values[i : i + 1])
        # Fused into a user that broadcasts it, the fold would be done again for every slot.
        return jax.lax.optimization_barrier(total)
    return jax.lax.fori_loop(
        1, len(values), lambda i, total: combine(total, values[i][None]), values[:1]
    )
