"""What `fit.forecast()` returns: draws of observations, by period and group."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import unknown
from ...io.csv_frames import guarded_frame
from ...io.display import Card, Displayed
from ...io.exporting import write_csv
from ...results.observed import Aligned
from ..fit_target import Fittable
from .forecast_plot import groups_shown, plot_forecast
from .hub import hub_rows, place_of, targets_of
from .scores import HUB_QUANTILES, later_data, observed_for, quantiles_of, read_later, scores_of
from .series_draws import ALL, SeriesDraws

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def checked_levels(q: Any) -> np.ndarray:
    levels = np.atleast_1d(np.asarray(q, float))
    if levels.ndim > 1 or not len(levels) or not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"Quantiles are between 0 and 1, such as [0.05, 0.5, 0.95], not {q!r}.")
    return levels


class Forecast(Displayed):
    """Draws of observations, in the data's own periods and groups: what `fit.forecast()` returns.

    Its tables have a row for each result, group and period. A period is known by its end, `date` or `t`, and by its
    `horizon`, which is 1 for the first to end after the forecast's date.

    Attributes:
        notes: What the forecast leaves out.

    Examples:
        >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
        >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
        >>> fit.forecast(ss.weeks(2))
        Forecast(infection; 35 to 42, from 28; 2,000 draws)
    """

    def __init__(
        self, sim: Fittable, series: list[SeriesDraws], origin: float, reference: float, notes: Sequence[str] = ()
    ) -> None:
        """`origin` is the forecast's date, and `reference` is the hub's. Both are times of the fitted `sim`."""
        self._sim, self._series, self._origin, self._reference = sim, series, origin, reference
        self._timeline, self.notes = sim.lowered.program.timeline, list(notes)

    def _facts(self) -> list[str]:
        ends, label = np.concatenate([each.drawn.ends for each in self._series]), self._timeline.label
        return [
            ", ".join(f"{x.name} by {' and '.join(x.by)}" if x.by else x.name for x in self._series),
            f"{' to '.join(dict.fromkeys([label(ends.min()), label(ends.max())]))}, from {label(self._origin)}",
            f"{len(self._series[0].drawn.values):,} draws",
        ]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'; '.join(self._facts())})"

    def _card(self) -> Card:
        rows = {
            f"{each.title(group)}, {self._timeline.label(end)}": dict(zip(("5%", "median", "95%"), own, strict=True))
            for each in self._series
            for quantiles in [quantiles_of(each.drawn.values, [0.05, 0.5, 0.95]).T]
            for group, end, own in zip(each.drawn.group, each.drawn.ends, quantiles, strict=True)
        }
        return Card(type(self).__name__, self._facts(), rows, self.notes)

    def _cells(self) -> pd.DataFrame:
        """The columns that say what each cell is."""
        import pandas as pd

        by, frames = dict.fromkeys(name for each in self._series for name in each.by), []
        for each in self._series:
            levels = {name: [each.levels[x][i] for x in each.drawn.group] for i, name in enumerate(each.by)}
            ends = each.drawn.ends
            time = {"date": self._timeline.dates(ends)} if self._timeline.origin else {"t": ends}
            columns = {"result": each.name, **dict.fromkeys(by, ALL), **levels, **time}
            frames.append(pd.DataFrame(columns | {"horizon": each.periods_after(self._origin)}))
        return pd.concat(frames, ignore_index=True)

    @property
    def _draws(self) -> np.ndarray:
        return np.hstack([each.drawn.values for each in self._series])

    def total(self, by: str | Sequence[str] = ()) -> Forecast:
        """The forecast of the groups' total. They are summed draw by draw, so what they share is not lost.

        Args:
            by: A dimension, or a list of them, whose levels are kept apart.

        Returns:
            A new forecast.

        Examples:
            >>> data = dict(day=[7, 7, 14, 14], age=[0, 15, 0, 15], infection=[90, 350, 300, 1210])
            >>> sim = ss.Sim(ss.SIR(), stratify=dict(age={0: 2000, 15: 8000}), data=data)
            >>> sim.fit(dict(beta=[0, 2]), ss.poisson()).forecast(7).total()
            Forecast(infection; 21, from 14; 2,000 draws)
        """
        kept, known = [by] if isinstance(by, str) else list(by), [x for each in self._series for x in each.by]
        for name in (name for name in kept if name not in known):
            raise ValueError(unknown("dimension of the forecast", name, known))
        series = [each.total(kept) for each in self._series]
        return type(self)(self._sim, series, self._origin, self._reference, self.notes)

    def quantiles(self, q: Any = (0.05, 0.5, 0.95)) -> pd.DataFrame:
        """Quantiles of the draws. Those of counts are whole numbers.

        Args:
            q: The quantiles, between 0 and 1.

        Returns:
            A row for each result, group and period, and a column for each quantile, named by its number.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> list(fit.forecast(14).quantiles())
            ['result', 't', 'horizon', 0.05, 0.5, 0.95]
        """
        import pandas as pd

        levels = checked_levels(q)
        quantiles = pd.DataFrame(quantiles_of(self._draws, levels).T, columns=levels)
        return guarded_frame(pd.concat([self._cells(), quantiles], axis=1))

    def to_df(self) -> pd.DataFrame:
        """The draws as a data frame.

        Returns:
            A row for each result, group, period and `draw`, with its `value`. The rows of one draw are of one run.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> fit.forecast(14).to_df().shape
            (4000, 5)
        """
        draws = self._draws
        draw, cell = np.indices(draws.shape).reshape(2, -1)
        return guarded_frame(self._cells().loc[cell].assign(draw=draw, value=draws.ravel()).reset_index(drop=True))

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write `to_df()` to a CSV file. Names that a spreadsheet would run as formulas get a leading apostrophe.

        Args:
            path: The file to write.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> fit.forecast(14).to_csv("draws.csv")
        """
        write_csv(self.to_df(), path)

    def to_hub(
        self,
        q: Any = HUB_QUANTILES,
        target: str | Mapping[str, str] | None = None,
        total: str | None = None,
        reference_date: Any = None,
    ) -> pd.DataFrame:
        """The quantiles, in the columns that the hubverse's forecast hubs take.

        Args:
            q: The quantiles. By default the hubs' 23: 0.01, 0.025, 0.05 to 0.95 by 0.05, 0.975 and 0.99.
            target: The hub's name for the series, or a dict of them by result. By default there is a column `target`
                only if there are several series.
            total: The hub's name for all the places together, such as 'US', which adds the rows of their total.
            reference_date: By default, the end of the first period after the day on which the data were current. The
                period that holds it has the horizon 0.

        Returns:
            The columns `reference_date`, `horizon`, `target_end_date`, `location`, `output_type`, `output_type_id`
            and `value`; and one for each of the data's dimensions other than place.

        Examples:
            >>> data = {"week ending": ["2024-01-13", "2024-01-20", "2024-01-27"], "infection": [440, 1510, 2820]}
            >>> fit = ss.Sim(ss.SIR(), start="2024-01-06", data=data).fit(dict(beta=[0, 2]), ss.poisson())
            >>> fit.forecast(ss.weeks(4)).to_hub().iloc[0, :6].astype(str).tolist()
            ['2024-02-03 00:00:00', '0', '2024-02-03 00:00:00', 'all', 'quantile', '0.01']
        """
        import pandas as pd

        timeline, levels, targets = self._timeline, checked_levels(q), targets_of(self._series, target)
        if not timeline.origin:
            raise ValueError("A hub's forecasts have dates. Give the sim a date as its start=, or use quantiles().")
        reference = self._reference if reference_date is None else timeline.time_of(reference_date, "reference_date=")
        by_place = [(each, place) for each in self._series if total and (place := place_of(each))]
        series = [*self._series, *(each.total([x for x in each.by if x != place]) for each, place in by_place)]
        frames = [hub_rows(each, timeline, reference, levels, targets[each.name], total) for each in series]
        rows, last = pd.concat(frames, ignore_index=True), ["output_type", "output_type_id", "value"]
        return guarded_frame(rows[[*(name for name in rows if name not in last), *last]].fillna(ALL))

    def _observed(self, data: Any) -> dict[str, np.ndarray]:
        """What some data hold for each cell, by result."""
        later = later_data(self._sim, read_later(self._sim.pars.data, data))
        found = self._observed_in(later)
        if all(np.isnan(each).all() for each in found.values()):
            times, label = np.concatenate([later[x].observed.times for x in found]), self._timeline.label
            raise ValueError(
                f"These data, from {label(times.min())} to {label(times.max())}, have none of the forecast's periods, "
                f"which end {self._facts()[1].partition(', from')[0]}."
            )
        return found

    def _observed_in(self, later: Mapping[str, Aligned], is_strict: bool = True) -> dict[str, np.ndarray]:
        """Without `is_strict`, the data may have other groups."""
        for name in (each.name for each in self._series if each.result not in later):
            raise ValueError(f"The forecast is of {name}, which the data to score it against do not have.")
        return {x.result: observed_for(x, later[x.result], self._timeline, is_strict) for x in self._series}

    def score(self, data: Any) -> pd.DataFrame:
        """Score the forecast against what was later observed. Lower scores are better.

        Args:
            data: The later data, as `fit.update` takes them. They must have the forecast's groups and periods.

        Returns:
            A row for each result, group and period, with what was `observed`; `wis`, the weighted interval score of
            the hubs' 23 quantiles; `crps`; and `coverage_50` and `coverage_90`, which are 1 if that central band
            holds the observation. They are NaN where the data are empty, suppressed or not yet complete.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> fit.forecast(14).score(dict(day=[35, 42], infection=[1190, 300]))["coverage_90"].tolist()
            [1.0, 0.0]
        """
        observed = np.concatenate(list(self._observed(data).values()))
        return guarded_frame(self._cells().assign(observed=observed, **scores_of(self._draws, observed)))

    def plot(self, data: Any = None, groups: Any = None) -> Figure:
        """Plot the latest data, the forecast's date, and its median with its 50% and 90% bands.

        Args:
            data: Later data to draw over the forecast, as `score` takes them.
            groups: A level, such as a place, or a list of them, to plot alone.

        Returns:
            The Matplotlib figure, with a panel for each series and group.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> figure = fit.forecast(ss.weeks(4)).plot()
        """
        observed = {} if data is None else self._observed(data)
        return plot_forecast(groups_shown(self._series, groups), self._timeline, self._origin, observed)
