"""One of MARGIN's settings at a time: the rate, the bands, the shrinkage and unequal rates."""

import margin_jax as mj
from experiments.pages import FIGURES, markdown, show
from experiments.paper.protocols import ALL, COLLAPSE, change, compare, over_six, points, title
from margin_jax.report.style import GREY, drawing

DEFAULT = "defaults"
RATES = {
    (DEFAULT if alpha == mj.Margin().alpha else f"α = {alpha}"): mj.Margin(alpha=alpha)
    for alpha in (0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32)
}
VARIANTS = {
    **RATES,
    **{f"bands = {bands}": mj.Margin(bands=bands) for bands in (1, 2, 5, 10, 20)},
    **{f"shrinkage = {k}": mj.Margin(shrinkage=float(k)) for k in (0, 10, 1000)},
    **{
        f"α up {up}, down {down}": mj.Margin(alpha_up=up, alpha_down=down)
        for up, down in ((0.02, 0.08), (0.03, 0.05), (0.05, 0.03), (0.08, 0.02))
    },
}


def main() -> None:
    found = {shift: compare(VARIANTS, shift).scores for shift in ALL}

    def row(name: str) -> list[str]:
        def cells(method: str) -> list:
            means = [over_six(found, method, metric) for metric in ("pooled_ece", "ece", "brier")]
            return [*means, found[COLLAPSE][method]["pooled_ece"]]

        columns = zip(cells(name), cells(DEFAULT), (1, 1, 2, 1), strict=True)
        if name == DEFAULT:
            return [name, *(points(own, digits) for own, _, digits in columns)]
        return [name, *(change(own - default, digits) for own, default, digits in columns)]

    header = ["", "pooled ECE", "ECE", "Brier", "collapse: pooled ECE"]
    show("paper.ablations", markdown(header, map(row, dict.fromkeys([DEFAULT, *VARIANTS]))))

    rates = [method.alpha for method in RATES.values()]
    with drawing(FIGURES / "rates.png", 6.5, 3.2) as figure:
        ax = figure.subplots()
        for shift, own in found.items():
            ece = [100 * own[name]["pooled_ece"].value for name in RATES]
            style, colour = ("o--", GREY) if shift == COLLAPSE else ("o-", None)
            ax.plot(rates, ece, style, color=colour, markersize=3, label=title(shift))
        ax.set(xscale="log", yscale="log", xlabel="α", ylabel="pooled ECE × 100")
        ax.set_xticks(rates, map(str, rates))
        ax.set_yticks(ticks := [1, 2, 5, 10, 20, 50], map(str, ticks))
        ax.minorticks_off()
        figure.legend(loc="outside right center")
