import jax
import numpy as np
import pytest

import margin_jax as mj
from margin_jax.calibrators import Panel
from margin_jax.calibrators.groups import FEW, Groups
from tests.panels import random_arrays


@pytest.mark.parametrize("agents", [FEW, FEW + 1])
def test_groups_sum_over_equal_answers(agents):
    rng = np.random.default_rng(0)
    colliding = (4 * agents + 1) * np.arange(agents)  # all in one bucket of the hash table
    pools = [[-1], [3], [-1, 0, 1, 2], [2**31 - 1, 5, -1], colliding]
    answer = np.array([rng.choice(pool, agents) for pool in pools * 4], np.int32)
    values = rng.random(answer.shape, np.float32)
    total = jax.jit(jax.vmap(lambda v, a: Groups.of(Panel.of(v, a)).total(v)))(values, answer)
    same = (answer[:, :, None] == answer[:, None]) & (answer >= 0)[:, None]
    expected = ((same | np.eye(agents, dtype=bool)) * values[:, None]).sum(-1)
    np.testing.assert_allclose(total, expected, rtol=1e-5)


def test_it_is_margin_on_the_shares(x64):
    stated, correct, answer = random_arrays()
    answer[::7, 0] = -1
    stream = mj.Stream.from_arrays(stated, correct, answer)
    first = np.asarray(mj.replay(mj.Margin(), stream).calibrated)
    share = np.full_like(first, np.nan)
    for t, i in np.argwhere(stream.answer >= 0):
        voters = stream.answer[t] >= 0
        weight = first[t] if first[t, voters].any() else np.ones(len(voters))
        share[t, i] = weight[stream.answer[t] == answer[t, i]].sum() / weight[voters].sum()
    second = mj.replay(mj.Margin(), mj.Stream.from_arrays(share, correct, answer)).calibrated
    found = mj.replay(mj.VoteShare(), stream).calibrated
    np.testing.assert_allclose(found, np.where(stream.answer >= 0, second, first), atol=1e-12)


def test_without_answers_it_is_margin():
    stream = mj.Stream.from_arrays(*random_arrays()[:2])
    ours, margin = mj.replay(mj.VoteShare(), stream), mj.replay(mj.Margin(), stream)
    np.testing.assert_allclose(ours.calibrated, margin.calibrated, atol=1e-6)
    np.testing.assert_array_equal(ours.selected, margin.selected)
