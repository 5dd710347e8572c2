# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # MARGIN against the posterior
#
# MARGIN's blend is a posterior mean with its hyperparameters plugged in. What does the whole
# posterior add? The log here is simulated.

# %%
import margin_jax as mj
from margin_jax.report import posterior_plots

stream = mj.simulation.PRESETS["steady"].sample(seed=0, tasks=800)  # or mj.datasets.load("gastro")
result = mj.bayes.compare(stream, mj.Margin(), models=["plain"], checkpoints=2)

# %% [markdown]
# The fit on the whole log is an ArviZ DataTree. Here is each agent's accuracy in each band.

# %%
tree = result.fits["plain"]
tree.posterior["accuracy"].mean(("chain", "draw")).to_pandas().round(3)

# %% [markdown]
# Running MARGIN remembers about 49 outcomes, so it scatters around a posterior of the whole log.
# The like-for-like comparison is with its blend of plain means.

# %%
ax = posterior_plots.forest(result)
legend = ax.legend(loc="lower left")

# %% [markdown]
# The posterior also says what shrinkage the data support, and who is probably the best agent.

# %%
ax = posterior_plots.shrinkage_density(result)

# %%
mj.bayes.best_agent(tree).to_pandas().round(3)

# %% [markdown]
# Which predicts better? Each posterior was fitted on the past alone, and scored on later tasks.

# %%
result.differences
