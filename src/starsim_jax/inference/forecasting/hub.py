"""A forecast's quantiles in the columns of the hubverse's forecast hubs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import unknown
from ...model.dimensions import PLACES
from ...model.timeline import Timeline
from .scores import quantiles_of
from .series_draws import ALL, SeriesDraws

if TYPE_CHECKING:
    import pandas as pd


def targets_of(series: list[SeriesDraws], target: Any) -> dict[str, str | None]:
    """What the column `target` calls each series, or None if there is no such column."""
    names = [each.name for each in series]
    if isinstance(target, Mapping):
        for name in (name for name in target if name not in names):
            raise ValueError(unknown("series in target=:", name, names))
        return {name: target.get(name, name) for name in names}
    if target is not None and len(names) > 1:
        raise ValueError(f"The forecast has several series. Name each one's target: target=dict({names[0]}=...).")
    return {name: name if len(names) > 1 else target for name in names}


def place_of(series: SeriesDraws) -> str | None:
    """The dimension that is the hub's location."""
    others = [name for name in series.by if name not in ("age", "sex")]
    return next((name for name in others if name in PLACES), others[0] if len(others) == 1 else None)


def hub_rows(
    series: SeriesDraws, timeline: Timeline, reference: float, levels: np.ndarray, target: str | None, total: str | None
) -> pd.DataFrame:
    """`total` is the location of a series that is not by place."""
    import pandas as pd

    drawn, place = series.drawn, place_of(series)
    groups = {name: [series.levels[group][i] for group in drawn.group] for i, name in enumerate(series.by)}
    cells = {
        "reference_date": timeline.dates(reference),
        **({} if target is None else {"target": target}),
        # The period that holds the reference date is 0. Months differ in length by less than this share of one.
        "horizon": np.floor((drawn.ends - reference) / series.spacing[drawn.group] + 0.1).astype(int),
        "target_end_date": timeline.dates(drawn.ends),
        "location": groups.pop(place) if place else total or ALL,
        **groups,
    }
    frame = pd.DataFrame(cells).loc[np.repeat(np.arange(len(drawn.group)), len(levels))]
    values = quantiles_of(drawn.values, levels).T.ravel()
    return frame.assign(output_type="quantile", output_type_id=np.tile(levels, len(drawn.group)), value=values)
