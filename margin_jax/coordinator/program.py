"""The coordinator's compiled calls. All run on the CPU in float64, as Python's floats are."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxlib import xla_client

from margin_jax.calibrators.base import (
    Calibrator,
    Feedback,
    Panel,
    PyTree,
    cast,
    reindex_tree,
)
from margin_jax.coordinator.packing import Packing, pack
from margin_jax.replay.state import ReplayState, resume
from margin_jax.replay.step import Rules, blank_item, scores
from margin_jax.selection import backers, choose


class Layout(NamedTuple):
    """Everything that a compiled step depends on."""

    calibrator: Packing
    state: Packing
    memo: Packing
    columns: int  # room for agents
    answers: bool
    interval: bool


@cache
def _device() -> Any:
    # JAX's own client hands all but the tiniest calls to another thread, which takes several times
    # as long as a step. Its switch for that is global, so the coordinator has a client to itself.
    return xla_client.make_cpu_client(asynchronous=False).local_devices()[0]


@contextmanager
def _own_settings() -> Iterator[None]:
    with jax.enable_x64(True), jax.default_device(_device()):
        yield


@lru_cache(maxsize=256)
def layout_of(settings: Packing, columns: int, answers: bool) -> Layout:
    """The layout for a calibrator of this structure."""

    def outline(vector: Array) -> tuple[PyTree, ...]:
        calibrator = settings.unpack(vector)
        state = cast(calibrator.init(columns, float), float)
        panel = Panel.of(jnp.zeros(columns), jnp.zeros(columns, jnp.int32) if answers else None)
        prediction = calibrator.predict(state, panel)
        return state, prediction.memo, prediction.interval

    with _own_settings():
        state, memo, interval = jax.eval_shape(outline, np.zeros(settings.size))
    return Layout(
        settings, Packing.of(state), Packing.of(memo), columns, answers, interval is not None
    )


@lru_cache(maxsize=256)
def compiled_step(layout: Layout, in_parts: bool) -> Callable[[np.ndarray], Array]:
    """Learn from one task's outcomes, then decide the next: one vector in and one out.

    In: settings, tie-breaking ranks, state, memo, outcomes, earlier outcomes (if ``in_parts``),
    confidences, answer labels, context. Absent confidences and unknown outcomes are NaN.

    Out: state, memo, the chosen column, its probability, whether it tied, and by column the
    leaders, the calibrated values and any interval.
    """
    columns = layout.columns
    sizes = [layout.calibrator.size, columns, layout.state.size, layout.memo.size, columns]
    sizes += [columns * in_parts, columns, columns, 1]

    def step(vector: Array) -> Array:
        settings, rank, values, memo, outcome, earlier, stated, label, context = jnp.split(
            vector, np.cumsum(sizes)[:-1]
        )
        calibrator, state = layout.calibrator.unpack(settings), layout.state.unpack(values)
        known = ~jnp.isnan(outcome)
        feedback = Feedback(jnp.where(known, outcome, 0), known)
        if in_parts:
            before = ~jnp.isnan(earlier)
            feedback = Feedback(jnp.where(before, earlier, feedback.outcome), known, before)
        learned = calibrator.update(state, layout.memo.unpack(memo), feedback)
        state = jax.tree.map(partial(jnp.where, known.any()), learned, state)

        panel = Panel.of(stated, label.astype(jnp.int32) if layout.answers else None, context[0])
        prediction = calibrator.predict(state, panel)
        chosen, leaders = choose(scores(prediction, panel), panel.answered, rank.astype(jnp.int32))
        group = backers(chosen, panel)
        probability = jnp.where(group, prediction.calibrated, 0).sum() / group.sum()
        choice = (chosen, probability, jnp.any(leaders & ~group), leaders)
        return pack((state, prediction.memo, choice, prediction.calibrated, prediction.interval))

    with _own_settings():
        return jax.jit(step).lower(np.zeros(sum(sizes))).compile()


def arranged_state(
    calibrator: Calibrator, state: ReplayState | None, index: np.ndarray
) -> np.ndarray:
    """The packed state in which column i is ``state``'s agent ``index[i]``, or fresh (-1)."""
    with _own_settings():
        return np.asarray(_arrange_state(*jax.device_get((calibrator, state)), index))


def arranged_memo(calibrator: Calibrator, old: Layout, memo: bytes, index: np.ndarray) -> bytes:
    """Likewise for a memo; -1 is an agent that did not take the task."""
    with _own_settings():
        moved = _arrange_memo(pack(calibrator), np.frombuffer(memo), index, old)
        return np.asarray(moved).tobytes()


@jax.jit
def _arrange_state(calibrator: Calibrator, state: ReplayState | None, index: Array) -> Array:
    carry = resume(cast(calibrator, float), state, index, len(index), float, False, Rules())
    return jnp.asarray(pack(carry.state))


@partial(jax.jit, static_argnames="old")
def _arrange_memo(settings: Array, memo: Array, index: Array, old: Layout) -> Array:
    def blank(agents: int) -> PyTree:
        return blank_item(old.calibrator.unpack(settings), agents, float, old.answers)[0]

    return jnp.asarray(pack(reindex_tree(old.memo.unpack(memo), index, old.columns, blank)))
