# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Batched simulation
#
# Which rate is best, and how does that depend on drift? One call runs every seed, rate and
# scenario, on whatever devices JAX has. The simulator knows each true probability, so the error
# against the truth can be measured.

# %%
import numpy as np

import margin_jax as mj
from margin_jax.report.simulation import plot_curves, plot_tuning

rates = np.geomspace(0.003, 0.3, 16)
found = mj.sweep(
    mj.Margin(), ["steady", "shift", "recurring"], seeds=64, alpha=rates, metrics="truth_mse"
)
found

# %%
ax = plot_curves(found, "truth_mse", x="alpha")
found["truth_mse"].idxmin("alpha").to_pandas()

# %% [markdown]
# The same call sweeps a stored log, where the truth is unknown and the Brier score stands in.

# %%
stream = mj.simulation.PRESETS["recurring"].sample(seed=0)  # or mj.datasets.load("mmlu-pro")
curve = mj.sweep(mj.Margin(), stream, alpha=rates, metrics="brier")
curve["brier"].idxmin("alpha").item()

# %% [markdown]
# Or follow the gradient through the scan. Tuning sees the first half of the log, and is judged on
# the second.

# %%
tuning = mj.tune(mj.Margin(), stream)
ax = plot_tuning(tuning, "alpha")
tuning.held_out
