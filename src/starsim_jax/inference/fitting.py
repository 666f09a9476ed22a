"""`sim.fit()`, and the fit that it returns."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..backend.devices import on_first
from ..backend.waits import waiting
from ..errors import FitWarning, Wrapped, checked_options
from ..io.csv_frames import guarded_frame
from ..io.display import Card, Displayed, not_echoed
from ..io.exporting import write_csv
from ..model.distributions import whole_number
from ..solvers.model import Model
from . import report
from .checks.fit_export import to_arviz, to_df, to_xarray
from .checks.laplace import Laplace, laplace
from .checks.profile import Profile, profile
from .density import LogDensity
from .drawn_models import models_of
from .findings import Findings
from .fit_target import Fittable
from .forecasting.future_draws import USUAL_FORECAST_DRAWS, forecasts_of
from .late_reports.nowcasts import nowcast_of
from .methods.choice import has_filter
from .methods.laplace_draws import USUAL_DRAWS
from .methods.method_base import run_method
from .methods.placing import plan
from .preparing import FitArguments, Prepared, prepared, refuse_unused
from .projection import DRAWS_TO_RUN, Projections
from .scenario_runs import projections_of
from .scenario_values import named_scenarios
from .trend_checks import coarse_knots
from .updating import carried_over, with_newer_data

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

# What addresses the draws of a walk's new steps in an update, apart from any of a method's.
_NEW_STEPS = 2**31 + 1
INTERRUPTED = "The fit was interrupted, and this is what it had so far. Go on with fit.resume()."
FOLDED = "A name with a count is an array, with its range and its worst diagnostics. summarize(full=True) lists it all."


def fit_sim(sim: Fittable, arguments: FitArguments, earlier: Findings | None = None) -> Fit:
    with waiting("Setting up the fit", sim.verbose):
        method, reason, _, notes = ready = prepared(sim, arguments)
    refuse_unused(method, arguments)
    if earlier is not None:
        method.earlier = carried_over(earlier, method.posterior.space, method.rng(_NEW_STEPS))
    with on_first(method.posterior.devices):
        for line in (plan(method, reason), *(f"  note: {note}" for note in notes)) if sim.verbose else ():
            print(line)
        return _fitted(sim, arguments, ready, None)


def _fitted(sim: Fittable, arguments: FitArguments, ready: Prepared, state: Any) -> Fit:
    with waiting(None, sim.verbose):
        state, is_finished = run_method(ready.method, state, sim.verbose)
    fit = Fit(sim, arguments, state, not is_finished)
    fit._prepared = ready
    for note in fit._notes_on_outcome if sim.verbose else ():
        print(f"  note: {note}")
    for problem in fit.problems:
        warnings.warn(problem, FitWarning, stacklevel=4)
    return fit


def _on_own_devices(function: Wrapped) -> Wrapped:
    @functools.wraps(function)
    def placed(fit: Fit, *args: Any, **options: Any) -> Any:
        with on_first(fit._prepared.method.posterior.devices), waiting(None, fit.declared.verbose):
            return function(fit, *args, **options)

    return cast(Wrapped, placed)


class Fit(Displayed):
    """What `sim.fit()` returns: the estimates, their diagnostics, and projections from them.

    Attributes:
        interrupted: Whether Ctrl-C stopped it. `resume()` then finishes it.

    Examples:
        >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
        >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
        >>> fit.method, fit.converged
        ('lbfgs', True)
    """

    # Set as such a file is loaded.
    _is_from_earlier_release = False

    def __init__(self, declared: Fittable, arguments: FitArguments, state: Any, interrupted: bool) -> None:
        self.declared, self.arguments, self.state, self.interrupted = declared, arguments, state, interrupted

    def __repr__(self) -> str:
        shown = (f"{name}={value:.4g}" if np.ndim(value) == 0 else f"{name}=[...]" for name, value in self.pars.items())
        return f"Fit({self.method}: {', '.join(shown)})"

    def _card(self) -> Card:
        # The whole heading of a best point has its log-likelihood, which takes a run.
        heading, rows = self._found.method.heading(self._found.outcome), self._folded
        return Card(heading, [FOLDED] * (len(rows) < len(self.table)), rows, self.notes, self.problems)

    @functools.cached_property
    def _prepared(self) -> Prepared:
        return prepared(self.declared, self.arguments, quietly=True)

    @functools.cached_property
    @_on_own_devices
    def _found(self) -> Findings:
        method = self._prepared.method
        with waiting("Checking the fit"):
            return Findings(method, method.outcome(self.state))

    def _by_short_name(self, values: dict[str, Any]) -> dict[str, Any]:
        return {self._found.posterior.short[name]: each for name, each in values.items()}

    @property
    def method(self) -> str:
        """The name of the method that made the fit."""
        return self._prepared.method.name

    @functools.cached_property
    def pars(self) -> dict[str, Any]:
        """The best point, or the posterior mean, by name. `sim.model(...)` and `sim.new(pars=...)` take it as it is."""
        return self._by_short_name(self._found.values)

    @functools.cached_property
    def samples(self) -> dict[str, np.ndarray] | None:
        """The draws, shaped (chains, draws, ...), or None for a best point."""
        return self._found.samples and self._by_short_name(self._found.samples)

    @property
    def model_pars(self) -> dict[str, Any]:
        """Those of `pars` that are the model's own, by the full names of `model.pars`; and any R0 that was held."""
        return self._found.model_values

    @property
    def sim(self) -> Any:
        """The sim at `pars`, run. For a posterior that is not the mean of its runs, which `project()` gives."""
        return self._found.sim

    @property
    def loss(self) -> float | None:
        """What an optimiser minimised."""
        return self._found.outcome.loss

    @property
    def particles(self) -> int | None:
        """The number of particles in the filter, or None for a method that has none."""
        return self._found.outcome.particles

    @property
    def divergences(self) -> int:
        """The number of draws whose Hamiltonian trajectory diverged."""
        return int(np.sum(self._found.outcome.stats.get("diverging", 0)))

    @property
    def pareto_k(self) -> float | None:
        """Under `method='laplace'`, how far the normal approximation was from the posterior before its correction."""
        shapes = self._found.outcome.stats.get("pareto_k")
        return None if shapes is None else float(shapes.max())

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood at `pars`, without weights. For a stochastic sim, it is from several passes.

        A posterior's mean may fit worse than any of its draws, so compare posteriors by `to_arviz()` and `arviz.loo`.
        """
        return self._found.log_likelihood[0]

    @property
    def log_likelihood_error(self) -> float:
        """The Monte Carlo standard error of `log_likelihood`."""
        return self._found.log_likelihood[1]

    @property
    def problems(self) -> list[str]:
        """The reasons not to trust the fit."""
        found = self._found
        of_trends = coarse_knots(found.method.sim.lowered, found.values, found.samples)
        return [INTERRUPTED] * self.interrupted + [*found.outcome.problems, *of_trends, *found.unmet_checks]

    @property
    def converged(self) -> bool:
        """Whether the fit can be trusted: that is, whether it has no `problems`."""
        return not self.problems

    @property
    def notes(self) -> list[str]:
        """What else to know, such as series that were left out, and parameters that ended on a bound."""
        return [*self._prepared.notes_on_data, *self._prepared.notes_on_weights, *self._notes_on_outcome]

    @property
    def _notes_on_outcome(self) -> list[str]:
        return [*self._found.outcome.notes, *([] if self.samples else report.notes_on_point(self._found))]

    @functools.cached_property
    def table(self) -> dict[str, dict[str, float]]:
        """The estimates of `summarize()` as a dict, with a row for each fitted number."""
        return report.table(self._found)

    @property
    def _folded(self) -> dict[str, dict[str, Any]]:
        return report.folded(self._found.posterior, self.table)

    @property
    def heading(self) -> str:
        """In one line, the method and how well it did."""
        return report.heading(self._found)

    def summarize(self, full: bool = False) -> pd.DataFrame:
        """Print the estimates, notes and problems; for a posterior, with R-hat and the effective sample size.

        Args:
            full: Whether to print every number. By default a walk's steps, or an array of more than ten, take one line.

        Returns:
            The whole table, with a row for each fitted number.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> table = fit.summarize()
            Best point by lbfgs: log-likelihood -18.9...
                  value
            beta  0.307
        """
        import pandas as pd

        frame = guarded_frame(pd.DataFrame.from_dict(self.table, orient="index"))
        print(self.heading)
        print(report.as_text(rows := self.table if full else self._folded))
        if len(rows) < len(self.table):
            print(FOLDED)
        for note in self.notes:
            print(f"Note: {note}")
        for problem in self.problems:
            print(f"Warning: {problem}")
        has_divergences = "diverging" in self._found.outcome.stats
        return not_echoed(frame.assign(divergences=self.divergences) if has_divergences else frame)

    @_on_own_devices
    def resume(self, draws: int | None = None) -> Fit:
        """Finish an interrupted fit, or take a finished one further.

        Args:
            draws: The number of draws to add to each chain. By default, a finished fit goes on for as long again.

        Returns:
            A new fit. This one is unchanged.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> fit.resume().converged
            True
        """
        if draws is not None and self.samples is None:
            raise TypeError(f"A fit by {self.method} has no draws. Leave out draws=, to go on from its best point.")
        is_unfinished = self.interrupted and draws is None
        state = self.state if is_unfinished else self._prepared.method.onward(self.state, draws)
        return _fitted(self.declared, self.arguments, self._prepared, state)

    def update(self, data: Any, **options: Any) -> Fit:
        """The same fit to more data, or to revised data, started from where this one ended.

        The sim's stop follows the data, unless it was declared to be later, and its random walks grow by steps.

        Args:
            data: All the data, old and new, as `ss.Sim` takes them. A file or a frame is read as the one that it
                replaces was, even as a line list. An `ss.SimData` or an `ss.linelist` is used as it is.
            **options: Changes to how files and frames are read, such as a later `as_of`.

        Returns:
            A new fit. This one is unchanged.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> later = fit.update(dict(day=[7, 14, 21, 28, 35], infection=[440, 1510, 2820, 2490, 1150]))
            >>> float(later.sim.results.t[-1])
            35.0
        """
        sim = with_newer_data(self.declared, data, options)
        return fit_sim(sim, self.arguments._replace(only_named=False), self._found)

    @checked_options("fit.project")
    @_on_own_devices
    @waiting("Projecting")
    def project(
        self,
        stop: Any = None,
        draws: int | None = None,
        interventions: Any = None,
        conditioned: bool | None = None,
        pars: Any = None,
    ) -> Any:
        """Run the fitted model from the start into the future, under one scenario or several.

        After the data, each run's trends go on by their own law. In the one run at an ODE's best point, they take no
        more random steps.

        Args:
            stop: The time to run to. By default, the sim's own.
            draws: The number of runs: by default 400, or one at the best point of an ODE. Given there, it runs that
                many draws of `method='laplace'`, unless an intervention has a prior. A sampler's draws are run once.
            interventions: Further interventions, or a dict of them by scenario: `dict(baseline=None, masks=masks)`.
                A parameter of theirs that has a prior, or two bounds, is drawn anew for each run.
            conditioned: Whether a stochastic fit's runs agree with the data before they go on freely. By default
                they do where the method allows it. With False, they are free from the start.
            pars: Other values or priors, by name; or a dict of such dicts, by scenario. They hold from the start, so
                any that would change the fitted series while there are data need `conditioned=False`.

        Returns:
            An `ss.fit.Projection`; or, for a dict of scenarios, `ss.fit.Projections`.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> fit.project(stop=100).results["I"].values.shape
            (101,)
        """
        count = DRAWS_TO_RUN if draws is None else whole_number(draws, "draws=")
        found, drawn, scenarios = self._found, None, named_scenarios(interventions, pars)
        if draws and count > 1 and self.samples is None and isinstance(found.posterior, LogDensity):
            drawn = functools.partial(self._drawn_about, count)
        elif draws and self.method == "laplace" and count > found.outcome.x.shape[1]:
            found = self._drawn_about(count)
        further, values = zip(*scenarios.values(), strict=True)
        projections = projections_of(found, stop, count, further, conditioned, drawn, values)
        return projections[0] if None in scenarios else Projections(dict(zip(scenarios, projections, strict=True)))

    @checked_options("fit.models")
    @_on_own_devices
    def models(self, draws: int = 100, stop: Any = None, interventions: Any = None) -> Model:
        """The model at draws from the posterior, with a leading axis of draws, for `jax.vmap` and `jax.grad`.

        Each draw's trends go on to `stop` by their own law. The best point of an ODE first gets a posterior, by
        `method='laplace'`. Calling the result runs every draw, with any values given in place of its own.

        Args:
            draws: The number of draws, or all of a sampler's if it has fewer.
            stop: The time to run to. By default, the sim's own.
            interventions: Further interventions. A parameter of theirs that has a prior, or two bounds, is drawn too.

        Returns:
            An `ss.Model`, each of whose arrays has that axis.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> fit.models(20, stop=100)()["I"].values.shape
            (20, 101)
        """
        count, found = whole_number(draws, "draws="), self._found
        if self.method == "laplace" or (self.samples is None and isinstance(found.posterior, LogDensity)):
            found = self._by_laplace(count)._found
        return models_of(found, count, stop, interventions)

    @checked_options("fit.forecast")
    @_on_own_devices
    @waiting("Forecasting")
    def forecast(
        self, horizon: Any, interventions: Any = None, draws: int = USUAL_FORECAST_DRAWS, results: Any = None
    ) -> Any:
        """Draw the observations that will follow the data, in the data's own periods and groups.

        The draws hold the uncertainty of the parameters, of the trends' future course, and of the likelihood. A best
        point first gets a posterior, by `method='laplace'`, `'pmcmc'` or `'abc'`, whichever suits the sim. A stochastic
        fit's runs agree with the data.

        Args:
            horizon: How far past the end of the data to go, in whole periods: a length of time such as `ss.weeks(4)`,
                a number of the sim's units, or the last date.
            interventions: Further interventions, which start after the data end; or a dict of them by scenario.
            draws: The number of draws of each observation.
            results: The name of a fitted series, or a list of them. By default, all.

        Returns:
            An `ss.fit.Forecast`; or, for a dict of scenarios, a dict of them, whose draws are paired.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> fit.forecast(ss.weeks(2)).quantiles()["t"].tolist()
            [35.0, 42.0]
        """
        scenarios, count = named_scenarios(interventions, None), whole_number(draws, "draws=")
        further = [each for each, _ in scenarios.values()]
        forecasts = forecasts_of(self._found, self._with_draws, horizon, further, count, results)
        return forecasts[0] if None in scenarios else dict(zip(scenarios, forecasts, strict=True))

    @checked_options("fit.nowcast")
    @_on_own_devices
    @waiting("Nowcasting")
    def nowcast(self, window: Any = None, draws: int = USUAL_FORECAST_DRAWS, results: Any = None) -> Any:
        """Draw what the recent counts will be once complete, for outcomes that have `reported_after=`.

        Each draw is what has been reported, and the events still to come. Those of a line list never fall below the
        first. A best point first gets a posterior, as in `forecast`.

        Args:
            window: How far to go back from the day on which the data were current, such as `ss.days(14)`. By default,
                as far as any count is under 99% complete.
            draws: The number of draws of each count.
            results: The name of a fitted series, or a list of them. By default, all that have `reported_after=`.

        Returns:
            An `ss.fit.Nowcast`, with `quantiles()`, `total()`, `plot()` and `score()`.

        Examples:
            >>> S, I = ss.states("S I")
            >>> cases = ss.outcome(infection := S >> I @ 0.2 * I, reported_after=ss.expon(2), likelihood=ss.poisson())
            >>> data = ss.SimData(dict(day=[7, 14, 21], cases=[30, 122, 330]), as_of=21)
            >>> sim = ss.Sim(ss.Disease(infection=infection, cases=cases, init_n=10), data=data)
            >>> sim.fit(dict(beta=[0, 1])).nowcast(14).quantiles()["horizon"].tolist()
            [-1, 0]
        """
        return nowcast_of(self._found, self._with_draws, window, whole_number(draws, "draws="), results)

    def _with_draws(self) -> Findings:
        """The findings or, at a best point, those of the sampler that suits the sim."""
        method = self._prepared.method
        if method.gives_draws:
            return self._found
        method.require_posterior()
        if isinstance(method.posterior, LogDensity):
            return self._by_laplace(USUAL_DRAWS)._found
        return self._by("pmcmc" if has_filter(method.sim) and method.posterior.has_likelihood else "abc")._found

    @property
    def _why_no_draws(self) -> str | None:
        """Why `method='laplace'` would not be of the same posterior, as the rest of a sentence about this fit."""
        method = self._prepared.method
        if not method.posterior.has_likelihood:
            return "has no likelihood"
        return "was made with priors=False" if method.ignores_priors else None

    def _drawn_about(self, count: int) -> Findings:
        """Draws for a projection. A fit that an earlier release saved must still project, as it did there."""
        if self._why_no_draws and self._is_from_earlier_release:
            return self._without_draws(self._why_no_draws)
        return self._by_laplace(count)._found

    def _without_draws(self, reason: str) -> Findings:
        warnings.warn(f"This fit {reason}, so it has no more draws to run, and draws= is not used.", FitWarning, 7)
        return self._found

    def _by_laplace(self, draws: int) -> Fit:
        """The fit by `method='laplace'`, started from this one, with at least so many draws."""
        draws = max(draws, USUAL_DRAWS)
        if self.method == "laplace" and self._found.outcome.x.shape[1] >= draws:
            return self
        if reason := self._why_no_draws:
            raise ValueError(
                f"This fit {reason}, so there is no posterior to draw runs from. Use fit.project() without draws=, "
                "for one run at the best point; or fit again with a likelihood, and without priors=False."
            )
        return self._by("laplace", draws=draws)

    def _by(self, method: str, **settings: Any) -> Fit:
        """The same fit by a sampler, started from this one. It is made once."""
        made, key = vars(self).setdefault("_approximations", {}), (method, *settings.items())
        if key not in made:
            arguments = self.arguments._replace(method=method, devices=None, settings=settings)
            if (fit := fit_sim(self.declared, arguments, self._found)).interrupted:
                raise KeyboardInterrupt
            made[key] = fit
        else:
            for problem in made[key].problems:
                warnings.warn(problem, FitWarning, stacklevel=4)
        return made[key]

    def plot(self, results: str | Sequence[str] = (), conditioned: bool | None = None) -> Figure:
        """Plot the data over the fitted model and its 90% predictive band.

        Args:
            results: Other results to plot after those, such as 'Rt'.
            conditioned: As in `fit.project`.

        Returns:
            The Matplotlib figure.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> figure = fit.plot("I")
        """
        return self.project(conditioned=conditioned).plot(results)

    @_on_own_devices
    def profile(self, name: str, values: Any = None, priors: bool = False, **settings: Any) -> Profile:
        """A profile likelihood: one number is held at each of some values, and the rest are fitted again.

        Args:
            name: The fitted number to hold.
            values: The values to hold it at. By default they go out until the log-likelihood has fallen by 4.
            priors: Whether the priors count. Those of random walks and hierarchies are part of the model, and
                always do.
            **settings: For a stochastic sim, those of `method='if2'`.

        Returns:
            The highest log-likelihood at each value, from which `interval()` gives a confidence interval.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> low, high = fit.profile("beta").interval()
            >>> bool(low < fit.pars["beta"] < high)
            True
        """
        return profile(self._found, name, values, priors, settings)

    @_on_own_devices
    def laplace(self) -> Laplace:
        """A normal approximation about the best point. It warns of parameters that the data cannot tell apart.

        Returns:
            The standard deviations and correlations, and `project()`.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> round(float(fit.laplace().std["beta"]), 3)
            0.002
        """
        return laplace(self._found, self._by_laplace)

    def to_df(self) -> pd.DataFrame:
        """The draws, or the best point, as a data frame.

        Returns:
            A column for each fitted number, and a row for each draw, or one for the best point.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> fit.to_df()["beta"].round(2).tolist()
            [0.31]
        """
        return to_df(self._found.posterior, self._found.outcome.x)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write `to_df()` to a CSV file. Names that a spreadsheet would run as formulas get a leading apostrophe.

        Args:
            path: The file to write.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> fit.to_csv("estimates.csv")
        """
        write_csv(self.to_df(), path)

    def to_xarray(self) -> xr.Dataset:
        """The draws, or the best point, as an xarray dataset.

        Returns:
            Each fitted parameter by its own dimensions and, for a posterior, by chain and draw.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> round(float(fit.to_xarray()["beta"]), 2)
            0.31
        """
        return to_xarray(self._found.posterior, self._found.outcome.x)

    @_on_own_devices
    def to_arviz(self) -> Any:
        """A posterior in the form that ArviZ takes, for `arviz.loo` and its plots. It needs the extra `arviz`.

        Returns:
            The draws, the sampler's statistics, the data and each observation's log-likelihood.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(dict(beta=[0, 2]), ss.poisson(), method="nuts")
            >>> fit.to_arviz().posterior["beta"].shape
            (4, 1000)
        """
        if self.samples is None:
            raise ValueError(
                f"A fit by {self.method} has no draws. For ArviZ, use method='nuts', 'laplace', 'pmcmc' or 'abc'."
            )
        return to_arviz(self._found.method, self._found.outcome)
