"""Proper scores of draws against what was observed, and finding those observations in a table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...io.alignment import align
from ...io.dataset import Dataset, read_tables
from ...io.display import listed
from ...io.newer_data import read_as_before
from ...io.simdata import SimData
from ...model.timeline import Timeline
from ...results.observed import Aligned
from ..fit_target import Fittable
from .recurrence import SAME_LENGTH
from .series_draws import Cells, SeriesDraws, members_of

HUB_QUANTILES = (0.01, 0.025, *(step / 20 for step in range(1, 20)), 0.975, 0.99)
BANDS = (50, 90)


def quantiles_of(draws: np.ndarray, levels: Any) -> np.ndarray:
    """Along the first axis. Each is one of the draws, so those of counts are whole."""
    # A level such as 0.15 is above its decimal by a rounding error, which would move it on by a draw.
    return np.quantile(draws, np.maximum(np.asarray(levels, float) - 1e-12, 0), axis=0, method="inverted_cdf")


def weighted_interval_score(quantiles: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """From the hub's quantiles, shaped (levels, cells): twice their mean pinball loss."""
    import scoringrules

    # Its weighted_interval_score, in NumPy, adds the median itself in place of the median's error (version 0.10).
    levels = np.array(HUB_QUANTILES)[:, None]
    return 2 * scoringrules.quantile_score(observed, quantiles, levels).mean(0)


def scores_of(draws: np.ndarray, observed: np.ndarray) -> dict[str, np.ndarray]:
    """Each cell's scores, which are NaN where nothing was observed."""
    import scoringrules

    scores = {
        "wis": weighted_interval_score(quantiles_of(draws, HUB_QUANTILES), observed),
        "crps": scoringrules.crps_ensemble(observed, draws.T, estimator="qd"),
    }
    for band in BANDS:
        low, high = quantiles_of(draws, [0.5 - band / 200, 0.5 + band / 200])
        scores[f"coverage_{band}"] = (low <= observed) & (observed <= high)
    return {name: np.where(np.isnan(observed + draws[0]), np.nan, each) for name, each in scores.items()}


def read_later(earlier: Sequence[SimData], data: Any) -> tuple[SimData, ...]:
    """The tables to score against. A file or a frame is read as the one in its place was, but to its end."""
    parts = list(data) if isinstance(data, list | tuple) else [data]
    if data is None or not parts:
        raise ValueError("A score needs what was later observed: forecast.score(data).")
    if len(parts) != len(earlier) or all(isinstance(each, SimData | Dataset) for each in parts):
        return read_tables(parts)
    return read_as_before(earlier, parts, dict(stop=None, as_of=None, last_row=None))


def later_data(sim: Fittable, tables: tuple[SimData, ...]) -> dict[str, Aligned]:
    """Data that may go past the sim's stop, by result."""
    program, timeline = sim.lowered.program, sim.lowered.program.timeline
    last = max(timeline.stop, *(each.last_time(timeline) for each in tables))
    # Lining up reads only the program's names and times, so the model need not be able to run so far.
    longer = replace(program, timeline=replace(timeline, steps=int(np.ceil((last - timeline.start) / timeline.dt))))
    dataset = Dataset(tables, lambda: longer)
    # Counts that are still being reported are not yet what happened.
    return {each.observed.result: each for each in align(dataset.fitted_tables, longer, reserved=None)}


def data_for(series: SeriesDraws, group: int, aligned: Aligned) -> Cells | None:
    """What some data hold of one of a forecast's groups, summed if they have it in parts; or None."""
    data, membership = Cells.of(aligned), aligned.observed.membership
    if membership is None:
        return data if len(series.members[group]) == series.n_cells else None
    whole, members = set(series.members[group] or range(membership.n_cells)), list(map(set, members_of(aligned)))
    present = np.unique(data.group).tolist()
    parts = [x for x in present if members[x] == whole] or [x for x in present if members[x] < whole]
    is_exact = sorted(cell for each in parts for cell in members[each]) == sorted(whole)
    return data.summed([parts]) if is_exact and (len(parts) == 1 or series.adds_up) else None


def observed_for(series: SeriesDraws, aligned: Aligned, timeline: Timeline, is_strict: bool = True) -> np.ndarray:
    """The observation of each cell, or NaN where there is none yet.

    With `is_strict`, the data must have all of the forecast's groups, and no other people.
    """
    drawn, present = series.drawn, np.unique(aligned.observed.group).tolist()
    groups, observed = np.unique(drawn.group).tolist(), np.full(len(drawn.group), np.nan)
    for group in groups:
        if (data := data_for(series, group, aligned)) is not None:
            for cell in np.flatnonzero(drawn.group == group).tolist():
                observed[cell] = _in_period(series, cell, data, timeline)
        elif is_strict:
            raise ValueError(
                f"The forecast is of {series.title(group)}, which the data to score it against do not have. They are "
                f"of {listed([aligned.labels[each] or 'everyone' for each in present])}."
            )
    forecast, members = {cell for group in groups for cell in series.members[group]}, members_of(aligned)
    for group in (x for x in present if is_strict and forecast and members[x] and forecast.isdisjoint(members[x])):
        raise ValueError(
            f"The data to score against have {series.name} for {aligned.labels[group]}, which was not forecast. Leave "
            "it out of them."
        )
    return observed


def _in_period(series: SeriesDraws, cell: int, data: Cells, timeline: Timeline) -> float:
    start, end = series.drawn.starts[cell], series.drawn.ends[cell]
    spacing = series.spacing[series.drawn.group[cell]]
    slack = SAME_LENGTH * spacing
    is_start, is_end = abs(data.starts - start) <= slack, abs(data.ends - end) <= slack
    if (is_same := is_end & (is_start | (start == end))).any():
        return float(data.values[is_same.argmax()])
    is_shared = (data.starts < end - slack) & (data.ends > start + slack)
    # The data's last period may not be over yet; and those that roll overlap by design.
    is_shared &= ~(is_start & (data.ends < end) & (data.ends == data.ends.max(initial=-np.inf)))
    is_shared &= is_end | (end - start < spacing + slack)
    for other in np.flatnonzero(is_shared & (start < end))[:1]:
        raise ValueError(
            f"The forecast of {series.title(series.drawn.group[cell])} is of the period from {timeline.label(start)} "
            f"to {timeline.label(end)}, but the data to score it against count from "
            f"{timeline.label(data.starts[other])} to {timeline.label(data.ends[other])}. They must have its periods."
        )
    return np.nan
