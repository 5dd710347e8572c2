"""A small random panel with gaps, exact zeros, three or four options and unknown truths."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from margin_jax.pooling import Forecasts

TASKS, AGENTS, SUBJECTS = 300, 4, 3


def arrays(seed=0):
    rng = np.random.default_rng(seed)
    truth, subject = rng.integers(3, size=TASKS), np.arange(TASKS) % SUBJECTS
    logits = rng.normal(size=(TASKS, AGENTS, 4))
    logits[np.arange(TASKS), :, truth] += np.linspace(0, 2, AGENTS)
    logits[subject == 0, :, 3] = -np.inf
    p = softmax(logits, -1)
    p[p < 0.04] = 0
    p /= p.sum(-1, keepdims=True)
    p[subject == 0, :, 3] = np.nan
    p[:, 1:][rng.random((TASKS, AGENTS - 1)) < 0.15] = np.nan
    truth[-10:] = -1
    return p, truth, subject


def forecasts(p, truth, subject):
    return Forecasts.from_arrays(p, truth, contexts=subject, options="ABCD", agents=list("wxyz"))


def table(p, truth, subject):
    task, agent = np.nonzero(~np.isnan(p).all(-1))
    names = {"task": task, "context": subject[task], "agent": np.array(list("wxyz"))[agent]}
    names["truth"] = np.array([*"ABCD", None])[truth[task]]
    return pd.DataFrame(names | {f"p_{k}": p[task, agent, i] for i, k in enumerate("ABCD")})
