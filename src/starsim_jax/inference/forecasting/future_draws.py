"""`fit.forecast()`: runs past the end of the data, and the observations that they would give."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...backend.random_keys import random_keys
from ...backend.workers import workers
from ...errors import FitWarning, SolverError, unknown
from ...model.expressions import Number
from ...model.likelihoods import Exact
from ...model.timeline import ON_POINT
from ...model.units import Quantity, Unit
from ...program.names import resolve, short_names
from ...results.results import Results
from ...solvers.status import OK
from ..comparison import DataComparison
from ..filtering.posterior_filter import Filter
from ..findings import Findings
from ..fit_target import Fittable
from ..longer_runs import kept_of_runs
from ..methods.method_base import Method
from ..projection import DRAWS_TO_RUN, Values, with_longer_walks
from ..runner import expected_runner
from ..scenario_priors import SCENARIOS, ScenarioPriors
from ..scenario_runs import changed_sim, changes_for, filter_for, filtered_runs, require_same_past
from .covariates import require_covariates
from .forecast import Forecast
from .future_cells import LEAVE_OUT, FutureCells, end_of_data, future_cells
from .series_draws import Cells, SeriesDraws

# Twenty draws then lie beyond each of the 1% and 99% quantiles.
USUAL_FORECAST_DRAWS = 2000
# If a greater share of the runs fail, the outer quantiles depend on them.
_MOST_FAILED = 0.01
# What addresses a forecast's draws, apart from any of a method's.
_RUNS, _NOISE = 2**31 + 10, 2**31 + 11


class ExpectedRuns(NamedTuple):
    """Each series' expected observations in each run, and the fit's values in each."""

    expected: list[np.ndarray]
    values: Values


def _chosen(comparisons: list[DataComparison], results: Any, is_random: bool) -> list[DataComparison]:
    by_name = {each.readout.full_name: each for each in comparisons}
    names = [results] if isinstance(results, str) else by_name if results is None else results
    chosen = [by_name[x] for x in dict.fromkeys(resolve(name, by_name, "fitted series in results=:") for name in names)]
    if not chosen:
        raise ValueError(unknown("value of results=", results, by_name))
    for each in chosen:
        each.require_sampler("To draw a forecast,")
        if each.likelihood is None and not is_random:
            raise ValueError(
                f"A forecast of {each.readout.name} needs the noise of its observations, and this fit has no "
                "likelihood. Fit with one, such as likelihood=ss.poisson(); or, for the model alone, use fit.project()."
            )
    return chosen


def _stop_for(sim: Fittable, end: float) -> Quantity | None:
    """The first time point at or after the end, unless the sim goes so far already."""
    timeline = sim.scenario.timeline
    steps = math.ceil((end - timeline.given_start) / timeline.dt - ON_POINT)
    is_later = end > timeline.stop + ON_POINT * timeline.dt
    return Quantity(Number(steps * timeline.dt), Unit("duration", timeline.unit)) if is_later else None


class ForecastPlan(NamedTuple):
    """What is known of a forecast before any fit: its cells, and the sim of each scenario.

    Attributes:
        sim: The sim that is fitted.
        comparisons: Those of all the fitted series.
        cells: The future observations of each series that is forecast.
        futures: The comparison of each of those with a longer run.
        scenarios: Each longer sim, and how it differs from the one that is fitted.
        origin: The forecast's date.
        reference: The hub's.
    """

    sim: Fittable
    comparisons: list[DataComparison]
    cells: list[FutureCells]
    futures: list[DataComparison]
    scenarios: list[tuple[Fittable, dict[str, Any]]]
    origin: float
    reference: float

    def forecast(self, draws: Sequence[np.ndarray], notes: Sequence[str] = ()) -> Forecast:
        """The forecast with these draws of each series."""
        short, series = short_names(each.full_name for each in self.sim.lowered.program.readouts), []
        for each, values in zip(self.cells, draws, strict=True):
            drawn = Cells(each.group, each.starts, each.ends, values)
            series.append(
                SeriesDraws.of(each.comparison, short[each.comparison.readout.full_name], each.spacing, drawn)
            )
        return Forecast(self.sim, series, self.origin, self.reference, notes)


def plan_forecast(
    method: Method, horizon: Any, scenarios: Sequence[Any], results: Any, origin: float | None
) -> ForecastPlan:
    """It refuses all that can be, and makes no run."""
    sim, posterior = method.sim, method.posterior
    comparisons = _chosen(posterior.comparisons, results, posterior.model.solver.is_random)
    method.require_posterior()
    origin, known_on = end_of_data(sim, posterior.comparisons) if origin is None else (origin, origin)
    cells = [future_cells(sim, each, origin, horizon) for each in comparisons]
    end = max(each.ends.max() for each in cells)
    changes = [changes_for(sim, _stop_for(sim, end), each) for each in scenarios]
    sims = [changed_sim(sim, each) for each in changes]
    for each in sims:
        require_covariates(each, posterior.space.fitted, origin, end)
    futures = [each.in_run(sim.lowered.program, sims[0].lowered.program.timeline) for each in cells]
    # The hub's reference date is the end of the week in which a forecast is made.
    longest = max((x for each in cells for x in each.recurrences.values()), key=lambda each: each.spacing)
    reference, pairs = float(longest.after(known_on, 1)[1][0]), list(zip(sims, changes, strict=True))
    return ForecastPlan(sim, posterior.comparisons, cells, futures, pairs, origin, reference)


def notes_on_draws(given: Findings, drawn: Findings) -> list[str]:
    return [] if given.samples else [f"the fit is a best point, so its draws are by method={drawn.method.name!r}"]


def forecasts_of(
    found: Findings,
    with_draws: Callable[[], Findings],
    horizon: Any,
    scenarios: Sequence[Any],
    count: int,
    results: Any = None,
    origin: float | None = None,
) -> list[Forecast]:
    """A forecast for each of the `scenarios`, which are further interventions or None. Their draws are paired.

    `with_draws` gives the findings to run, which for a best point are draws about it. By default the `origin` is
    where the data end.
    """
    plan, given, found = plan_forecast(found.method, horizon, scenarios, results, origin), found, with_draws()
    priors = ScenarioPriors(found.posterior.space, [sim for sim, _ in plan.scenarios], found.method.rng(SCENARIOS))
    notes = notes_on_draws(given, found)
    runs = (expected_runs(found, sim, changes, priors, plan.futures, count) for sim, changes in plan.scenarios)
    return [plan.forecast(_observed(plan.futures, each, count, found.method.rng(_NOISE)), notes) for each in runs]


def _observed(
    futures: list[DataComparison], runs: ExpectedRuns, count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Each draw has the likelihood's noise anew, though its run may be repeated."""
    rows, draws = np.resize(np.arange(len(runs.expected[0])), count), []
    for future, expected in zip(futures, runs.expected, strict=True):
        # A result that has died away may be below zero by a rounding error.
        if getattr(getattr(future.likelihood, "family", None), "is_count", False):
            expected = np.maximum(expected, 0)
        drawn = future.draw(expected[rows], {name: each[rows] for name, each in runs.values.items()}, rng)
        if not np.isfinite(drawn).all():
            raise SolverError(f"The likelihood of {future.readout.name} gave draws that are not numbers. {LEAVE_OUT}")
        draws.append(np.asarray(np.round(drawn) if isinstance(future.likelihood, Exact) else drawn, float))
    return draws


def expected_runs(
    found: Findings,
    sim: Fittable,
    changes: dict[str, Any],
    priors: ScenarioPriors,
    futures: list[DataComparison],
    count: int,
) -> ExpectedRuns:
    """Up to `count` runs: as many as can differ."""
    posterior, rng, particles = found.posterior, found.method.rng(_RUNS), found.outcome.particles
    one = found.draws(1)[0]
    has_grown = any(x.shape != one[name].shape for name, x in with_longer_walks(sim, one, None).items())
    is_redrawn = has_grown or priors.are_drawn
    wanted = min(count, DRAWS_TO_RUN) if particles else count
    values, keys = found.draws(wanted)
    distinct = len(next(iter(values.values())))
    rows = np.resize(np.arange(distinct), wanted if is_redrawn else distinct)
    values = {name: each[rows] for name, each in values.items()}
    longer = with_longer_walks(sim, priors.renamed(sim, values), rng)
    longer |= priors.draw(sim, longer)
    keys = random_keys(rng, len(rows)) if keys is None else keys[rows]

    def expected_in(results: Results) -> list[Any]:
        return [each.aligned.observed.expected(results) for each in futures]

    if particles:
        fitted, paths = Filter.of(posterior, particles), math.ceil(count / len(keys))
        particle_filter = filter_for(sim, fitted) if changes else fitted
        if "interventions" in changes:
            require_same_past(fitted, values, particle_filter, longer, keys, paths)
        results, sources = filtered_runs(sim, particle_filter, longer, keys, paths)
        expected, status = expected_in(results), np.asarray(results.status)
    else:
        past = posterior.expected_in if "interventions" in changes else lambda _: ()
        names = [each.readout.full_name for each in (posterior.comparisons if "interventions" in changes else futures)]
        with workers("runs", len(keys), sim.verbose and sim.declared_model.solver.has_agents) as pool:
            kept, status = kept_of_runs(sim, lambda x: (expected_in(x), past(x)), names, longer, keys, pool)
        expected, sources = kept[0], np.arange(len(keys))
        if "interventions" in changes:
            _require_later(found, values, keys, kept[1])
    expected = [np.asarray(each, float) for each in expected]
    rows = _sound_runs(sim, status, expected)
    return ExpectedRuns([each[rows] for each in expected], {name: x[sources[rows]] for name, x in values.items()})


def _require_later(found: Findings, values: Values, keys: np.ndarray, changed: Any) -> None:
    """A run that differs while there are data no longer agrees with them, and forecasts nothing."""
    with workers("runs", 1, False) as pool:
        runner = expected_runner(found.method.sim, found.posterior)
        fitted = runner({name: each[:1] for name, each in values.items()}, keys[:1], pool).results
    for before, after in zip(fitted, changed, strict=True):
        if (abs(after[0] - before[0]) > 1e-3 * abs(before[0]).max()).any():
            raise ValueError(
                "These interventions change the run before the data end, so it would no longer agree with them. Start "
                "them later, with when=ss.schedule(start=...); or, for what might have been, use fit.project()."
            )


def _sound_runs(sim: Fittable, status: np.ndarray, expected: list[np.ndarray]) -> np.ndarray:
    """Each run or, if it failed, another in its place, so that scenarios stay paired."""
    is_sound = (status == OK) & np.all([np.isfinite(each).all(1) for each in expected], 0)
    rows, failed = np.arange(len(status)), int((~is_sound).sum())
    if failed:
        first = int(status[is_sound.argmin()])
        problem = "Their results are not numbers." if first == OK else sim.declared_model.problem(first)
        opening = f"{failed} of the forecast's {len(status)} runs failed"
        if failed > _MOST_FAILED * len(status):
            raise SolverError(f"{opening}, so its quantiles are not known. {problem}")
        warnings.warn(f"{opening}, and others are repeated in their place. {problem}", FitWarning, stacklevel=8)
        rows[~is_sound] = rows[is_sound][:failed]
    return rows
