# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Your own log
#
# How miscalibrated is each model, and what does online calibration do about it? The log here is
# simulated: eight agents whose work gets harder halfway through.

# %%
import matplotlib.pyplot as plt

import margin_jax as mj
from margin_jax.report import plots

log = mj.simulation.PRESETS["shift"].sample(seed=0, tasks=1000).to_dataframe()
log.head()

# %% [markdown]
# A log has a row for each response. `mj.read` takes such a data frame, a path or a glob.

# %%
stream = mj.read(log)  # or mj.read("log.csv"), or mj.datasets.load("mmlu-pro")
stream

# %% [markdown]
# Every method predicts each task before it sees that task's outcomes.

# %%
result = mj.compare(["raw", "margin", "panel-filter"], stream)
result

# %%
figure, panels = plt.subplots(1, 3, figsize=(11, 3.8), layout="constrained")
for ax, (name, run) in zip(panels, result.runs.items(), strict=True):
    plots.reliability(run.calibrated, stream.correct, ax).set_title(name)

# %%
ax = plots.error_over_time(result, metric="brier")

# %% [markdown]
# ECE by agent, and the factors by which MARGIN now multiplies each agent's confidence:

# %%
result.breakdown("agent")["ece"].unstack("method").round(3)

# %%
ax = plots.factors(mj.Margin(), result.runs["margin"])

# %% [markdown]
# Is a gap more than noise? Scores are paired over tasks, so their ratio has an interval too.

# %%
result.scores["panel-filter"]["brier"] / result.scores["margin"]["brier"]
