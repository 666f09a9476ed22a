"""The plot of a fit: the data, the fitted model, and the band that new data would fall in."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...program.names import short_names
from ...results import plots
from ...results.panels import COLOUR, panels, x_values
from ...results.results import Results
from ..comparison import DataComparison
from ..posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Sets of observations drawn for a band, shared among the runs.
_REPLICATES = 2000
# Up to this many times get a bar each, since a band between them would miss the model's curve.
_FEW_POINTS = 8


def predictive_draws(
    comparison: DataComparison, results: Results, values: dict[str, np.ndarray], rng: np.random.Generator
) -> np.ndarray | None:
    """Observations as they might have been, shaped (replicates, observations)."""
    if not comparison.can_draw:
        return None
    expected = np.asarray(comparison.aligned.observed.expected(results))
    if expected.ndim == 1:
        expected, values = expected[None], {name: np.asarray(each)[None] for name, each in values.items()}
    runs = np.repeat(np.flatnonzero(np.isfinite(expected).all(1)), max(_REPLICATES // len(expected), 1))
    return (
        comparison.draw(expected[runs], {name: each[runs] for name, each in values.items()}, rng) if len(runs) else None
    )


def _draw_predictive(axes: Any, x: np.ndarray, draws: np.ndarray) -> None:
    label = "new data, 90%"
    if len(x) > _FEW_POINTS:
        plots.draw_band(axes, x, draws, label, 0.15)
    else:
        axes.vlines(x, *np.nanquantile(draws, [0.05, 0.95], axis=0), color=COLOUR, alpha=0.3, lw=6, label=label)


def plot_fit(
    posterior: Posterior,
    results: Results,
    values: dict[str, np.ndarray],
    others: list[str],
    by: str | None,
    rng: np.random.Generator,
) -> Figure:
    timeline, short = results.program.timeline, short_names(results.keys())
    extra = [results[name] for name in others]
    figure, axes = panels(sum(len(plots.groups_of(each.aligned)) for each in posterior.comparisons) + len(extra))
    for comparison in posterior.comparisons:
        aligned = comparison.aligned
        onward = replace(comparison, aligned=aligned.continued(timeline, comparison.readout.kind))
        draws, observed = predictive_draws(onward, results, values, rng), onward.aligned.observed
        # A chance is drawn against the share of trials that succeeded.
        trials = onward.arguments(comparison.space.declared).get("n", 1.0) if comparison.is_chance else 1.0
        trials = np.where(np.asarray(trials) > 0, trials, np.nan)
        real_trials = np.broadcast_to(trials, observed.values.shape)[: len(aligned.rows)]
        for group in plots.groups_of(aligned):
            panel, mine = axes.pop(0), observed.group == group
            if draws is not None:
                _draw_predictive(panel, x_values(timeline, observed.times[mine]), (draws / trials)[:, mine])
            plots.draw_comparison(panel, results, aligned, group, short[observed.result], real_trials)
    for panel, series in zip(axes, extra, strict=True):
        plots.draw_series(panel, results, series, by)
    return figure
