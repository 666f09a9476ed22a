"""Runs at a fit's values, or at its priors': over the data, or on into the future."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ..backend.workers import workers
from ..ensembles.jobs import Runs
from ..ensembles.scenarios import Scenarios
from ..errors import FitWarning
from ..io.display import Card, Displayed
from ..io.exporting import ToCsv, results_dataset
from ..model.parameters import Innovations, Par
from ..model.timeline import ON_POINT
from ..options import require_memory
from ..program.names import short_names
from ..results.plots import plot_results
from ..results.results import Results
from ..solvers.model import run_size
from .checks.predictive import plot_fit
from .fit_target import Fittable
from .longer_runs import whole_runs
from .posterior import Posterior

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

DRAWS_TO_RUN = 400
Values = dict[str, np.ndarray]


class Projection(ToCsv, Displayed):
    """Runs at a fit's values, or at the priors': what `fit.project()` and `sim.prior_predictive()` return.

    Attributes:
        results: The results of one run or, with a leading axis, of many.
        pars: The values that each run took, by name.

    Examples:
        >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
        >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
        >>> float(fit.project(stop=100).results.t[-1])
        100.0
    """

    def __init__(
        self, results: Results, posterior: Posterior, values: Values, seed: int, drawn: Values | None = None
    ) -> None:
        """`values` are the posterior's, and `drawn` those of a scenario's own parameters, by full name."""
        self.results, self._posterior, self._values, self._seed = results, posterior, values, seed
        self.pars = {posterior.short[name]: each for name, each in values.items()}
        short = short_names({*posterior.space.pars, *results.pars, *(drawn or ())})
        self.pars |= {short[name]: each for name, each in (drawn or {}).items()}

    def __repr__(self) -> str:
        return f"Projection({self.results})"

    def _card(self) -> Card:
        return self.results.overview_card("Projection")

    def plot(self, results: str | Sequence[str] = (), by: str | None = None) -> Figure:
        """Plot the data over the model and its 90% predictive band.

        Args:
            results: Other results to plot after those.
            by: A dimension whose levels are shown apart.

        Returns:
            The Matplotlib figure.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> figure = fit.project(stop=100).plot("I")
        """
        others = [results] if isinstance(results, str) else list(results)
        if not self._posterior.comparisons:
            return plot_results(self.results, [], others or None, by)
        if by is not None and not others:
            others = [each.aligned.observed.result for each in self._posterior.comparisons]
        return plot_fit(self._posterior, self.results, self._values, others, by, np.random.default_rng(self._seed))

    def summarize(self) -> pd.DataFrame:
        """Print the mean and quantiles over the runs of each result's peak, last value and total.

        Returns:
            The printed table.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> table = fit.project(stop=100).summarize()
                               mean  error       5%   median      95%
            S         peak     9900 ...
        """
        return Projections({None: self}).summarize()

    def quantiles(self, q: Any = (0.05, 0.5, 0.95), results: Any = None, by: str | None = None) -> pd.DataFrame:
        """Quantiles over the runs, at each time.

        Args:
            q: The quantiles, between 0 and 1.
            results: The name of a result, or a list of them. By default, all.
            by: A dimension whose levels get rows of their own.

        Returns:
            A row for each time and level, and a column for each result and quantile.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> fit.project(stop=100).quantiles(results="I").shape
            (101, 3)
        """
        return Projections({None: self}).quantiles(q, results, by)

    def to_df(self, by: str | list[str] | None = None) -> pd.DataFrame:
        """The results as a data frame.

        Args:
            by: A dimension, or a list of them, whose levels get rows of their own. Other dimensions are summed.

        Returns:
            A row for each run, time and level, and a column for each series.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> len(fit.project(stop=100).to_df())
            101
        """
        return self.results.to_df(by)

    def to_xarray(self) -> xr.Dataset:
        """The results as an xarray dataset.

        Returns:
            Each series by run, time and its own dimensions.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> fit.project(stop=100).to_xarray()["I"].dims
            ('t',)
        """
        return results_dataset(self.results)


class Projections(Scenarios):
    """A fit's projections under several scenarios, which are read and compared as a MultiSim's are.

    Run i of each has the same draw. At the best point of an ODE there is one run, unless a scenario has a prior.

    Attributes:
        pars: The values that each run took, by name.

    Examples:
        >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
        >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
        >>> masks = ss.modify("beta", multiply=0.7, when=ss.schedule(start=14))
        >>> future = fit.project(stop=100, interventions=dict(baseline=None, masks=masks))
        >>> bool(future.diff().results["infection"].values.sum() < 0)
        True
    """

    _EXAMPLE = "fit.project(interventions=dict(baseline=None, vaccine=campaign))"

    def __init__(self, projections: Mapping[Any, Projection]) -> None:
        self._posterior, self.pars = next(iter(projections.values()))._posterior, dict[str, Any]()
        for scenario, each in projections.items():
            for name, values in each.pars.items():
                is_shared = all(np.array_equal(x.pars.get(name, values), values) for x in projections.values())
                self.pars[name if is_shared else f"{scenario}.{name}"] = values
        self.runs = {name: self._as_runs(each.results) for name, each in projections.items()}

    def _as_runs(self, results: Results) -> Runs:
        if results.t.ndim == 1:
            results = jax.tree.map(lambda each: np.asarray(each)[None], results)
        return Runs(self._posterior.model, results, np.asarray(results.status), {}, {}, np.empty((0, 2)), 1, {})

    def __repr__(self) -> str:
        scenarios = "" if None in self.runs else f" of each of {', '.join(map(str, self.runs))}"
        return f"Projections({len(self._first.status):,} runs{scenarios})"

    def _card(self) -> Card:
        return self._card_of_series([])

    def plot(self, results: str | Sequence[str] | None = None, by: str | None = None) -> Figure:
        """Plot each scenario's median and 90% band, under the data. The bands leave out the likelihood's noise.

        Args:
            results: The name of a result, or a list of them. By default, those that were fitted.
            by: A dimension whose levels are shown apart.

        Returns:
            The Matplotlib figure.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> masks = ss.modify("beta", multiply=0.7, when=ss.schedule(start=14))
            >>> figure = fit.project(stop=100, interventions=dict(baseline=None, masks=masks)).plot()
        """
        bands, comparisons = {name: runs.results for name, runs in self.runs.items()}, self._posterior.comparisons
        short = short_names(self._first.results.keys())
        fitted = [short[each.aligned.observed.result] for each in comparisons]
        # The data of a chance are counts, which are on another scale.
        return self._plot(bands, [each.aligned for each in comparisons if not each.is_chance], results or fitted, by)


def with_longer_walks(sim: Fittable, values: Values, rng: np.random.Generator | None) -> Values:
    """A random walk that the sim has outgrown goes on by steps from its prior or, without `rng`, stands still."""
    values = dict(values)
    for name, par in sim.lowered.parameters.items():
        if name in values and isinstance(par, Innovations):
            shape = (len(values[name]), *np.shape(par.value))
            more = np.zeros(shape) if rng is None else rng.standard_normal(shape)
            values[name] = np.concatenate([values[name], more], axis=1)[:, : shape[1]]
    return values


def with_own_futures(posterior: Posterior, values: Values, rng: np.random.Generator) -> Values:
    """Copies of a best point, whose trends take steps from their prior between the data's end and the sim's stop."""
    values = dict(values)
    for name, par in posterior.space.pars.items():
        if later := _steps_after_data(posterior, name, par):
            values[name] = own = values[name].copy()
            own[:, -later:] = rng.standard_normal(own[:, -later:].shape)
    return values


def takes_steps(sim: Fittable, posterior: Posterior) -> bool:
    """Whether a fitted trend takes a step after the data end, in this sim."""
    return any(_steps_after_data(posterior, name, par) for name, par in sim.lowered.parameters.items())


def _steps_after_data(posterior: Posterior, name: str, par: Par) -> int:
    if not (isinstance(par, Innovations) and name in posterior.space.fitted):
        return 0
    end = max(float(each.aligned.observed.times.max()) for each in posterior.comparisons)
    return sum(start >= end - ON_POINT * posterior.model.program.timeline.dt for start in par.starts[1:])


def free_runs(sim: Fittable, values: Values, keys: np.ndarray) -> Results:
    """A run from the start for each of the values and keys."""
    require_memory(2 * len(keys) * run_size(sim.declared_model), f"{len(keys):,} runs", "Ask for fewer, with draws=")
    with workers("runs", len(keys), sim.verbose and sim.declared_model.solver.has_agents) as pool:
        results = whole_runs(sim, values, keys, pool)
    warn_of_failures(sim, results)
    return results


def warn_of_failures(sim: Fittable, results: Results) -> None:
    if failed := int((~results.ok).sum()):
        problem = sim.declared_model.problem(int(results.status[results.ok.argmin()]))
        warnings.warn(f"{failed} of {len(results.ok)} runs failed, and are NaN. {problem}", FitWarning, stacklevel=7)
