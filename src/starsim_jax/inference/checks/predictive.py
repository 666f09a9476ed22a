"""The plot of a fit: the data, the fitted model, and the band that new data would fall in."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...model.timeline import Timeline
from ...program.names import short_names
from ...results import plots
from ...results.panels import COLOUR, panels, with_legend, x_values
from ...results.results import Results
from ..comparison import DataComparison
from ..posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Sets of observations drawn for a band, shared among the runs.
_REPLICATES = 2000
# Up to this many times in a row get a bar each, since a band between them would miss the model's curve.
_FEW_POINTS = 8
# No band crosses a gap of more than this many times the usual one.
_LONG_GAP = 3


def predictive_draws(
    comparison: DataComparison, results: Results, values: dict[str, np.ndarray], rng: np.random.Generator
) -> np.ndarray | None:
    """Observations as they might have been, shaped (replicates, observations)."""
    if not comparison.can_draw:
        return None
    expected = np.asarray(comparison.aligned.observed.expected(results))
    if expected.ndim == 1:
        expected, values = expected[None], {name: np.asarray(each)[None] for name, each in values.items()}
    if comparison.reported_after:
        # The data's own cells are drawn as they stand, and later ones as they will end up.
        is_real = np.arange(expected.shape[1]) < len(comparison.reported_after.history.aligned.rows)
        expected = np.where(is_real, comparison.reported(expected, values), expected)
    runs = np.repeat(np.flatnonzero(np.isfinite(expected).all(1)), max(_REPLICATES // len(expected), 1))
    return (
        comparison.draw(expected[runs], {name: each[runs] for name, each in values.items()}, rng) if len(runs) else None
    )


def _draw_predictive(axes: Any, timeline: Timeline, times: np.ndarray, draws: np.ndarray, is_apart: bool) -> None:
    """A band through each long stretch of observations, and a bar at each of the rest; or, if `is_apart`, at all."""
    x, gaps, label = x_values(timeline, times), np.diff(times), "new data, 90%"
    breaks = np.flatnonzero(gaps > _LONG_GAP * np.median(gaps)) + 1 if len(gaps) else np.zeros(0, int)
    is_bar = np.ones(len(x), bool)
    for stretch in () if is_apart else np.split(np.arange(len(x)), breaks):
        if len(stretch) > _FEW_POINTS:
            plots.draw_band(axes, x[stretch], draws[:, stretch], label, 0.15)
            is_bar[stretch], label = False, ""
    if is_bar.any():
        ends, width = np.nanquantile(draws[:, is_bar], [0.05, 0.95], axis=0), 6 if len(x) <= _FEW_POINTS else 2.5
        axes.vlines(x[is_bar], *ends, color=COLOUR, alpha=0.3, lw=width, label=label)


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
        trials = np.broadcast_to(np.where(np.asarray(trials) > 0, trials, np.nan), observed.values.shape)
        is_real = np.arange(len(trials)) < len(aligned.rows)
        for group in plots.groups_of(aligned):
            panel, mine = axes.pop(0), observed.group == group
            # Surveys of different sizes each have a range of their own, and the size of the next is not known.
            is_apart = len(np.unique(trials[mine])) > 1
            mine &= np.isfinite(trials) & (is_real | (not is_apart))
            if draws is not None:
                _draw_predictive(panel, timeline, observed.times[mine], draws[:, mine] / trials[mine], is_apart)
            plots.draw_comparison(panel, results, aligned, group, short[observed.result], trials[is_real])
    for panel, series in zip(axes, extra, strict=True):
        plots.draw_series(panel, results, series, by)
    return with_legend(figure)
