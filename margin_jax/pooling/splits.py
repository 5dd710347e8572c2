"""Which questions are seeds and which are targets."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from margin_jax.pooling.opinions import Opinions


class Split(NamedTuple):
    """One division of the questions whose truth is known."""

    seeds: np.ndarray  # positions, in random order. -1 pads, so that splits share a compilation
    targets: np.ndarray  # [task] mask
    order: np.ndarray  # every position, the seeds first: the order in which the online pool goes

    @property
    def seeded(self) -> np.ndarray:
        """``[task]``: which questions are seeds."""
        return np.isin(np.arange(len(self.targets)), self.seeds)

    def seeds_of(self, opinions: Opinions) -> Opinions:
        """The seed questions. The padding has no known truth, so no fit counts it."""
        return opinions.take(self.seeds).revealing(self.seeds >= 0)

    def with_seeds(self, seeds: np.ndarray) -> Split:
        """The same targets, with other seeds that are no more numerous."""
        return self._replace(seeds=padded(seeds, len(self.seeds)))


def draw_splits(opinions: Opinions, share: float, count: int, seed: int) -> list[Split]:
    """Make ``share`` of each subject's known questions seeds, and the others targets.

    >>> from margin_jax.pooling import Forecasts
    >>> opinions = Forecasts.from_arrays(np.full((10, 1, 2), 0.5), np.zeros(10, int)).opinions
    >>> [(len(s.seeds), int(s.targets.sum())) for s in draw_splits(opinions, 0.2, 2, seed=0)]
    [(2, 8), (2, 8)]
    """
    splits, known = [], np.flatnonzero(opinions.known)
    for rng in np.random.default_rng(seed).spawn(count):
        seeds = stratified(known, opinions.context, share, rng)
        rest = np.ones(len(opinions.known), bool)
        rest[seeds] = False
        order = np.append(seeds, rng.permutation(np.flatnonzero(rest)))
        size = max(int(np.ceil(share * len(known))), len(seeds), 1)
        splits.append(Split(padded(seeds, size), rest & opinions.known, order))
    return splits


def stratified(
    tasks: np.ndarray, context: np.ndarray, share: float, rng: np.random.Generator
) -> np.ndarray:
    """A share of the tasks in each subject, in random order. Remainders carry over to the next."""
    tasks = rng.permutation(tasks)
    tasks = tasks[np.argsort(context[tasks], kind="stable")]
    taken = np.diff(np.floor(share * np.arange(len(tasks) + 1) + rng.random())) > 0
    return rng.permutation(tasks[taken])


def padded(seeds: np.ndarray, size: int) -> np.ndarray:
    """Positions, followed by as many -1 as make up the size."""
    return np.pad(seeds, (0, size - len(seeds)), constant_values=-1)
