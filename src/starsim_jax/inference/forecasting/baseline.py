"""The forecast hubs' flat baseline: the last value, spread by past changes taken with both signs."""

from dataclasses import replace

import numpy as np

from .series_draws import Cells, SeriesDraws


def flat_draws(
    values: np.ndarray, is_next: np.ndarray, steps: np.ndarray, rng: np.random.Generator, count: int
) -> np.ndarray:
    """Draws, shaped (count, steps), of a series so many periods after its last value.

    `is_next` says which pairs of its values are a period apart.
    """
    changes = np.diff(values)[is_next]
    changes = np.append(changes, -changes) if len(changes) else np.zeros(1)
    spread = np.quantile(changes, np.linspace(0, 1, count))
    paths = rng.permuted(np.tile(spread, (steps.max(), 1)), axis=1).cumsum(0)[steps - 1].T
    draws = values[-1] + paths - np.median(paths, axis=0)
    return np.maximum(draws, 0) if values.min() >= 0 else draws


def flat_baseline(series: SeriesDraws, past: Cells, rng: np.random.Generator, count: int) -> SeriesDraws:
    """The same cells, drawn from the `past` alone. Those of a group that has none are NaN."""
    drawn, draws = series.drawn, np.full((count, len(series.drawn.ends)), np.nan)
    for group in np.unique(drawn.group):
        cells, spacing = np.flatnonzero(drawn.group == group), series.spacing[group]
        # A line list's last week may be only part of one.
        is_whole = abs(past.ends - past.starts - (drawn.ends - drawn.starts)[cells[0]]) <= 0.12 * spacing
        own = past.only((past.group == group) & is_whole & ~np.isnan(past.values))
        if len(own.ends) > 1:
            # Samples from a few days of each week are forecast for every day. An odd extra one sets no spacing.
            spacing = max(spacing, np.quantile(np.diff(own.ends), 0.25, method="lower"))
        if len(own.ends):
            steps = np.maximum(np.round((drawn.ends[cells] - own.ends[-1]) / spacing), 1).astype(int)
            draws[:, cells] = flat_draws(own.values, np.round(np.diff(own.ends) / spacing) == 1, steps, rng, count)
    return replace(series, drawn=drawn._replace(values=draws))
