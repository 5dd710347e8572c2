"""The tables of ``margin posterior`` as text, for the terminal and the HTML report alike."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from margin_jax.report.tables import number

if TYPE_CHECKING:
    import pandas as pd

    from margin_jax.bayes import Comparison

BEST_SHOWN = 8


class Titled(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    title: str


def tables(comparison: Comparison) -> dict[str, Titled]:
    """Each of ``comparison.tables()``, formatted."""
    found, setting = comparison.tables(), comparison.margin.shrinkage
    return {
        "agreement": _titled(
            found["agreement"],
            "Mean distance from the posterior mean, by response and in rare bands (under 100 "
            "outcomes); then MARGIN's own distance, split by cause",
            against=("against", ""),
            inside=("inside 90%", ".0%"),
            interval_width=("width", ".3f"),
            gap=("gap", ".3f"),
            rare_inside=("rare: inside", ".0%"),
            rare_gap=("rare: gap", ".3f"),
            forgetting_gap=("forgetting", ".3f"),
            shrinkage_gap=("shrinkage", ".3f"),
        ),
        "scores": _titled(
            found["scores"],
            f"Scores on {comparison.scored_tasks:,} tasks after the checkpoints; "
            "only margin keeps learning",
            brier=("Brier", ".4f"),
            log_loss=("log loss", ".4f"),
            ece=("ECE", ".4f"),
        ),
        "differences": _titled(
            found["differences"],
            "Paired differences; below 0 the posterior is better",
            interval="brier_difference",
            against=("against", ""),
            brier_difference=("Brier [95%]", "+.4f"),
        ),
        "ranking": _titled(
            found["ranking"],
            "The models, by the log probability of a later task's outcomes, which are correlated "
            f"at {comparison.task_correlation:.2f}; higher is better",
            interval="difference",
            log_density=("nats", ".3f"),
            difference=("less the best [95%]", "+.3f"),
        ),
        "shrinkage": _titled(
            found["shrinkage"],
            "The k_s that the log supports",
            interval="median",
            median=("median [90%]", ",.0f"),
            below_margin=(f"P(k_s < {setting:g})", ".3f"),
        ),
        "best": _titled(
            found["best"].head(BEST_SHOWN),
            "The probability of being the most accurate agent: over the log (plain), or now",
            interval="",
            **{name: (name, ".3f") for name in comparison.fits},
        ),
        "cost": _titled(
            found["cost"],
            "Cost of the whole log, once compiled, and the worst diagnostics over all fits",
            seconds=("seconds", ".4f"),
            rhat=("R-hat", ".4f"),
            ess=("bulk ESS", ",.0f"),
            divergences=("divergences", ".0f"),
            attempts=("attempts", ".0f"),
        ),
    }


def _titled(
    frame: pd.DataFrame, title: str, *, interval: str = "", **columns: tuple[str, str]
) -> Titled:
    """These columns, by heading and format; ``low`` and ``high`` follow the one in ``interval``."""

    def cell(row: pd.Series, name: str, spec: str) -> str:
        text = number(row[name], spec) if spec else row[name]
        if name == interval:
            text += f" [{number(row['low'], spec)}, {number(row['high'], spec)}]"
        return text

    rows = [
        [str(index), *(cell(row, name, spec) for name, (_, spec) in columns.items())]
        for index, row in frame.iterrows()
    ]
    return Titled([frame.index.name, *(heading for heading, _ in columns.values())], rows, title)
