"""All planning methods across simulated worlds: the tables and the figure of docs/planning.md."""

from itertools import product

from experiments.pages import FIGURES, markdown, show
from margin_jax.planning import METHODS, World, compare
from margin_jax.report.planning import comparison
from margin_jax.report.style import PALETTE, drawing

QUESTIONS = 500
DIVERSITIES = (0, 1 / 3, 2 / 3, 1)
HEARSAYS = (0, 0.8)
NOISES = (0, 0.3)
CONTRASTS = {
    "IPS against mean score": "mean-score",
    "CESR against none": "ips-only",
    "against rollback": "rollback",
}


def main() -> None:
    scores = {
        (noise, hearsay, diversity): compare(
            World(diversity, hearsay, noise=noise), questions=QUESTIONS
        )
        for noise, hearsay, diversity in product(NOISES, HEARSAYS, DIVERSITIES)
    }
    show("planning.default", markdown(*comparison(compare(World(), questions=QUESTIONS))))

    rows = []
    for (noise, hearsay, diversity), own in scores.items():
        if diversity in (0, 1):
            accuracy = own["epc-aw"]["accuracy"] * 100
            gains = [accuracy - own[other]["accuracy"] * 100 for other in CONTRASTS.values()]
            cells = ["{:+.1f} [{:+.1f}, {:+.1f}]".format(g.value, *g.interval()) for g in gains]
            rows.append([*map(str, (noise, hearsay, diversity)), f"{accuracy.value:.1f}", *cells])
    header = ["noise", "hearsay", "diversity", "epc-aw, %", *CONTRASTS]
    show("planning.corners", markdown(header, rows))

    with drawing(FIGURES / "planning.png", 8, 5.2) as figure:
        panels = figure.subplots(len(NOISES), len(HEARSAYS), sharex=True, sharey=True)
        for ax, (noise, hearsay) in zip(panels.flat, product(NOISES, HEARSAYS), strict=True):
            for method, colour in zip(METHODS, PALETTE, strict=False):
                line = [scores[noise, hearsay, d][method]["accuracy"] for d in DIVERSITIES]
                style = "--" if METHODS[method].selection == "single" else "o-"
                values = [point.value for point in line]
                ax.plot(DIVERSITIES, values, style, color=colour, markersize=3, label=method)
                low, high = zip(*(point.interval() for point in line), strict=True)
                ax.fill_between(DIVERSITIES, low, high, color=colour, alpha=0.1, linewidth=0)
            ax.set(title=f"hearsay {hearsay}, noise {noise}", ylim=(0, 1))
        figure.legend(*ax.get_legend_handles_labels(), loc="outside right center")
        figure.supxlabel("diversity of the roles' knowledge", fontsize="medium")
        figure.supylabel("accuracy", fontsize="medium")


if __name__ == "__main__":
    main()
