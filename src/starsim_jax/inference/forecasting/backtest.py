"""What `ss.backtest` returns: a forecast from each origin, and their scores beside a flat baseline's."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...errors import unknown
from ...io.csv_frames import guarded_frame
from ...io.display import Card, Displayed, listed, not_echoed
from ...io.exporting import write_csv
from ...model.timeline import Timeline
from ...results.observed import Aligned
from .forecast import Forecast
from .forecast_plot import groups_shown, plot_backtest
from .scores import BANDS, scores_of

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_COVERAGES = [f"coverage_{band}" for band in BANDS]
_SCORES = ["wis", "baseline_wis", "crps", "baseline_crps", *_COVERAGES]


class OriginForecast(NamedTuple):
    """One origin's forecast, or its `failure`; its baseline; and what was `observed` in each of their cells."""

    time: float
    forecast: Forecast | None
    baseline: Forecast
    observed: np.ndarray
    problems: list[str]
    failure: str | None


class Backtest(Displayed):
    """What `ss.backtest` returns: a forecast from each origin, and their scores beside a flat baseline's.

    An origin whose fit failed counts in every mean. It covers nothing, and its scores are the baseline's, times the
    other origins' relative score if that is above 1. So failing never improves a result's relative score.

    Attributes:
        forecasts: Each `ss.fit.Forecast`, by origin: a date as text, or a time.
        failures: The error of each origin that has no forecast.
        problems: The reasons not to trust each fit that has any. Its forecast is scored as it is.

    Examples:
        >>> data = dict(day=[7, 14, 21, 28, 35], infection=[440, 1510, 2820, 2480, 1190])
        >>> sim = ss.Sim(ss.SIR(), data=data, verbose=0)
        >>> ss.backtest(sim, 28, 7, pars=dict(beta=[0, 2]), likelihood=ss.poisson()).forecasts
        {28.0: Forecast(infection; 35, from 28; 2,000 draws)}
    """

    def __init__(self, origins: list[OriginForecast], timeline: Timeline, later: Mapping[str, Aligned]) -> None:
        self._origins, self._timeline, self._later = origins, timeline, later
        named = {timeline.label(each.time) if timeline.origin else each.time: each for each in origins}
        self.forecasts = {name: each.forecast for name, each in named.items() if each.forecast}
        self.failures = {name: each.failure for name, each in named.items() if each.failure}
        self.problems = {name: each.problems for name, each in named.items() if each.problems}

    @property
    def _heading(self) -> str:
        ends = dict.fromkeys(self._timeline.label(self._origins[index].time) for index in (0, -1))
        count, failed = len(self._origins), f"; {len(self.failures)} failed" * bool(self.failures)
        return f"{count} origin{'s' * (count > 1)}, {' to '.join(ends)}{failed}"

    @property
    def _warnings(self) -> list[str]:
        texts, count = [], len(self._origins)
        if self.failures:
            texts.append(
                f"{len(self.failures)} of {count} origins failed, and score no better than the baseline or the rest: "
                f"{listed(list(map(str, self.failures)))}. The first: {next(iter(self.failures.values()))}"
            )
        if self.problems:
            texts.append(
                f"The fits at {len(self.problems)} of {count} origins are in doubt: "
                f"{listed(list(map(str, self.problems)))}. The first: {next(iter(self.problems.values()))[0]}"
            )
        last = max((float(each.observed.times.max()) for each in self._later.values()), default=-np.inf)
        if unscored := [
            self._timeline.label(each.time)
            for each in self._origins
            if np.isnan(each.observed).all() and min(x.drawn.ends.min() for x in each.baseline._series) < last
        ]:
            texts.append(
                f"{len(unscored)} of {count} origins have no scores, as the latest data lack their periods: "
                f"{listed(unscored)}. Give what came to pass as observed=."
            )
        return texts

    def __repr__(self) -> str:
        return f"Backtest({self._heading})"

    def _card(self) -> Card:
        return Card(f"Back-test of {self._heading}", [], self._means([]).to_dict("index"), warnings=self._warnings)

    @functools.cached_property
    def _scores(self) -> pd.DataFrame:
        import pandas as pd

        frames = []
        for each in self._origins:
            baseline = scores_of(each.baseline._draws, each.observed)
            missed = {name: np.where(np.isnan(each.observed), np.nan, 0.0) for name in _COVERAGES}
            own = scores_of(each.forecast._draws, each.observed) if each.forecast else baseline | missed
            scores = own | {f"baseline_{name}": values for name, values in baseline.items()}
            cells = each.baseline._cells().assign(observed=each.observed, failed=each.forecast is None)
            cells.insert(0, "origin", self._timeline.dates(each.time) if self._timeline.origin else each.time)
            frames.append(cells.assign(**{name: scores[name] for name in _SCORES}))
        table = pd.concat(frames, ignore_index=True)
        for name in ("wis", "crps") if self.failures else ():
            sums = table[~table["failed"]].groupby("result")[[name, f"baseline_{name}"]].sum()
            relative = (sums[name] / sums[f"baseline_{name}"]).clip(lower=1)
            table.loc[table["failed"], name] *= table["result"].map(relative).astype(float)
        return table

    def to_df(self) -> pd.DataFrame:
        """The scores of every forecast.

        Returns:
            A row for each `origin`, result, group and period, with the columns of `forecast.score`, whether the
            origin `failed`, `baseline_wis` and `baseline_crps`.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28, 35], infection=[440, 1510, 2820, 2480, 1190])
            >>> sim = ss.Sim(ss.SIR(), data=data, verbose=0)
            >>> len(ss.backtest(sim, 28, 7, pars=dict(beta=[0, 2]), likelihood=ss.poisson()).to_df())
            1
        """
        return guarded_frame(self._scores.copy())

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write `to_df()` to a CSV file. Names that a spreadsheet would run as formulas get a leading apostrophe.

        Args:
            path: The file to write.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28, 35], infection=[440, 1510, 2820, 2480, 1190])
            >>> sim = ss.Sim(ss.SIR(), data=data, verbose=0)
            >>> ss.backtest(sim, 28, 7, pars=dict(beta=[0, 2]), likelihood=ss.poisson()).to_csv("scores.csv")
        """
        write_csv(self.to_df(), path)

    def _means(self, by: list[str]) -> pd.DataFrame:
        scores = self._scores
        is_scored = scores["observed"].notna()
        groups = scores.assign(scored=is_scored, failed=scores["failed"] & is_scored).groupby(["result", *by])
        means = groups[["scored", "failed"]].sum().join(groups[_SCORES].mean())
        # Where the baseline has nothing to go by, it has no mean either.
        means = means.assign(**means[_SCORES].where(groups[_SCORES].count().eq(means["scored"], axis=0)))
        means.insert(4, "relative_wis", means["wis"] / means["baseline_wis"])
        return means

    def summarize(self, by: str | Sequence[str] = ()) -> pd.DataFrame:
        """Print each result's mean scores, and any origins that failed or are in doubt.

        Args:
            by: 'horizon', 'origin' or a dimension, or a list of them, whose values get rows of their own.

        Returns:
            The printed table. `scored` counts the observations, and `failed` those among them whose origin failed.
            `relative_wis` is the mean score over the baseline's, and is below 1 if the model is the better.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28, 35], infection=[440, 1510, 2820, 2480, 1190])
            >>> sim = ss.Sim(ss.SIR(), data=data, verbose=0)
            >>> table = ss.backtest(sim, 28, 7, pars=dict(beta=[0, 2]), likelihood=ss.poisson()).summarize()
            Back-test of 1 origin, 28
                       scored  failed  wis  baseline_wis  relative_wis ...
        """
        names = [by] if isinstance(by, str) else list(by)
        known = [name for name in self._scores if name not in ("result", "observed", "failed", *_SCORES)]
        for name in (name for name in names if name not in known):
            raise ValueError(unknown("value of by=", name, known))
        means = self._means(names)
        print(f"Back-test of {self._heading}")
        print(means.to_string(float_format="{:.4g}".format))
        for text in self._warnings:
            print(f"Warning: {text}")
        return not_echoed(guarded_frame(means))

    def to_hub(self, **options: Any) -> pd.DataFrame:
        """Every origin's `forecast.to_hub()`, one under another.

        Args:
            **options: Those of `forecast.to_hub`, but for `reference_date`.

        Returns:
            The hubverse's columns.

        Examples:
            >>> data = {"week ending": ["2024-01-13", "2024-01-20", "2024-01-27"], "infection": [440, 1510, 2820]}
            >>> sim = ss.Sim(ss.SIR(), start="2024-01-06", data=data, verbose=0)
            >>> ss.backtest(sim, "2024-01-27", 7, pars=dict(beta=[0, 2]), likelihood=ss.poisson()).to_hub().shape
            (23, 7)
        """
        import pandas as pd

        if "reference_date" in options:
            raise TypeError("Each origin has its own reference_date. To set one, use test.forecasts[origin].to_hub().")
        for origin, failure in self.failures.items():
            raise ValueError(f"The origin {origin} has no forecast. The others' are in test.forecasts. {failure}")
        return guarded_frame(pd.concat([each.to_hub(**options) for each in self.forecasts.values()], ignore_index=True))

    def plot(self, groups: Any = None) -> Figure:
        """Plot each forecast's median and its 50% and 90% bands, over the data that they are scored against.

        Args:
            groups: A level, such as a place, or a list of them, to plot alone.

        Returns:
            The Matplotlib figure, with a panel for each series and group.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28, 35], infection=[440, 1510, 2820, 2480, 1190])
            >>> sim = ss.Sim(ss.SIR(), data=data, verbose=0)
            >>> figure = ss.backtest(sim, 28, 7, pars=dict(beta=[0, 2]), likelihood=ss.poisson()).plot()
        """
        shown = groups_shown(self._origins[-1].baseline._series, groups)
        every = [series for forecast in self.forecasts.values() for series in forecast._series]
        failed = [each.time for each in self._origins if each.failure]
        return plot_backtest(shown, every, self._later, failed, self._timeline)
