"""The plot of a fit: the data, the fitted model, and the band that new data would fall in."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..program.program import short_names
from ..results import plots
from ..results.results import Results
from .comparison import Comparison
from .density import LogDensity

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Sets of observations drawn for a band, shared among the runs.
_REPLICATES = 2000


def predictive_draws(
    comparison: Comparison, results: Results, values: dict[str, np.ndarray], rng: np.random.Generator
) -> np.ndarray | None:
    """Observations as they might have been, shaped (replicates, observations)."""
    expected = np.asarray(comparison.aligned.observed.expected(results))
    if expected.ndim == 1:
        expected, values = expected[None], {name: np.asarray(each)[None] for name, each in values.items()}
    draws = []
    for run, means in enumerate(expected):
        if np.isfinite(means).all():
            own = comparison.space.declared | {name: each[run] for name, each in values.items()}
            draws.append(comparison.draw(np.tile(means, (max(_REPLICATES // len(expected), 1), 1)), own, rng))
    return None if not draws or draws[0] is None else np.concatenate(draws)  # type: ignore[arg-type]


def plot_fit(
    density: LogDensity, results: Results, values: dict[str, np.ndarray], others: list[str], rng: np.random.Generator
) -> Figure:
    timeline, short = results.program.timeline, short_names(results.keys())
    extra = [results[name] for name in others]
    figure, axes = plots.panels(sum(len(plots.groups_of(each.aligned)) for each in density.comparisons) + len(extra))
    for comparison in density.comparisons:
        aligned, draws = comparison.aligned, predictive_draws(comparison, results, values, rng)
        observed = aligned.observed
        # A chance is drawn against the share of trials that succeeded.
        trials = comparison.arguments(comparison.space.declared).get("n", 1.0) if comparison.is_chance else 1.0
        trials = np.where(np.asarray(trials) > 0, trials, np.nan)
        for group in plots.groups_of(aligned):
            panel, mine = axes.pop(0), observed.group == group
            if draws is not None:
                x = plots.x_values(timeline, observed.times[mine])
                plots.draw_band(panel, x, (draws / trials)[:, mine], "new data, 90%", 0.15)
            plots.draw_comparison(panel, results, aligned, group, short[observed.result], observed.values / trials)
    for panel, series in zip(axes, extra, strict=True):
        plots.draw_series(panel, results, series)
    return figure
