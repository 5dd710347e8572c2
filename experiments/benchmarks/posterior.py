"""Effective samples per second: the collapsed model against one Bernoulli site per row.

Both have the same priors, and go through the same compiled NUTS for one chain on ``mmlu-pro``.
The run is short. Its CPU seconds include the warm-up, counting the rows and the diagnostics.

    python -m experiments.benchmarks.posterior
"""

import time
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import margin_jax as mj
from experiments.benchmarks.timing import hardware
from experiments.pages import markdown, show
from margin_jax.bayes.counts import outcomes
from margin_jax.bayes.inference import infer
from margin_jax.bayes.samplers import nuts

DRAWS = 200


def textbook(
    tally: mj.bayes.Tally, cell: Any, correct: Any, shrinkage: Any = None, factor: Any = None
) -> None:
    """The plain model as it is usually written: θ is sampled, and every row is observed."""
    mean, shrinkage = mj.bayes.hierarchy(tally.total, shrinkage, factor)
    accuracy = numpyro.sample("accuracy", dist.Beta(shrinkage * mean, shrinkage * (1 - mean)))
    numpyro.sample("outcomes", dist.Bernoulli(jnp.ravel(accuracy)[cell]), obs=correct)


def main() -> None:
    stream = mj.datasets.load("mmlu-pro")
    rows = outcomes(stream, 3)
    by_row = {"cell": rows.cell, "correct": rows.correct}
    counts = mj.bayes.tally(stream)
    contenders: dict[str, Any] = {
        "collapsed": (mj.bayes.plain, {}),
        "one Bernoulli site per row": (textbook, by_row),
    }
    rates, table = [], []
    for name, (model, fixed) in contenders.items():
        start = time.process_time()
        nuts.lower(counts, fixed, np.zeros(2, np.uint32), 0, model, DRAWS, False).compile()
        compiled = time.process_time()
        found = infer(mj.bayes.tally(stream), model, chains=1, draws=DRAWS, fixed=fixed, attempts=1)
        seconds = time.process_time() - compiled
        rates.append(found.diagnostics.ess / seconds)
        times = [f"{compiled - start:.1f}", f"{seconds:.2f}"]
        table.append([name, *times, f"{found.diagnostics.ess:.0f}", f"{rates[-1]:,.1f}"])
    show(
        "benchmarks.posterior",
        markdown(["model", "compiling", "sampling", "least bulk ESS", "ESS per second"], table),
        f"The collapsed model is {rates[0] / rates[1]:,.0f}× as efficient. "
        f"{len(rows.cell):,} rows; {hardware()}.",
    )


if __name__ == "__main__":
    main()
