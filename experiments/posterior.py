"""When is MARGIN good enough? The tables and figure of docs/good-enough.md, from real logs.

python -m experiments.posterior
"""

import numpy as np
import pandas as pd

import margin_jax as mj
from margin_jax.cli.common import start_jax
from margin_jax.report import posterior_plots as plots
from margin_jax.report.style import drawing
from margin_jax.report.tables import with_interval

DATASETS = ("berkeley", "mmlu-pro", "gastro")
CHECKPOINTS = {"berkeley": 12, "mmlu-pro": 12, "gastro": 5}
HORIZON, COLD, SHUFFLES = 50, 10, 6


def established(result: mj.bayes.Comparison) -> dict[str, str]:
    """Agreement, scores and k_s, at checkpoints spread over the log."""
    agreement, brier = result.agreement, result.briers
    rows = {}
    for model, row in agreement.iterrows():
        rows[f"{model}: gap, inside"] = f"{row['gap']:.3f}, {row['inside']:.0%}"
        rows[f"{model}: rare bands"] = f"{row['rare_gap']:.3f}, {row['rare_inside']:.0%}"
    parts = agreement.loc["plain", ["forgetting_gap", "shrinkage_gap"]]
    rows["MARGIN to plain: forgetting, shrinkage"] = ", ".join(f"{x:.3f}" for x in parts)
    rows["scored tasks"] = str(result.scored_tasks)
    rows |= {f"Brier: {name}": f"{brier[name].value:.4f}" for name in ("raw", "margin")}
    for model, row in result.differences.iterrows():
        gap = 1000 * row[["brier_difference", "low", "high"]]
        rows[f"Brier × 1000: {model} − {row['against']}"] = "{:+.1f} [{:+.1f}, {:+.1f}]".format(
            *gap
        )
    for model in ("plain", "discounted"):
        gap = result.densities[model] - result.densities["drifting"]
        rows[f"nats: {model} − drifting"] = with_interval(gap, "+.2f")
    rows["task correlation"] = f"{result.task_correlation:.2f}"
    rows["k_s"] = "{:.0f} [{:.0f}, {:.0f}]".format(*result.shrinkage.loc["plain"])
    worst = result.diagnostics.agg(
        {"rhat": "max", "ess": "min", "divergences": "sum", "attempts": "max"}
    )
    rows["R-hat, ESS, divergences, attempts"] = "{:.4f}, {:.0f}, {:.0f}, {:.0f}".format(*worst)
    return rows


def cold_start(stream: mj.Stream) -> dict[str, str]:
    """Fit on 10 random tasks and score 200 others: the mean and range over several draws."""
    briers = []
    for seed in range(SHUFFLES):
        part = stream.shuffle(seed)[: COLD + 200]
        result = mj.bayes.compare(part, models=["plain"], checkpoints=[COLD], horizon=200)
        briers.append(result.scores["brier"])
    table = pd.DataFrame(briers).agg(["mean", "min", "max"])
    return {f"cold: {k}": "{:.3f} ({:.3f} to {:.3f})".format(*table[k]) for k in table}


def retuned(stream: mj.Stream) -> dict[str, str]:
    """MARGIN on the second half, with the k_s that the first half supports, less the default."""
    half = len(stream) // 2
    learned = float(mj.bayes.fit(stream[:half]).posterior["shrinkage"].median())
    runs = {
        name: np.asarray(mj.replay(mj.Margin(shrinkage=k), stream).calibrated)[half:]
        for name, k in (("learned", learned), ("default", 100))
    }
    rows = {}
    for name, kept in (("all", True), ("below 2/3", stream.confidence[half:] < 2 / 3)):
        scores = mj.metrics.paired_intervals(runs, np.where(kept, stream.correct[half:], np.nan))
        gap = (scores["learned"]["brier"] - scores["default"]["brier"]) * 1000
        rows[f"retuned, Brier × 1000: {name}"] = with_interval(gap, "+.1f")
    return rows


def draw() -> None:
    """The plain posterior and the blend on ``berkeley``, band by band."""
    result = mj.bayes.compare(mj.datasets.load("berkeley"), models=["plain"], checkpoints=1)
    with drawing("docs/figures/posterior.png", 9, 3.2) as figure:
        for band, ax in enumerate(figure.subplots(1, 3)):
            plots.forest(result, band=band, ax=ax).tick_params(labelleft=band == 0)
        figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3)


def main() -> None:
    start_jax()
    columns = {}
    for name in DATASETS:
        stream = mj.datasets.load(name)
        result = mj.bayes.compare(stream, checkpoints=CHECKPOINTS[name], horizon=HORIZON)
        columns[name] = established(result) | cold_start(stream) | retuned(stream)
    print(pd.DataFrame(columns).to_string())
    draw()


if __name__ == "__main__":
    main()
