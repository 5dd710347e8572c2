"""What the six propositions share: three checks, a control for each, and one broken assumption."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from sympy import Expr

from margin_jax.calibrators import Margin
from proofs.checks import Check, Control, Plot, Section, Table
from proofs.runs import Settings

Experiment = Callable[[Margin, Settings], list[Check]]


@dataclass(frozen=True)
class Proposition:
    """A control is the same check again, given the wrong formula or the wrong update."""

    title: str
    algebra: Callable[[Expr, Settings], list[Check]]
    formula: Expr
    wrong_formula: tuple[str, Expr]
    exact: Experiment
    sampled: Experiment
    wrong_update: tuple[str, Callable[[float], Margin]]
    demonstration: Callable[[Settings], tuple[Table, Plot]]
    plotted: Mapping[str, str]  # claims to draw, with titles; the first also shows the control
    update: Callable[[float], Margin] = Margin

    def __call__(self, settings: Settings) -> Section:
        (slip, formula), (fault, mutant) = self.wrong_formula, self.wrong_update
        checks = self.algebra(self.formula, settings)
        controls = [Control(slip, self.algebra(formula, settings))]
        for experiment in (self.exact, self.sampled):
            checks += experiment(self.update(settings.alpha), settings)
            faulty = experiment(mutant(settings.alpha), settings)
            for method in dict.fromkeys(check.method for check in faulty):
                controls.append(Control(fault, [c for c in faulty if c.method == method]))

        # Where two methods check one claim, the later one has the longer horizon.
        right = {check.claim: check for check in checks}
        wrong = {check.claim: check for control in controls for check in control.checks}
        plots: list[Plot] = []
        for claim, title in self.plotted.items():
            good, bad = right[claim], wrong[claim]
            lines = {"bound" if good.bound else "predicted": (good.at, good.predicted)}
            points = {"MARGIN": (good.at, good.observed)}
            if not plots:
                points[f"control: {fault}"] = (bad.at, bad.observed)
            plots.append(Plot(title, "updates", claim, lines, points))
        table, broken = self.demonstration(settings)
        return Section(self.title, checks, controls, [table], [*plots, broken])
