"""Random panels for tests."""

import numpy as np

import margin_jax as mj


def random_arrays(seed=0, tasks=60, agents=5, absent=0.15, unknown=0.1, dtype=np.float64):
    """Confidences (some on band edges), outcomes and answers; label 0 is the right answer."""
    rng = np.random.default_rng(seed)
    shape = (tasks, agents)
    confidence = rng.random(shape)
    heaped = rng.choice([0, 0.3, 0.5, 0.7, 0.9, 1], shape)
    confidence = np.where(rng.random(shape) < 0.3, heaped, confidence)
    right = rng.random(shape) < 0.2 + 0.6 * confidence
    answer = np.where(right, 0, rng.integers(1, 4, shape))
    correct = np.where(rng.random(shape) < unknown, np.nan, right)
    confidence[rng.random(shape) < absent] = np.nan
    return confidence.astype(dtype), correct.astype(dtype), answer


def random_stream(*args, **kwargs):
    arrays = random_arrays(*args, **kwargs)
    return mj.Stream.from_arrays(*arrays, agents=[f"m{i:03}" for i in range(arrays[0].shape[1])])
