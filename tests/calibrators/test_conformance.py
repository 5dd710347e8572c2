"""What every calibrator must do. A new entry in METHODS or FITTERS is checked by itself.

The checks share a few shapes, because compiling is what takes the time.
"""

import dataclasses
from functools import cache
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import margin_jax as mj
from margin_jax.calibrators import METHODS, Feedback, Panel, Prediction, hyper
from margin_jax.fitting import FITTERS
from tests.calibrators.toys import Allies
from tests.panels import random_arrays, random_stream

TASKS, AGENTS, DELAY = 24, 5, 3
NAMES = [f"m{i:03}" for i in range(AGENTS)]
ARRAYS = random_arrays(0, 2 * TASKS, AGENTS, dtype=np.float32)
# At the edges: nobody, one agent alone, all at 0, all at 1, and a response with no answer.
ARRAYS[0][5], ARRAYS[0][7, 1:], ARRAYS[0][9], ARRAYS[0][11] = np.nan, np.nan, 0, 1
ARRAYS[2][13, 0] = -1
WHOLE = mj.Stream.from_arrays(*ARRAYS, agents=NAMES)
NO_ANSWERS = mj.Stream.from_arrays(*ARRAYS[:2], agents=NAMES)
FIRST, SECOND = WHOLE[:TASKS], WHOLE[TASKS:]
OTHERS = {"asymmetric": mj.Margin(alpha_up=0.02, alpha_down=0.3), "allies": Allies()}


@cache
def build(name):
    if name in FITTERS:
        return FITTERS[name](random_stream(1, agents=AGENTS))
    calibrator = OTHERS[name] if name in OTHERS else METHODS[name]()
    return calibrator.replace(window=7) if hasattr(calibrator, "window") else calibrator


def same(found, expected, tolerance=5e-5):
    def close(x, y):
        np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance)

    jax.tree.map(close, found, expected)


def part(prediction, *index):
    return jax.tree.map(lambda x: np.asarray(x)[index], prediction)


def changed(stream, **slots):
    return dataclasses.replace(stream, slots=stream.slots._replace(**slots))


def with_strangers(stream, confidence=np.nan):
    """The same responses in another order among two more agents, and where they now are."""
    order = [3, 5, 0, 4, 6, 2, 1]
    arrays = (
        np.pad(array, [(0, 0), (0, 2)], constant_values=fill)[:, order]
        for array, fill in zip(stream.slots[:3], (confidence, 1, 0), strict=True)
        if array is not None
    )
    names = np.array([*NAMES, "absent", "missing"])[order]
    return mj.Stream.from_arrays(*arrays, agents=names), np.argsort(order)[:AGENTS]


def no_look_ahead(calibrator):
    for stream in (WHOLE, NO_ANSWERS):
        before = mj.replay(calibrator, stream).slots
        for task in (0, 1, 10, 30):
            correct, stated = stream.correct.copy(), stream.confidence.copy()
            correct[task:], stated[task + 1 :] = 1 - correct[task:], 1 - stated[task + 1 :]
            after = mj.replay(calibrator, changed(stream, correct=correct, confidence=stated)).slots
            same(part(after, slice(task + 1)), part(before, slice(task + 1)), 0)


def split_equals_whole(calibrator, delay=0):
    """Each half lists the agents in its own order, so the state must also follow their names."""
    whole = mj.replay(calibrator, WHOLE, delay=delay).slots
    nobody = changed(WHOLE, confidence=WHOLE.confidence * np.nan)
    state = mj.replay(calibrator, nobody, delay=delay).state
    for half, start, order in ((FIRST, 0, [4, 2, 0, 1, 3]), (SECOND, TASKS, [1, 0, 3, 4, 2])):
        stream = half.select(agents=[NAMES[i] for i in order])
        run = mj.replay(calibrator, stream, state=state, delay=delay)
        same(run.slots, part(whole, slice(start, start + TASKS), order))
        state = run.state


def split_equals_whole_with_delay(calibrator):
    split_equals_whole(calibrator, DELAY)


def absent_or_reordered_agents_change_nothing(calibrator):
    for stream in (WHOLE, NO_ANSWERS):
        wider, places = with_strangers(stream)
        found = part(mj.replay(calibrator, wider).slots, slice(None), places)
        same(found, mj.replay(calibrator, stream).slots)


def outputs_are_probabilities(calibrator):
    for stream in (WHOLE, NO_ANSWERS):
        for correct in (stream.correct, stream.correct * 0, stream.correct * 0 + 1):
            slots = mj.replay(calibrator, changed(stream, correct=correct)).slots
            found = part(slots, ~np.isnan(stream.confidence))
            values = np.array([found.calibrated, *(found.interval or ())])
            assert ((values >= 0) & (values <= 1)).all()
            assert found.interval is None or (values[1] <= values[2]).all()
            assert found.score is None or np.isfinite(found.score).all()


def nothing_known_changes_nothing(calibrator):
    @jax.jit
    def update(calibrator, state, panel):
        memo = calibrator.predict(state, panel).memo
        nothing = Feedback(jnp.zeros(AGENTS), jnp.zeros(AGENTS, bool))
        return calibrator.update(state, memo, nothing)

    state = mj.replay(calibrator, WHOLE).state.values
    same(update(calibrator, state, Panel.of(WHOLE.confidence[0], WHOLE.answer[0])), state, 1e-7)


def gradients_are_finite(calibrator):
    def loss(calibrator, confidence):
        calibrated = mj.replay(calibrator, changed(WHOLE, confidence=confidence)).calibrated
        return jnp.sum(jnp.nan_to_num(calibrated) ** 2)

    gradients = jax.jit(jax.grad(loss, (0, 1), allow_int=True))(calibrator, WHOLE.confidence)
    for leaf in jax.tree.leaves(gradients):
        assert leaf.dtype == jax.dtypes.float0 or np.isfinite(leaf).all()


def new_settings_do_not_retrace(calibrator):
    def predict(*_):
        raise AssertionError("traced again")

    mj.replay(calibrator, WHOLE)
    settings = {
        field.name: (value + np.clip(0.5, *field.metadata.get("range", (0, 1)))) / 2
        for field in dataclasses.fields(calibrator)
        if np.asarray(value := getattr(calibrator, field.name)).dtype.kind == "f"
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(calibrator), "predict", predict)
        mj.replay(calibrator.replace(**settings), WHOLE)


def independence_holds_if_promised(calibrator):
    if not calibrator.independent:
        return
    alone = mj.replay(calibrator, WHOLE).slots
    wider, places = with_strangers(NO_ANSWERS, confidence=0.8)
    same(part(mj.replay(calibrator, wider).slots, slice(None), places), alone)

    def state_and_memo():
        state = calibrator.init(13, jnp.float32)
        return state, calibrator.predict(state, Panel.of(jnp.zeros(13))).memo

    for leaf in jax.tree.leaves(jax.eval_shape(state_and_memo)):
        assert leaf.shape[-1:] == (13,) and 13 not in leaf.shape[:-1]


def ranks_are_never_promoted(calibrator):
    with jax.numpy_rank_promotion("raise"):
        for stream in (WHOLE, NO_ANSWERS):
            jax.eval_shape(mj.replay, calibrator, stream)


CHECKS = [
    ranks_are_never_promoted,
    no_look_ahead,
    split_equals_whole,
    split_equals_whole_with_delay,
    absent_or_reordered_agents_change_nothing,
    outputs_are_probabilities,
    nothing_known_changes_nothing,
    gradients_are_finite,
    new_settings_do_not_retrace,
    independence_holds_if_promised,
]


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("name", [*METHODS, *FITTERS, *OTHERS])
def test_conforms(name, check):
    check(build(name))


class Careless(mj.Calibrator):
    """Counts absent agents and unknown outcomes, and claims an independence it lacks."""

    rate: float = hyper(0.1)

    independent: ClassVar[bool] = True

    def init(self, agents, dtype):
        return jnp.ones(agents, dtype)

    def predict(self, state, panel):
        return Prediction(
            state * (jnp.sqrt(panel.confidence * self.rate) + panel.confidence.mean())
        )

    def update(self, state, memo, feedback):
        return state + self.rate * (2 * feedback.outcome - state)


class Nameless(Allies):
    """Leaves its state where it is when the agents move, and compiles for each rate."""

    rate: float = dataclasses.field(default=0.2, metadata={"static": True})

    def reindex(self, state, index, agents, dtype):
        return state


@pytest.mark.parametrize(
    ("faulty", "check"),
    [
        (Careless, absent_or_reordered_agents_change_nothing),
        (Careless, outputs_are_probabilities),
        (Careless, nothing_known_changes_nothing),
        (Careless, gradients_are_finite),
        (Careless, independence_holds_if_promised),
        (Nameless, split_equals_whole),
        (Nameless, new_settings_do_not_retrace),
    ],
)
def test_faults_are_caught(faulty, check):
    with pytest.raises(AssertionError):
        check(faulty())


def test_look_ahead_is_caught(monkeypatch):
    """The protocol hides outcomes from `predict`, so the leak has to be put into the driver."""
    replay = mj.replay

    def twice(calibrator, stream):
        return replay(calibrator, stream, state=replay(calibrator, stream).state)

    monkeypatch.setattr(mj, "replay", twice)
    with pytest.raises(AssertionError):
        no_look_ahead(mj.Margin())
