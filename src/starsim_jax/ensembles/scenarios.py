"""Runs by scenario, and how they are read and compared. A MultiSim and a fit's projections are both this."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import numpy as np

from ..errors import unknown
from ..io.display import Card, Displayed, not_echoed
from ..io.exporting import ToCsv, by_scenario, shared_dimensions
from ..program.names import is_among
from ..results import overview
from ..results.differences import Differences
from ..results.observed import Aligned
from ..results.plots import plot_scenarios
from ..results.results import Results
from ..solvers.status import OK
from .jobs import Runs
from .summaries import figures_frame, quantile_frame, runs_dataset, runs_frame

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure


class Scenarios(ToCsv, Displayed):
    """The base of a MultiSim and of projections: the runs of several scenarios, to read and compare.

    Runs with the same number are paired. A lone scenario's name is None.
    """

    runs: dict[Any, Runs]
    # A call that makes several scenarios, for messages.
    _EXAMPLE: ClassVar[str]

    @property
    def _names(self) -> Collection[Any]:
        return self.runs

    @property
    def _finished(self) -> dict[Any, Runs]:
        return self.runs

    def _with(self, runs: dict[Any, Runs], names: Sequence[Any]) -> Self:
        """A copy with these runs, which come from the scenarios of these names."""
        other = copy.copy(self)
        other.runs = runs
        return other

    @property
    def _first(self) -> Runs:
        return next(iter(self._finished.values()))

    def _each(self, values: list[Any]) -> Any:
        return values[0] if None in self._names else dict(zip(self._names, values, strict=True))

    def _named(self, name: Any) -> Runs:
        if name is None or name not in self._names:
            raise KeyError(unknown("scenario", name, [each for each in self._names if each is not None]))
        return self._finished[name]

    def __getitem__(self, name: Any) -> Self:
        """One scenario."""
        return self._with({None: self._named(name)}, [name])

    def __iter__(self) -> Iterator[Any]:
        """The names of the scenarios."""
        return (name for name in self._names if name is not None)

    @property
    def results(self) -> Any:
        """The results, or what `keep` returned, with a leading axis of runs; for scenarios, a dict of them."""
        return self._each([runs.results for runs in self._finished.values()])

    @property
    def ok(self) -> Any:
        """Whether each run can be trusted; for scenarios, a dict of those."""
        return self._each([runs.status == OK for runs in self._finished.values()])

    @property
    def n_failed(self) -> int:
        """How many runs, of all the scenarios together, are not `ok`."""
        return sum(int((runs.status != OK).sum()) for runs in self._finished.values())

    def diff(self, scenario: Any = None, baseline: Any = None) -> Self:
        """The differences between scenarios, run by run.

        Args:
            scenario: The name of the scenario to compare. By default, each but the baseline.
            baseline: The name of the scenario to subtract. By default, the first of the others.

        Returns:
            An object of this kind whose results are the differences. Infections averted are negative.

        Examples:
            >>> base = ss.Sim(ss.SIR(), solver="gillespie")
            >>> msim = ss.parallel(dict(base=base, masks=base.new(pars=dict(beta=0.2))), n_runs=20)
            >>> bool(msim.diff().results["infection"].values.sum(1).mean() < 0)
            True
        """
        if len(self._names) < 2:
            raise ValueError(f"diff() compares scenarios. Run some: {self._EXAMPLE}.")
        baseline = next(name for name in self._names if name != scenario) if baseline is None else baseline
        names = [name for name in self._names if name != baseline] if scenario is None else [scenario]
        base = self._named(baseline)

        def less_baseline(runs: Runs) -> Runs:
            if runs.model.solver.is_random and base.model.solver.is_random and runs.model.seed != base.model.seed:
                warnings.warn("These scenarios differ in rand_seed, so their runs are not paired.", stacklevel=4)
            if isinstance(runs.results, Results):
                results = Differences.between(runs.results, base.results)
            else:
                results = jax.tree.map(np.subtract, runs.results, base.results)
            return runs._replace(
                results=results, status=np.where(runs.status == OK, base.status, runs.status), fates={}
            )

        differences = [less_baseline(self._named(name)) for name in names]
        return self._with(dict(zip(names if len(names) > 1 else [None], differences, strict=True)), names)

    def _joined(self, frames: list[pd.DataFrame], axis: int = 0, keys: list[Any] | None = None) -> pd.DataFrame:
        import pandas as pd

        return (
            frames[0]
            if None in self._names
            else pd.concat(frames, keys=keys or list(self._names), names=["scenario"], axis=axis)
        )

    def _own(self, runs: Runs, results: str | Sequence[str] | None) -> list[str] | None:
        """The names, without those that only other scenarios have."""
        if results is None:
            return None
        if not isinstance(runs.results, Results):
            raise ValueError("keep= was a function, so there are no series to choose by name.")
        every = [full for each in self._finished.values() for full in each.results]
        names = [results] if isinstance(results, str) else results
        return [name for name in names if is_among(name, runs.results) or not is_among(name, every)]

    def quantiles(self, q: Any = (0.05, 0.5, 0.95), results: Any = None, by: str | None = None) -> Any:
        """Quantiles over the runs, at each time.

        Args:
            q: The quantiles, between 0 and 1.
            results: The name of a result, or a list of them. By default, all.
            by: A dimension whose levels get rows of their own.

        Returns:
            A data frame with a row for each time and level, and a column for each result and quantile. With a
            function for `keep`, it is what that returned, with the quantiles in place of the runs.

        Examples:
            >>> msim = ss.parallel(ss.Sim(ss.SIR(), solver="gillespie"), n_runs=20)
            >>> msim.quantiles([0.25, 0.75], "I").shape
            (101, 2)
        """
        if isinstance(q, str) or (isinstance(q, list | tuple) and q and isinstance(q[0], str)):
            q, results = (0.05, 0.5, 0.95) if results is None else results, q
        tables = [quantile_frame(runs, q, results, by) for runs in self._finished.values()]
        return self._joined(tables, axis=1) if isinstance(self._first.results, Results) else self._each(tables)

    def summarize(self, results: str | Sequence[str] | None = None) -> pd.DataFrame:
        """Print the mean, its error and quantiles over the runs of each result's peak, last value and total.

        Args:
            results: The name of a result, or a list of them. A scenario that lacks one has no rows for it.

        Returns:
            The printed table.

        Examples:
            >>> msim = ss.parallel(ss.Sim(ss.SIR(), solver="gillespie"), n_runs=20)
            >>> table = msim.summarize("I")
                      mean   error      5%  median    95%
            I peak ...
        """
        wanted = {name: self._own(runs, results) for name, runs in self._finished.items()}
        having = [name for name in wanted if wanted[name] != []] or list(wanted)
        frame = self._joined(
            [figures_frame(self._finished[name], wanted[name] or None) for name in having], keys=having
        )
        print(frame.to_string(float_format=lambda value: f"{value:.6g}"))
        return not_echoed(frame)

    def to_df(self, by: str | list[str] | None = None) -> pd.DataFrame:
        """Every run's results as a data frame.

        Args:
            by: A dimension, or a list of them, whose levels get rows of their own. Other dimensions are summed.

        Returns:
            A row for each scenario, run, time and level, with the sweep's values, and a column for each series.

        Examples:
            >>> msim = ss.parallel(ss.Sim(ss.SIR(), solver="gillespie"), n_runs=20)
            >>> len(msim.to_df())
            2020
        """
        frame = self._joined([runs_frame(runs, by) for runs in self._finished.values()])
        return frame if None in self._names else frame.reset_index("scenario").reset_index(drop=True)

    def to_xarray(self) -> xr.Dataset:
        """Every run's results as an xarray dataset.

        Returns:
            Each series by scenario, run, time and the dimensions that every scenario has, with the sweep's values.

        Examples:
            >>> msim = ss.parallel(ss.Sim(ss.SIR(), solver="gillespie"), n_runs=20)
            >>> msim.to_xarray()["I"].dims
            ('run', 't')
        """
        scenarios = [runs.results for runs in self._finished.values()]
        by = shared_dimensions(scenarios) if isinstance(self._first.results, Results) else None
        datasets = {name: runs_dataset(runs, by) for name, runs in self._finished.items()}
        return datasets[None] if None in datasets else by_scenario(datasets)

    def _card_of_series(self, facts: list[str]) -> Card:
        first = self._first.results
        facts = facts + ["Each series is less the baseline's, run by run"] * isinstance(first, Differences)
        if None in self.runs:
            return first.overview_card(repr(self), facts)
        facts.append(overview.medians_note(first.t, self.n_failed))
        return Card(repr(self), facts, overview.side_by_side(self.results))

    def _plot(self, bands: Mapping[Any, Results], data: Sequence[Aligned], results: Any, by: str | None) -> Figure:
        figure = plot_scenarios(bands, [] if isinstance(self._first.results, Differences) else data, results, by)
        remarks = [f"{self.n_failed:,} failed runs are left out"] * bool(self.n_failed)
        if isinstance(self._first.results, Differences):
            remarks.insert(0, "Less the baseline, run by run")
            for axes in figure.axes:
                axes.axhline(0, color="grey", lw=0.8, zorder=0)
        if remarks:
            figure.suptitle("; ".join(remarks))
        return figure
