"""`ss.backtest`: a fit and a forecast from each of some earlier days, with only the data known then."""

import contextlib
import functools
import itertools
import json
import os
import warnings
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ...ensembles.checkpoints import Checkpoint
from ...ensembles.digests import digest
from ...ensembles.executors import check_executor
from ...ensembles.fingerprints import Fingerprint, structure_of
from ...ensembles.remote_calls import call_on_executor
from ...ensembles.result_buffer import Batch
from ...errors import CapabilityError, FitWarning
from ...io.earlier_tables import known_at
from ...model.timeline import Timeline, is_date
from ...version import __version__
from ..findings import Findings
from ..fit_target import Fittable
from ..fitting import fit_sim
from ..methods.method_base import MethodResult
from ..preparing import FitArguments, prepared, refuse_unused
from .backtest import Backtest, OriginForecast
from .baseline import flat_baseline
from .forecast import Forecast
from .future_draws import USUAL_FORECAST_DRAWS, ForecastPlan, forecasts_of, plan_forecast
from .scores import later_data, read_later
from .series_draws import Cells

# Fewer periods show neither the data's spacing nor how much they change.
_LEAST_PERIODS = 3
# An executor is given this many origins in a row at a time.
_STRETCH = 4


class _Task(NamedTuple):
    """One origin's work, which can be sent to another process. `sim` has the data known then.

    If it is done already, `x` is what its fit found, from which the next starts.
    """

    number: int
    origin: float
    sim: Fittable
    arguments: FitArguments
    horizon: Any
    results: Any
    x: np.ndarray | None = None


class _Outcome(NamedTuple):
    """Each series' draws, the forecast's notes, and the fit's problems and its `x`; or why there are none."""

    number: int
    x: np.ndarray
    draws: list[np.ndarray]
    notes: list[str]
    problems: list[str]
    failure: str | None = None


def backtest(
    sim: Any,
    origins: Any,
    horizon: Any,
    *,
    observed: Any = None,
    results: Any = None,
    executor: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **fit_options: Any,
) -> Backtest:
    """Fit and forecast from each of some earlier days, with only the data known then, and score the forecasts.

    A table of vintages is read as of each origin, a line list by its dates of report, and any other table by its own
    dates. Each fit starts from the one before. A flat baseline is scored beside them.

    Args:
        sim: The sim, with all the data. At each origin it stops where the data known then do.
        origins: The days to forecast from, as dates or times.
        horizon: How far to forecast from each, as a length of time in whole periods: `ss.weeks(4)`.
        observed: The data to score against, as `forecast.score` takes them. By default, the sim's own, at their latest.
        results: As in `fit.forecast`.
        executor: A `concurrent.futures` executor or a Dask `Client`, which is given four origins in a row at a time.
            It is left open.
        checkpoint: A folder where finished origins are saved, and from which the same call resumes.
        **fit_options: Those of `sim.fit`, such as `likelihood` and `method`.

    Returns:
        An `ss.fit.Backtest`.

    Examples:
        >>> data = dict(day=[7, 14, 21, 28, 35], infection=[440, 1510, 2820, 2480, 1190])
        >>> sim = ss.Sim(ss.SIR(), data=data, verbose=0)
        >>> test = ss.backtest(sim, [21, 28], ss.weeks(1), pars=dict(beta=[0, 2]), likelihood=ss.poisson())
        >>> test.to_df()["observed"].tolist()
        [2480.0, 1190.0]
    """
    if getattr(sim, "data", None) is None:
        raise ValueError("ss.backtest needs a sim with data: ss.Sim(..., data=).")
    if is_date(horizon):
        raise TypeError(f"The horizon of a back-test is a length of time, such as ss.weeks(4), not {horizon!r}.")
    if executor is not None:
        check_executor(executor)
    named = [fit_options.pop(name, None) for name in ("pars", "likelihood", "weights", "method")]
    seed, devices = sim._seed(fit_options.pop("rand_seed", None)), fit_options.pop("devices", None)
    arguments, timeline = FitArguments(*named, seed, devices, fit_options), sim.scenario.timeline  # type: ignore[call-arg]
    # All that can be refused is, before any fit.
    ready = [_ready(sim, i, x, arguments, horizon, results) for i, x in enumerate(_times_of(origins, timeline))]
    tasks, plans = [task for task, _ in ready], [plan for _, plan in ready]
    later = later_data(plans[-1].sim, sim.pars.data if observed is None else read_later(sim.pars.data, observed))
    baselines = [_baseline(plan, seed) for plan in plans]
    seen = _observed(baselines, later, observed is not None)
    folder = None if checkpoint is None else Checkpoint(checkpoint, _fingerprint(sim, tasks, plans))
    outcomes = {} if folder is None else {each.number: each for each in _saved(folder)}
    tasks = [task._replace(x=outcomes[task.number].x) if task.number in outcomes else task for task in tasks]
    with warnings.catch_warnings(), contextlib.closing(_outcomes(tasks, executor)) as made:
        # They are given below, with their origins.
        warnings.simplefilter("ignore", FitWarning)
        for each in made:
            outcomes[each.number] = each
            if folder is not None and each.failure is None:
                texts = np.array(json.dumps([each.notes, each.problems]))
                folder.save(each.number, Batch(range(1), [texts, each.x, *each.draws]))
            if sim.verbose:
                outcome = "failed" if each.failure else "in doubt" if each.problems else "done"
                print(
                    f"origin {timeline.label(tasks[each.number].origin)}: {outcome} ({len(outcomes)} of {len(tasks)})"
                )
    found = []
    for task, plan, baseline, values in zip(tasks, plans, baselines, seen, strict=True):
        _, _, draws, notes, problems, failure = outcomes[task.number]
        forecast = None if failure else plan.forecast(draws, notes)
        found.append(OriginForecast(task.origin, forecast, baseline, values, problems, failure))
    test = Backtest(found, timeline, later)
    for text in test._warnings:
        warnings.warn(text, FitWarning, stacklevel=2)
    return test


def _times_of(origins: Any, timeline: Timeline) -> list[float]:
    given = list(origins) if hasattr(origins, "__iter__") and not isinstance(origins, str) else [origins]
    times = sorted(timeline.times_of(given, "An origin").tolist())
    if not times:
        raise ValueError("ss.backtest needs at least one origin.")
    for time in (a for a, b in itertools.pairwise(times) if a == b):
        raise ValueError(f"The origin {timeline.label(time)} is given twice, and would count twice in the scores.")
    return times


def _with_data(sim: Fittable, tables: list[Any]) -> Fittable:
    """It stops where these data do or, if it cannot stop so soon, where it did."""
    try:
        earlier = sim.new(data=tables, stop=None, verbose=0)
        earlier.lowered  # noqa: B018
    except ValueError:
        # A delivery or a register may be dated after these data, and is refused outside a run.
        stop = sim.scenario.timeline.stop if sim.pars.stop is None else sim.pars.stop
        return sim.new(data=tables, stop=stop, verbose=0)
    return earlier


def _ready(
    sim: Fittable, number: int, origin: float, arguments: FitArguments, horizon: Any, results: Any
) -> tuple[_Task, ForecastPlan]:
    timeline = sim.scenario.timeline
    opening = f"The origin {timeline.label(origin)}"
    try:
        tables = [known_at(each, origin, timeline) for each in sim.pars.data]
    except ValueError as error:
        raise ValueError(f"{opening} has too little data, or none that can be read. {error}") from None
    try:
        earlier = _with_data(sim, tables)
        method = prepared(earlier, arguments, quietly=True).method
    except ValueError as error:
        raise ValueError(f"{opening} cannot be fitted with the data known then. {error}") from error
    refuse_unused(method, arguments)
    periods = max(len(np.unique(each.aligned.observed.times)) for each in method.posterior.comparisons)
    if periods < _LEAST_PERIODS:
        raise ValueError(
            f"{opening} has too little data: {periods} period{'s' * (periods > 1)}, where a back-test needs "
            f"{_LEAST_PERIODS}. Start at a later origin."
        )
    plan = plan_forecast(method, horizon, [None], results, origin)
    return _Task(number, origin, earlier, arguments, horizon, results), plan


def _baseline(plan: ForecastPlan, seed: int) -> Forecast:
    """It goes by the counts that were complete."""
    empty, rng = plan.forecast([np.empty((0, len(each.ends))) for each in plan.cells]), np.random.default_rng(seed)
    known = later_data(plan.sim, plan.sim.pars.data)
    series = [flat_baseline(x, Cells.of(known[x.result]), rng, USUAL_FORECAST_DRAWS) for x in empty._series]
    return plan.forecast([each.drawn.values for each in series])


def _observed(forecasts: list[Forecast], later: Any, is_given: bool) -> list[np.ndarray]:
    """What came to pass in each cell. A place may begin to report after the first origins, so the last is checked."""
    if is_given:
        forecasts[-1]._observed_in(later)
    seen = [np.concatenate(list(each._observed_in(later, is_strict=False).values())) for each in forecasts]
    if is_given and all(np.isnan(each).all() for each in seen):
        raise ValueError("The data in observed= have none of the periods that are forecast.")
    return seen


def _in_turn(tasks: list[_Task]) -> Iterator[_Outcome]:
    earlier: Findings | None = None
    for task, following in itertools.zip_longest(tasks, tasks[1:]):
        if task.x is not None:
            if following and following.x is None:
                earlier = Findings(prepared(task.sim, task.arguments, quietly=True).method, MethodResult(task.x))
            continue
        try:
            fit = fit_sim(task.sim, task.arguments, earlier)
            if fit.interrupted:
                raise KeyboardInterrupt
            (forecast,) = forecasts_of(
                fit._found, fit._with_draws, task.horizon, [None], USUAL_FORECAST_DRAWS, task.results, task.origin
            )
        except (CapabilityError, MemoryError):
            raise
        # A search may meet values at which a user's function raises anything.
        except Exception as error:
            yield _Outcome(task.number, np.empty(0), [], [], [], f"{type(error).__name__}: {error}")
        else:
            problems = list(dict.fromkeys([*fit.problems, *fit._with_draws().outcome.problems]))
            earlier, draws = fit._found, [each.drawn.values for each in forecast._series]
            yield _Outcome(task.number, np.asarray(earlier.outcome.x), draws, forecast.notes, problems)


def _stretch(tasks: list[_Task], caller: int) -> list[_Outcome]:
    # The caller's threads share its filter of warnings, which is not safe to change from them.
    is_remote = os.getpid() != caller
    with warnings.catch_warnings(action="ignore", category=FitWarning) if is_remote else contextlib.nullcontext():
        return list(_in_turn(tasks))


def _outcomes(tasks: list[_Task], executor: Any) -> Generator[_Outcome]:
    if executor is None:
        yield from _in_turn(tasks)
        return
    parts = (tasks[i : i + _STRETCH] for i in range(0, len(tasks), _STRETCH))
    calls = [functools.partial(_stretch, part, os.getpid()) for part in parts if any(x.x is None for x in part)]
    with contextlib.closing(call_on_executor(executor, calls, type(tasks[0].sim))) as stretches:
        yield from (outcome for stretch in stretches for outcome in stretch)


def _fingerprint(sim: Fittable, tasks: list[_Task], plans: list[ForecastPlan]) -> Fingerprint:
    last, arguments = plans[-1], tasks[0].arguments
    model = last.sim.declared_model
    parts = {
        "the version of starsim-jax": __version__,
        "the origins": [task.origin for task in tasks],
        "the horizon or results=": [[each.ends for each in plan.cells] for plan in plans],
        "the data": [task.sim.pars.data for task in tasks],
        "the solver": (model.solver.name, sorted(vars(model.solver).items())),
        "the parameters or their priors": (last.sim.lowered.parameters, model.constants, sim.fit_only_values),
        "the code or the likelihoods": (last.sim.scenario.code, [x.likelihood for x in last.comparisons]),
        "the options of the fit": arguments._replace(devices=None, settings=dict(sorted(arguments.settings.items()))),
        "the precision (JAX_ENABLE_X64)": jax.config.read("jax_enable_x64"),
    }
    return structure_of(model) | {name: digest(part) for name, part in parts.items()}


def _saved(folder: Checkpoint) -> Iterator[_Outcome]:
    for number, batch in folder.batches():
        texts, x, *draws = batch.leaves
        yield _Outcome(number, x, draws, *json.loads(str(texts)))
