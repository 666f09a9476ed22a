"""`fit.nowcast()`: what the recent counts will be once complete, given what has been reported of them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import CapabilityError
from ...model import families
from ...model.units import DAYS_IN, in_unit
from ...program.names import resolve, short_names
from ..comparison import DataComparison
from ..findings import Findings
from ..forecasting.forecast import Forecast
from ..forecasting.future_draws import expected_runs, notes_on_draws
from ..forecasting.series_draws import Cells, SeriesDraws
from ..projection import Values
from ..scenario_priors import ScenarioPriors
from .delay_evidence import reshaped
from .past_errors import PastCounts, log_odds
from .still_to_come import Reported

# By default, a nowcast goes back to the last count of which less than this share is known.
_COMPLETE = 0.99
# Past errors are taken from at least so many days, and periods.
_DAYS_BACK, _PERIODS_BACK = 28, 4
# What addresses a nowcast's draws, apart from any of a method's or a forecast's.
_NOISE = 2**31 + 20


class Nowcast(Forecast):
    """Draws of what the recent counts will be once complete: what `fit.nowcast()` returns.

    It has all the methods of a forecast. The latest period's `horizon` is 0, and those before it are negative.

    Examples:
        >>> S, I = ss.states("S I")
        >>> cases = ss.outcome(infection := S >> I @ 0.2 * I, reported_after=ss.expon(2), likelihood=ss.poisson())
        >>> data = ss.SimData(dict(day=[7, 14, 21], cases=[30, 122, 330]), as_of=21)
        >>> sim = ss.Sim(ss.Disease(infection=infection, cases=cases, init_n=10), data=data)
        >>> sim.fit(dict(beta=[0, 1])).nowcast(7)
        Nowcast(cases; 21, from 21; 2,000 draws)
    """


def _chosen(comparisons: list[DataComparison], results: Any) -> list[DataComparison]:
    late = {each.readout.full_name: each for each in comparisons if each.reported_after}
    if not late:
        raise ValueError(
            "A nowcast needs the delay in reporting, and no fitted series has one. Make the series an "
            "ss.outcome(..., reported_after=), and fit again."
        )
    names = [results] if isinstance(results, str) else results or late
    chosen = [late[x] for x in dict.fromkeys(resolve(name, late, "series with reported_after=:") for name in names)]
    for each in chosen:
        if getattr(each.likelihood, "family", None) not in (families.Poisson, families.NegativeBinomial):
            raise CapabilityError(
                f"A nowcast draws the events of {each.readout.name} that are still to be reported, so its likelihood "
                "must be ss.poisson or ss.nbinom."
            )
    return chosen


def nowcast_of(found: Findings, with_draws: Callable[[], Findings], window: Any, count: int, results: Any) -> Nowcast:
    """`with_draws` gives the findings to run, which for a best point are draws about it."""
    sim, comparisons = found.method.sim, _chosen(found.posterior.comparisons, results)
    unit, short = sim.lowered.program.timeline.unit, short_names(x.full_name for x in sim.lowered.program.readouts)
    days = None if window is None else in_unit(window, unit, "window=") * DAYS_IN[unit]
    if days is not None and not days > 0:
        raise ValueError(f"window= must be a positive length of time, such as ss.days(14), not {days:g} days.")
    found.method.require_posterior()
    given, found, series, origin = found, with_draws(), [], -math.inf
    rng = found.method.rng(_NOISE)
    runs = expected_runs(found, sim, {}, ScenarioPriors(found.posterior.space, [sim], rng), comparisons, count)
    for each, expected in zip(comparisons, runs.expected, strict=True):
        assert each.incomplete is not None
        recent, totals = _completed(each, np.maximum(expected, 0), runs.values, days, count, rng)
        data, lengths = Cells.of(each.aligned), each.incomplete.lengths / DAYS_IN[unit]
        spacing = np.array([lengths[data.group == x].max(initial=0) for x in range(len(each.aligned.labels))])
        drawn = data.only(recent)._replace(values=totals)
        series.append(SeriesDraws.of(each, short[each.readout.full_name], spacing, drawn))
        origin = max(origin, float((data.ends + each.incomplete.ages / DAYS_IN[unit]).max()))
    return Nowcast(sim, series, origin, origin, notes_on_draws(given, found))


def _completed(
    comparison: DataComparison,
    expected: np.ndarray,
    values: Values,
    days: float | None,
    count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Which observations are recent, and `count` draws of what each of those will come to."""
    counts, aligned = comparison.incomplete, comparison.aligned
    assert counts is not None
    curves, shares = counts.by_run(expected, values)
    if days is None:
        days = counts.ages[shares.mean(0) < _COMPLETE].max(initial=counts.ages.min()) + 0.5
    if not (recent := counts.ages < days - 1e-3).any():
        raise ValueError(
            f"The data of {comparison.readout.name} end {counts.ages.min():g} days before they were current, so they "
            "have no count in window=. Give a longer one."
        )
    is_vague = aligned.observed.most > aligned.observed.values
    for index in np.flatnonzero(recent & is_vague)[:1]:
        raise CapabilityError(f"{comparison.cell(index)}, and a nowcast needs the count that has been reported.")
    back = math.ceil(max(_DAYS_BACK, _PERIODS_BACK * counts.lengths.max(), min(days, 365)))
    fitted = curve = curves.mean(0, float)
    history = counts.delay.history
    if counts.delay.is_fitted and history.cases is not None and not history.has_vintages:
        curve = reshaped(fitted, history.cases)
    mean, sizes = expected.mean(0), comparison.arguments_by_run(expected, values).get("n", np.inf)
    past = PastCounts.of(counts, back, curve, counts.growth_in(mean))
    runs = (np.broadcast_to(each, expected.shape).astype(float) for each in (expected, shares, sizes))
    every = Reported(aligned.observed.values, aligned.observed.group, *runs)
    reported = every.only(recent).repeated(count)
    if past.has_fallen:
        totals = reported.completed(every.clustering, rng)
        return recent, past.revised(totals, counts.ages[recent], reported.groups, rng)
    after, before = (log_odds(np.asarray(counts.shares(each, mean), float))[recent] for each in (curve, fitted))
    reported = reported.strayed(after - before, *past.variances(reported.shares.mean(0)), rng)
    return recent, reported.completed(every.clustering, rng)
