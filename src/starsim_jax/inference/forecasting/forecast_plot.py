"""The plot of a forecast: a panel for each series and group, with the latest data and the forecast's bands."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import unknown
from ...io.display import shown_once
from ...model.timeline import Timeline
from ...results.observed import Aligned
from ...results.panels import COLOUR, finish, panels, x_values
from .scores import data_for, quantiles_of
from .series_draws import Cells, SeriesDraws

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# From this many panels on, they are small; and the most that a figure holds.
_MANY, _MOST = 13, 120
# The data go back by this many times the forecast's length, and by at least this many periods.
_LENGTHS_BACK, _PERIODS_BACK = 4, 12
_BANDS = {"90%": (0.05, 0.95, 0.2), "50%": (0.25, 0.75, 0.35)}


def small_panels(count: int) -> tuple[Figure, list[Any]]:
    import matplotlib.pyplot as plt

    if count < _MANY:
        return panels(count)
    if count > _MOST:
        raise ValueError(f"That would be {count} panels, and a figure holds {_MOST}. Plot a total(), or name groups=.")
    columns = math.ceil(math.sqrt(count * 0.8))
    rows = math.ceil(count / columns)
    size = (2.5 * columns, 1.7 * rows)
    figure, axes = plt.subplots(rows, columns, figsize=size, squeeze=False, layout="constrained")
    for unused in axes.flat[count:]:
        unused.remove()
    return shown_once(figure), list(axes.flat[:count])


def draw_bands(axes: Any, timeline: Timeline, drawn: Cells) -> None:
    x, median = x_values(timeline, drawn.ends), quantiles_of(drawn.values, 0.5)
    for label, (*levels, alpha) in _BANDS.items():
        ends = quantiles_of(drawn.values, levels)
        if len(x) > 1:
            axes.fill_between(x, *ends, color=COLOUR, alpha=alpha, lw=0, label=label)
        else:
            axes.vlines(x, *ends, color=COLOUR, alpha=alpha, lw=6, label=label)
    axes.plot(x, median, color=COLOUR, marker="_" if len(x) == 1 else "", label="median")


def finish_panels(figure: Figure, timeline: Timeline, shown: list[tuple[SeriesDraws, int]]) -> Figure:
    """Titles, ticks, and one legend."""
    import matplotlib.dates

    is_small, names = len(shown) >= _MANY, {series.name for series, _ in shown}
    for axes, (series, group) in zip(figure.axes, shown, strict=True):
        is_brief = is_small and len(names) == 1
        finish(axes, timeline, ", ".join(series.levels[group]) if is_brief else series.title(group))
        if is_small:
            axes.tick_params(labelsize="x-small")
            axes.set_xlabel("")
            axes.locator_params(axis="y", nbins=3)
            if timeline.origin:
                first, last = axes.get_xlim()
                axes.set_xticks(np.round(first + (last - first) * np.array([0.15, 0.5, 0.85])))
                axes.xaxis.set_major_formatter(
                    matplotlib.dates.DateFormatter("%d %b" if last - first < 500 else "%b %Y")
                )
    if is_small and len(names) == 1:
        figure.suptitle(*names)
    keys = {name: x for axes in figure.axes for x, name in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(keys.values(), keys, loc="outside lower center", frameon=False, ncols=len(keys))
    return figure


def groups_shown(series: list[SeriesDraws], groups: Any) -> list[tuple[SeriesDraws, int]]:
    """Each series and group; or those that have one of these levels."""
    every = [(each, group) for each in series for group in np.unique(each.drawn.group).tolist()]
    if groups is None:
        return every
    wanted = [str(level) for level in (groups if isinstance(groups, list | tuple) else [groups])]
    known = [level for each, group in every for level in each.levels[group]]
    for level in (level for level in wanted if level not in known):
        raise ValueError(unknown("level in groups=:", level, known))
    return [(each, group) for each, group in every if set(each.levels[group]) & set(wanted)]


def plot_forecast(
    shown: list[tuple[SeriesDraws, int]], timeline: Timeline, origin: float, observed: dict[str, np.ndarray]
) -> Figure:
    """`observed` has what came to pass in each cell of any series, by its result."""
    figure, every = small_panels(len(shown))
    size = 2 if len(shown) >= _MANY else 3.5
    for axes, (series, group) in zip(every, shown, strict=True):
        is_own = series.drawn.group == group
        drawn, past = series.drawn.only(is_own), series.past.only(series.past.group == group)
        back = max(_LENGTHS_BACK * (drawn.ends[-1] - drawn.ends[0]), _PERIODS_BACK * series.spacing[group])
        past = past.only(past.ends >= min(origin, drawn.ends[0]) - back)
        axes.plot(x_values(timeline, past.ends), past.values, "o", color="black", ms=size, label="data")
        draw_bands(axes, timeline, drawn)
        if series.result in observed:
            later = x_values(timeline, drawn.ends), observed[series.result][is_own]
            axes.plot(*later, "o", color="black", mfc="white", ms=size + 1, mew=0.8, label="later data")
        axes.axvline(x_values(timeline, origin), color="grey", ls="--", lw=1, label=f"as of {timeline.label(origin)}")
    return finish_panels(figure, timeline, shown)


def plot_backtest(
    shown: list[tuple[SeriesDraws, int]],
    every: list[SeriesDraws],
    later: Mapping[str, Aligned],
    failed: list[float],
    timeline: Timeline,
) -> Figure:
    """`every` has the series of all the origins, and `failed` the times of those that have none."""
    figure, panes = small_panels(len(shown))
    size = 2 if len(shown) >= _MANY else 3.5
    for axes, (series, group) in zip(panes, shown, strict=True):
        for each in (x for x in every if x.result == series.result and series.members[group] in x.members):
            if (is_own := each.drawn.group == each.members.index(series.members[group])).any():
                draw_bands(axes, timeline, each.drawn.only(is_own))
        if series.result in later and (data := data_for(series, group, later[series.result])) is not None:
            data = data.only(data.ends <= series.drawn.ends.max() + series.spacing[group] / 2)
            axes.plot(x_values(timeline, data.ends), data.values, "o", color="black", ms=size, label="data")
        for time in failed:
            axes.axvline(x_values(timeline, time), color="red", ls=":", lw=1, label="failed origin")
    return finish_panels(figure, timeline, shown)
