"""PanelFilter on the six shifts: the first tables and the figure of docs/panel-filter.md.

python -m experiments.panel_filter
"""

import numpy as np

import margin_jax as mj
from experiments import shifts
from experiments.shifts import average, mean, shown, table
from margin_jax.compare import Comparison, default_methods
from margin_jax.metrics import Estimate
from margin_jax.report.style import GREY, colour, drawing

Results = dict[shifts.Shift, Comparison]
MAIN = {"margin": mj.Margin(), "vote-share": mj.VoteShare(), "panel-filter": mj.PanelFilter()}
ABLATED = {
    "hazard=0": mj.PanelFilter(hazard=0),
    "hazard=0, drift=0": mj.PanelFilter(hazard=0, drift=0),
}


def best_single(found: Results) -> Estimate:
    return average(each.references["best_single"] for each in found.values())


def row(found: Results, method: str) -> list[str]:
    """The scores, and how they compare with MARGIN's and with the best single agent's."""
    cells = []
    for metric in ("brier", "pooled_ece"):
        own = mean(found, method, metric)
        ratio = shown(own / mean(found, "margin", metric), ".2f")
        cells += [f"{own.value:.4f}", "" if method == "margin" else ratio]
    selected = 100 * mean(found, method, "selection_accuracy")
    return [
        *cells,
        f"{mean(found, method, 'log_loss').value:.3f}",
        f"{selected.value:.1f}",
        shown(selected - 100 * best_single(found), "+.1f"),
    ]


def draw(seeing: Results, blind: Results) -> None:
    """The Brier score by task around each shift."""
    curves = [
        (seeing, "margin", "MARGIN", "-"),
        (blind, "panel-filter", "PanelFilter, no answers", ":"),
        (seeing, "vote-share", "VoteShare", "-"),
        (seeing, "panel-filter", "PanelFilter", "-"),
    ]
    window = np.arange(2 * shifts.TASKS) // 10
    edges = 10 * np.arange(window[-1] + 2) - shifts.TASKS
    with drawing("docs/figures/panel-filter.png", 9, 4.8) as figure:
        axes = figure.subplots(2, 3, sharex=True, sharey=True)
        for ax, shift in zip(axes.flat, shifts.SIX, strict=True):
            for results, method, name, style in curves:
                found = results[shift]
                p = np.concatenate([found.warm_up[method], found.runs[method].calibrated], 1)
                correct = np.concatenate([found.source.correct, found.target.correct], 1)
                brier = mj.metrics.brier(p, correct, group=window[:, None])
                ax.stairs(brier, edges, baseline=None, color=colour(method), ls=style, label=name)
            ax.axvline(0, color=GREY, linewidth=0.6)
            ax.set_title(str(shift))
        axes[0, 0].set_ylim(0, None)
        figure.supxlabel("tasks since the shift", fontsize=9)
        figure.supylabel("Brier score over 10 tasks", fontsize=9)
        figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=4)


def main() -> None:
    seeing = shifts.run(MAIN | ABLATED)
    everything = default_methods(design_time=True)
    blind = shifts.run(everything | ABLATED, edit=shifts.without_answers)
    settings = [
        ("answers", seeing, MAIN | ABLATED),
        ("no answers", blind, ["margin", "panel-filter", *ABLATED]),
        *((rule, shifts.run(MAIN, feedback=rule), MAIN) for rule in ("top", "selected")),
    ]
    table(
        f"Mean over the six shifts; the best single agent has {best_single(seeing).value:.1%}",
        ["", "", "Brier", "÷ MARGIN", "ECE", "÷ MARGIN", "log loss", "selection", "− best agent"],
        ([name, m, *row(found, m)] for name, found, methods in settings for m in methods),
    )

    def scores(shift: shifts.Shift, metric: str, scale: int, form: str) -> str:
        runs = ((seeing, "margin"), (blind, "panel-filter"), (seeing, "panel-filter"))
        return " / ".join(f"{scale * r[shift].scores[m][metric].value:{form}}" for r, m in runs)

    table(
        "By shift: MARGIN / PanelFilter without answers / with answers",
        ["shift", "Brier", "pooled ECE", "selection", "best agent"],
        (
            [
                str(shift),
                scores(shift, "brier", 1, ".3f"),
                scores(shift, "pooled_ece", 1, ".3f"),
                scores(shift, "selection_accuracy", 100, ".1f"),
                f"{100 * found.references['best_single'].value:.1f}",
            ]
            for shift, found in seeing.items()
        ),
    )
    losses = {name: mean(blind, name, "log_loss") for name in everything}
    table(
        "Without answers",
        ["method", "log loss", "− PanelFilter's"],
        (
            [name, f"{loss.value:.3f}", shown(loss - losses["panel-filter"], "+.3f")]
            for name, loss in sorted(losses.items(), key=lambda item: item[1].value)
        ),
    )
    draw(seeing, blind)


if __name__ == "__main__":
    main()
