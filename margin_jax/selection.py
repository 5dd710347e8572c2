"""Choosing an answer, and the references that a choice is judged against.

Agents who give the same answer form a group. The group with the highest score wins, and a tie
goes to the first agent by name. With no group, the choice abstains and the task scores 0.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from margin_jax.calibrators.base import Panel
from margin_jax.stream import Stream
from margin_jax.stream.layout import AnyArray


class Selection(NamedTuple):
    """The choice on each task. Outcomes are NaN where unknown; average them with ``nanmean``."""

    agent: Int[Array, "*batch task"]  # one who gave the chosen answer; -1 to abstain
    tied: Bool[Array, "*batch task"]  # whether another answer scored as high
    outcome: Float[Array, "*batch task"]  # of the chosen answer
    fair_outcome: Float[Array, "*batch task"]  # its expectation if ties were broken at random


def vote(weight: Float[Array, " agent"], panel: Panel) -> Float[Array, " agent"]:
    """On one task, the summed weight behind each agent's answer; a count if all weights are 0."""
    weight = jnp.where(panel.answered, weight, 0)
    weight = jnp.where(jnp.any(weight > 0), weight, 1)
    if panel.answer is None:
        return weight
    return jnp.where(panel.agreement, weight[:, None], 0).sum(0)


def choose(
    score: Float[Array, " agent"], eligible: Bool[Array, " agent"], rank: Array | None
) -> tuple[Int[Array, ""], Bool[Array, " agent"]]:
    """On one task, the first by ``rank`` of the best-scoring agents (or -1), and all of them."""
    best = jnp.max(jnp.where(eligible, score, -jnp.inf))
    # Sums that differ by rounding alone are tied, whatever order they were added in.
    leaders = eligible & (score >= best - 4 * jnp.finfo(score.dtype).eps * jnp.abs(best))
    agents = len(score)
    position = jnp.arange(agents, dtype=jnp.int32)
    key = position if rank is None else rank * agents + position
    first = jnp.min(jnp.where(leaders, key, jnp.iinfo(jnp.int32).max))
    return jnp.where(leaders.any(), first % agents, -1), leaders


def backers(chosen: Array, panel: Panel) -> Bool[Array, " agent"]:
    """On one task, everyone who gave the answer of the chosen agent."""
    itself = jnp.arange(len(panel.present)) == chosen
    if panel.answer is None:
        return itself
    return panel.answered & (panel.answer == jnp.max(jnp.where(itself, panel.answer, -1)))


def weighted_vote(stream: Stream, weight: AnyArray | None = None) -> Selection:
    """Each answer scores the sum of its agents' weights: by default their stated confidences.

    Here and below, values are shaped like ``stream.slots.confidence``.

    >>> stream = Stream.from_arrays([[0.9, 0.5, 0.5]], [[0, 1, 1]], answer=[[0, 1, 1]])
    >>> print(weighted_vote(stream).agent, most_confident(stream).agent)
    [1] [0]
    """
    return _select(stream, stream.slots.confidence if weight is None else weight, summed=True)


def majority_vote(stream: Stream) -> Selection:
    """Each answer scores the number of its agents."""
    return weighted_vote(stream, np.ones(stream.slots.confidence.shape, np.float32))


def most_confident(stream: Stream, confidence: AnyArray | None = None) -> Selection:
    """Follow the highest of these confidences or scores: by default the stated ones."""
    values = stream.slots.confidence if confidence is None else confidence
    return _select(stream, values, summed=False)


def best_single(stream: Stream) -> tuple[int, np.ndarray]:
    """The agent that is best in hindsight over the whole batch, and its outcome on each task.

    A task that it skips scores 0, as an abstention does.
    """
    correct, agent = np.asarray(stream.slots.correct), np.asarray(stream.slot_agent)
    known = ~np.isnan(correct)
    best = int(np.bincount(agent[known], correct[known], stream.n_agents).argmax())
    own = (agent == best) & ~np.isnan(np.asarray(stream.slots.confidence))
    return best, np.where(known.any(-1), np.where(own, correct, 0).sum(-1), np.nan)


def any_right(stream: Stream) -> np.ndarray:
    """The ceiling: each task's best outcome. Unknown if only an unchecked answer could be right."""
    correct = np.asarray(stream.slots.correct)
    unchecked = np.isnan(correct) & ~np.isnan(np.asarray(stream.slots.confidence))
    best = np.fmax.reduce(correct, axis=-1)
    return np.where(unchecked.any(-1) & (best == 0), np.nan, best)


def slot_rank(rank: Array | None, agent: Array | None) -> Array | None:
    """One task's tie-breaking order by slot, from the stream's order by agent."""
    if agent is None:
        return rank
    return agent if rank is None else rank[agent]


@partial(jax.jit, static_argnames="summed")
def _select(stream: Stream, values: Array, summed: bool) -> Selection:
    def one_task(rank: Array | None, row: tuple) -> Selection:
        value, (confidence, correct, answer, agent, _) = row
        panel = Panel.of(confidence, answer)
        score = vote(value, panel) if summed else value
        chosen, leaders = choose(score, panel.answered, slot_rank(rank, agent))
        group, known = backers(chosen, panel), ~jnp.isnan(correct)

        def mean(weight: Array) -> Array:
            return jnp.where(known, weight * correct, 0).sum() / jnp.where(known, weight, 0).sum()

        # A verdict on any agent of the group is a verdict on its answer.
        outcome = jnp.where(known[chosen], correct[chosen], mean(group))
        outcome = jnp.where(chosen >= 0, outcome, jnp.where(known.any(), 0, jnp.nan))
        tied = jnp.any(leaders & ~group)
        share = jnp.where(leaders, 1 / vote((leaders & known).astype(score.dtype), panel), 0)
        winner = chosen if agent is None else jnp.where(chosen >= 0, agent[chosen], -1)
        return Selection(winner, tied, outcome, jnp.where(tied, mean(share), outcome))

    def one_stream(stream: Stream, values: Array) -> Selection:
        # Blocks of tasks bound the memory of the slot-by-slot comparisons.
        block = max(1, 2**20 // values.shape[-1] ** 2)
        return jax.lax.map(partial(one_task, stream.rank), (values, stream.slots), batch_size=block)

    select = one_stream
    for _ in stream.batch_shape:
        select = jax.vmap(select)
    return select(stream, values)
