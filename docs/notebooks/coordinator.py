# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A live coordinator
#
# An application gets answers one task at a time, and outcomes later. A simulated log plays the
# agents here, and each outcome arrives ten tasks late.

# %%
import tempfile
from collections import deque
from pathlib import Path

import pandas as pd

import margin_jax as mj

stream = mj.simulation.PRESETS["shift"].sample(seed=0, tasks=600)  # or mj.datasets.load("berkeley")
coordinator = mj.Coordinator(mj.PanelFilter(), abstain_below=0.7)

on_their_way, record = deque(), []
for task, rows in stream.to_dataframe().groupby("task", sort=False):
    responses = {row.agent: (row.answer, row.confidence) for row in rows.itertuples()}
    outcomes = {row.agent: row.correct for row in rows.itertuples()}
    decision = coordinator.decide(task, responses)
    right = outcomes[decision.backers[0]]
    record.append({"abstained": decision.abstained, "said": decision.probability, "right": right})

    on_their_way.append((task, outcomes))
    if len(on_their_way) > 10:
        coordinator.observe(*on_their_way.popleft())

# %% [markdown]
# The coordinator abstains when its best answer is less than 70% likely. Compare what it said with
# how often that answer was right.

# %%
groups = pd.DataFrame(record).groupby("abstained")
groups.mean().assign(tasks=groups.size()).round(3)

# %% [markdown]
# Each decision has a probability and an interval for every agent.

# %%
pd.DataFrame(decision.interval, ["low", "high"]).T.assign(calibrated=decision.calibrated).round(3)

# %% [markdown]
# A saved coordinator carries on where it stopped, and still takes the outcomes that it awaited.

# %%
with tempfile.TemporaryDirectory() as folder:
    coordinator.save(Path(folder) / "coordinator.json")
    restored = mj.Coordinator.load(Path(folder) / "coordinator.json")

while on_their_way:
    restored.observe(*on_their_way.popleft())
restored.counts
