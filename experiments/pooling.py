"""The pools on the two public datasets that have answers: docs/pooling.md's tables and figure."""

import margin_jax as mj
from experiments.planning import markdown
from margin_jax import pooling
from margin_jax.report import pooling as plots
from margin_jax.report import pooling_tables as tables
from margin_jax.report.style import drawing
from margin_jax.report.tables import with_interval

DATASETS = ("berkeley", "mmlu-pro")
METHODS = ("equal", "cooke", "log-pool", "online")  # those that the studies vary


def changes(study: pooling.Study, conditions: list, metric: str) -> list[list[str]]:
    """Each method's paired change from the baseline: in points for accuracy."""
    scale, spec = (100, "+.1f") if metric == "accuracy" else (1, "+.3f")
    return [
        [f"{study.varied}: {condition}"]
        + [
            with_interval((own[name][metric] - study.baseline[name][metric]) * scale, spec)
            if name in (own := study.scores[condition])
            else ""
            for name in METHODS
        ]
        for condition in conditions
    ]


def report(name: str) -> tuple[pooling.Evaluation, pooling.Study]:
    forecasts = mj.datasets.load_options(name)
    result = pooling.evaluate(forecasts)
    print(f"\n## {name}: {forecasts.summary()}\n")
    print(markdown(*tables.score_table(result, intervals=False)), end="\n\n")
    print(markdown(*tables.difference_table(result)), end="\n\n")

    result = pooling.evaluate(forecasts, METHODS)
    studies = {key: study(result) for key, study in pooling.STUDIES.items()}
    fixed = {tau: row["cooke"]["nll"] for tau, row in list(studies["tau"].scores.items())[1:]}
    tau = min(fixed, key=lambda tau: fixed[tau].value)
    ratio = with_interval(result.scores["log-pool"]["nll"] / fixed[tau])
    print(
        f"Cooke's best τ in hindsight, {tau}: NLL {fixed[tau].value:.3f}; log-pool's / it {ratio}"
    )
    print(tables.facts(studies["temperature"]), end="\n\n")

    added = changes(studies["contamination"], [len(forecasts.agents)], "accuracy")
    added += changes(studies["experts"], list(pooling.KINDS), "accuracy")
    print(markdown(["accuracy, points", *METHODS], added), end="\n\n")
    varied = changes(studies["seed-size"], [0.05, 0.01], "nll")
    varied += changes(studies["other-subjects"], ["other subjects"], "nll")
    varied += changes(studies["temperature"], ["scaled"], "nll")
    print(markdown(["NLL", *METHODS], varied))
    return result, studies["contamination"]


def main() -> None:
    result, contamination = [report(name) for name in DATASETS][-1]
    with drawing("docs/figures/pooling.png", 9, 3.1) as figure:
        left, middle, right = figure.subplots(1, 3)
        plots.curves(contamination, left).legend()
        left.set_title(DATASETS[-1])
        plots.reliability(result, middle, method="equal")
        plots.reliability(result, right, method="log-pool")


if __name__ == "__main__":
    main()
