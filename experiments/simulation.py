"""The figure and the table of strategic agents in docs/simulation.md. All of it is simulated.

python -m experiments.simulation
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

import margin_jax as mj
from margin_jax.report.simulation import plot_curves, plot_heatmap
from margin_jax.report.style import drawing

FIGURE = Path(__file__).parents[1] / "docs" / "figures" / "simulation.png"


def main() -> None:
    methods = [mj.Raw(), mj.Margin(), mj.OnlinePlatt()]
    strategic = mj.simulation.PRESETS["strategic"]
    honest = strategic.replace(agents=[replace(a, strategy=None) for a in strategic.agents])
    panels = {"honest": honest, "strategic": strategic}
    found = mj.sweep(methods, panels, metrics=["ece", "selection_accuracy"])
    print(found.drop_dims("seed").to_dataframe().round(4).to_string())

    rates = np.geomspace(0.002, 0.5, 16)
    drifts = ["steady", "gradual", "shift", "recurring"]
    curves = mj.sweep(mj.Margin(), drifts, alpha=rates, metrics="truth_mse")
    grid = mj.sweep(mj.Margin(), "shift", alpha=rates, bands=[1, 2, 3, 5, 10], metrics="truth_mse")
    with drawing(FIGURE, 9, 3.2) as figure:
        left, right = figure.subplots(1, 2)
        plot_curves(curves, "truth_mse", "alpha", left).set_title("Four kinds of drift")
        plot_heatmap(grid, "truth_mse", "alpha", "bands", right).set_title("An abrupt shift")


if __name__ == "__main__":
    main()
