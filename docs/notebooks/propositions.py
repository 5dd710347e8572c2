# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The six propositions
#
# Each prediction of `mj.theory` beside the shipped update, on simulated outcomes. The statements,
# proofs and strict checks are in `proofs/`.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import margin_jax as mj
from margin_jax import theory

alpha, updates, runs = 0.04, 300, 2000
rng = np.random.default_rng(0)
t = np.arange(1, updates + 1)


def draw(accuracy):
    """[update, run]: independent outcomes, at one accuracy or one for each update."""
    return rng.random((updates, runs)) < np.reshape(accuracy, (-1, 1))


def averages(outcomes, **rates):
    """MARGIN's accuracy average after each update, from 0.5. Each run is one agent."""
    stream = mj.Stream.from_arrays(np.full(outcomes.shape, 0.9), outcomes)
    run = mj.replay(mj.Margin(alpha, bands=1, **rates), stream, trace=True)
    return np.asarray(run.history.accuracy[:, 0])


def show(observed, predicted, name):
    _, ax = plt.subplots(figsize=(6, 2.6), layout="constrained")
    ax.plot(t, observed, label="observed")
    ax.plot(t, predicted, "--", label="predicted")
    ax.set(xlabel="updates", ylabel=name)
    ax.legend()


# %% [markdown]
# ## 1. Discounting
#
# The average is a weighted sum of the start and the outcomes, with weights that fall by 1 − α.

# %%
outcomes = draw(0.8)
steady = averages(outcomes)
by_hand = (1 - alpha) ** updates * 0.5 + alpha * (1 - alpha) ** (updates - t) @ outcomes
{"largest gap": float(abs(steady[-1] - by_hand).max()), "half-life": theory.half_life(alpha)}

# %% [markdown]
# ## 2. Convergence
#
# The mean converges, and the variance does not vanish.

# %%
show(steady.mean(1), theory.expected_average(alpha, 0.8, 0.5, t), "mean")
show(steady.var(1), theory.variance(alpha, 0.8, t), "variance")

# %% [markdown]
# ## 3. Tracking
#
# After accuracy jumps from 0.5 to 0.1, the bias decays geometrically.

# %%
show(averages(draw(0.1)).mean(1) - 0.1, theory.jump_bias(alpha, -0.4, t), "bias")
theory.updates_to_recover(alpha, jump=-0.4, tolerance=0.02)

# %% [markdown]
# ## 4. Drift
#
# Under steady drift the average lags, and some rate best trades that lag against noise.

# %%
moving = 0.5 + 0.0015 * t
show(moving - averages(draw(moving)).mean(1), theory.drift_lag(alpha, 0.0015, t), "lag")
theory.best_rate(drift=0.0015)

# %% [markdown]
# ## 5. Symmetry
#
# Learning faster from failures than from successes leaves a bias for good.

# %%
uneven = averages(outcomes, alpha_up=0.02, alpha_down=0.04)
limit = theory.asymmetric_bias(0.02, 0.04, 0.8)
show(uneven.mean(1) - 0.8, np.full(updates, limit), "bias, and its limit")

# %% [markdown]
# ## 6. Selection
#
# The chance of ranking two agents the wrong way round stays under a bound.

# %%
misranked = (steady <= averages(draw(0.55))).mean(1)
table = pd.DataFrame({"observed": misranked, "bound": theory.misranking_bound(alpha, 0.25, t)}, t)
table.loc[[5, 20, 50, 300]].rename_axis("updates").round(3)

# %% [markdown]
# ## On a log
#
# The propositions assume independent outcomes. Here is the average's spread on a log, beside what
# Proposition 2 predicts. Change the first line to see how far a real log departs from that.

# %%
stream = mj.simulation.PRESETS["steady"].sample(seed=0)  # or mj.datasets.load("mmlu-pro")
history = mj.replay(mj.Margin(alpha, bands=1), stream, trace=True).history
predicted = theory.noise_floor(alpha, np.nanmean(stream.correct, 0))
spread = {"observed": history.accuracy[100:, 0].std(0), "predicted": predicted}
pd.DataFrame(spread, stream.agents).round(3)
