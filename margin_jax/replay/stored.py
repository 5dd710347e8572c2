"""Replaying a stored stream."""

from __future__ import annotations

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from margin_jax.calibrators.base import Calibrator, Panel, Prediction, PyTree, cast
from margin_jax.errors import InputError
from margin_jax.replay.backend import compiled, on_cpu
from margin_jax.replay.batches import fold, in_tiles, unfold
from margin_jax.replay.run import Run
from margin_jax.replay.state import ReplayState, match_agents, match_contexts, resume
from margin_jax.replay.step import Carry, Rules, Task, drive
from margin_jax.stream import Responses, Stream
from margin_jax.stream.layout import check_size, is_traced

Result = tuple[Prediction, ReplayState, PyTree]


def replay(
    calibrator: Calibrator,
    stream: Stream,
    *,
    state: ReplayState | None = None,
    feedback: str = "all",
    delay: int = 0,
    frozen: bool = False,
    trace: bool = False,
) -> Run:
    """Run a calibrator over a stream: on each task, predict for all agents and then learn.

    The function is pure, so it works under ``jit``, ``vmap`` and ``grad``.

    Args:
        state: An earlier run's ``state``. Agents are matched by name, and new ones start fresh.
        feedback: Whose outcomes are revealed: ``"all"``; ``"top"``, the agent with the highest
            calibrated confidence; or ``"selected"``, all who gave the chosen answer.
        delay: How many further tasks are predicted before a task's outcomes arrive.
        frozen: Predict without learning.
        trace: Also keep the state after each task, as ``run.history``.

    >>> import margin_jax as mj
    >>> stream = mj.Stream.from_arrays([[0.9, 0.8]] * 50, [[0, 1]] * 50)
    >>> earlier = replay(mj.Margin(), stream[:49])
    >>> print(earlier.selected[0], replay(mj.Margin(), stream[49:], state=earlier.state).selected)
    0 [1]
    """
    if not isinstance(calibrator, Calibrator) or not isinstance(stream, Stream):
        raise TypeError("replay takes a calibrator and a stream: replay(Margin(), read(path))")
    if not isinstance(state, ReplayState | None):
        raise TypeError("state must be the `state` of an earlier run")
    calibrator.check_single()
    rules = Rules(feedback, delay, frozen)
    if state is not None and state.tasks.shape not in ((), stream.batch_shape):
        raise InputError(
            f"the state is a batch of shape {state.tasks.shape}, the stream {stream.batch_shape}"
        )
    roster = match_agents(state, stream)
    contexts, codes = match_contexts(state, stream)
    check_size((*stream.batch_shape, delay, roster.size), roster.size)
    bound = calibrator.bind(roster.agents)

    def run(stream: Stream, state: ReplayState | None) -> Result:
        return _replay(bound, stream, state, roster.origin, codes, rules, roster.size, trace)

    if stream.batch_shape and not trace and on_cpu() and not is_traced((bound, stream, state)):
        slots, last, history = in_tiles(run, stream, state)
    else:
        slots, last, history = run(stream, state)
    return Run(stream, slots, replace(last, agents=roster.agents, contexts=contexts), history)


def stored_task(row: Responses, rank: Array | None, agents: int) -> Task:
    """One row of a stream, as a task for a calibrator that knows ``agents`` agents."""
    agent = row.agent
    if agent is None and len(row.confidence) < agents:
        agent = jnp.arange(len(row.confidence))
    return Task(Panel.of(row.confidence, row.answer, row.context), row.correct, agent, rank)


@compiled(5, 6, 7)
def _replay(
    calibrator: Calibrator,
    stream: Stream,
    state: ReplayState | None,
    index: Array | None,
    codes: Array | None,
    rules: Rules,
    agents: int,
    trace: bool,
) -> Result:
    dtype = stream.slots.confidence.dtype
    calibrator = cast(calibrator, dtype)
    if trace:
        shapes = jax.tree.leaves(jax.eval_shape(lambda: calibrator.init(agents, dtype)))
        size = sum(math.prod(leaf.shape) for leaf in shapes)
        check_size((*stream.batch_shape, len(stream), size), agents)

    def keep(_: None, task: Task, prediction: Prediction, values: PyTree) -> tuple[None, PyTree]:
        masked = jax.tree.map(lambda x: jnp.where(task.panel.present, x, jnp.nan), prediction)
        return None, (masked, values if trace else None)

    def begin(state: ReplayState | None) -> Carry:
        answers = stream.slots.answer is not None
        return resume(calibrator, state, index, agents, dtype, answers, rules)

    def scan(rows: Responses, rank: Array | None, carry: Carry, lanes: int = agents) -> PyTree:
        return drive(
            calibrator,
            carry,
            rows,
            source=lambda _, row, __: (None, stored_task(row, rank, lanes)),
            sink=keep,
            rules=rules,
            agents=lanes,
        )

    rows, batch = stream.slots, stream.batch_shape
    if codes is not None:
        rows = rows._replace(context=codes[rows.context])
    start, each = begin, scan
    for size in reversed(batch):
        axis = 0 if state is not None and state.tasks.ndim else None
        start, each = jax.vmap(start, axis, axis_size=size), jax.vmap(each)
    carry = start(state)
    dense = rows.agent is None and rows.confidence.shape[-1] == agents
    alone = calibrator.independent and rules.feedback == "all" and carry.queue is None
    if batch and dense and alone:
        # Agents who never meet can as well be one wide panel, which vectorises.
        rows, carry = fold((rows._replace(answer=None, context=None), carry), batch)
        found = unfold(scan(rows, None, carry, math.prod(batch) * agents), batch, agents)
    else:
        found = each(rows, stream.rank, carry)
    carry, _, (slots, history) = found
    tasks = jnp.full(batch, len(stream), jnp.int32) + (0 if state is None else state.tasks)
    return slots, ReplayState(*carry, tasks, agents), history
