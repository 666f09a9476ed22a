"""Data made by the model itself: from its declared values, from its priors, and to test a sampler."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ...backend.devices import on_first
from ...backend.random_keys import checked_seed, key_words, random_keys
from ...backend.workers import workers
from ...errors import whole_number
from ...io.csv_frames import guarded_frame
from ...io.periods import SINCE_PREVIOUS
from ...io.simdata import SimData
from ...model.units import unit_name
from ...program.names import resolve
from ...results.series import whole_periods
from ..fit_target import Fittable, declared_likelihoods, parameters_in_code, posterior_of, require_unknowns, with_chosen
from ..methods.choice import SAMPLERS, check_name, method_for
from ..methods.method_base import run_method
from ..methods.placing import devices_for
from ..parameter_space import Space
from ..posterior import Posterior
from ..prior_draws import from_priors
from ..projection import Projection, free_runs
from ..runner import expected_runner
from .synthetic_tables import frames_like, time_columns

if TYPE_CHECKING:
    import pandas as pd


def _simulated(
    sim: Fittable, posterior: Posterior, values: dict[str, np.ndarray], keys: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """For each comparison, the observations of a run for each key."""
    for each in posterior.comparisons:
        each.require_sampler("To simulate data,")
    with workers("", None, False) as pool:
        runs = expected_runner(sim, posterior)(values, keys, pool)
    runs.model.raise_unless_ok(runs.status)
    pairs = zip(posterior.comparisons, runs.results, strict=True)
    return [each.draw(each.reported(x, values), values, rng) for each, x in pairs]


def synthetic_data(
    sim: Fittable, likelihood: Any, results: Any, every: Any, by: Any, seed: int
) -> pd.DataFrame | list[pd.DataFrame]:
    if sim.data is None or any(each is not None for each in (results, every, by)):
        period = SINCE_PREVIOUS if isinstance(every, str) and unit_name(every) in ("month", "year") else None
        sim = sim.new(data=SimData(_blank(sim, likelihood, results, every, by), period=period, cumulative=False))
    sim, posterior, _ = posterior_of(sim, (), likelihood, None, checks_data=False)
    assert sim.data is not None
    drawn = _simulated(sim, posterior, {}, key_words(seed)[None], np.random.default_rng(seed))
    series = [(each, values) for each, (values,) in zip(posterior.comparisons, drawn, strict=True)]
    tables = sim.data.fitted_tables
    frames = [frame for data in tables for frame in frames_like(data, posterior.model.program, series)]
    return frames if len(frames) > 1 or len(tables) > 1 else frames[0]


def _blank(sim: Fittable, likelihood: Any, results: Any, every: Any, by: Any) -> dict[str, Any]:
    """A table with a row for each time and group, to be filled."""
    program, timeline = sim.lowered.program, sim.lowered.program.timeline
    if results is None and (likelihood is None or isinstance(likelihood, Mapping)):
        results = [*declared_likelihoods(sim.lowered), *(likelihood or ())]
    if not results:
        raise ValueError("Say which results are observed: results=['I'], or likelihood=dict(I=ss.poisson()).")
    readouts = [each.full_name for each in program.readouts]
    names = [resolve(name, readouts, "result") for name in ([results] if isinstance(results, str) else results)]
    dimensions = {dimension.name: dimension for dimension in program.dimensions}
    by = [resolve(name, dimensions, "dimension") for name in ([by] if isinstance(by, str) else by or ())]
    times = timeline.points[1:] if every is None else whole_periods(timeline, every)
    ends, *levels = zip(*itertools.product(times, *(dimensions[name].levels for name in by)), strict=True)
    columns = time_columns(timeline, np.array(ends)) | dict(zip(by, map(list, levels), strict=True))
    return columns | {name: np.ones(len(ends)) for name in names}


def prior_predictive(sim: Fittable, pars: Any, likelihood: Any, draws: int, seed: int) -> Projection:
    if sim.data is None and likelihood is None:
        sim, chosen = with_chosen(sim, pars)
        posterior = Posterior(sim.declared_model, Space(sim.lowered, {}, chosen, parameters_in_code(sim)), [])
    else:
        sim, posterior, _ = posterior_of(sim, pars, likelihood, None)
    require_unknowns(posterior)
    rng, draws = np.random.default_rng(seed), whole_number(draws, "draws=")
    values = posterior.transformed(from_priors(posterior.space, rng, draws))[0]
    return Projection(free_runs(sim, values, random_keys(rng, draws)), posterior, values, seed)


def calibration_ranks(
    sim: Fittable,
    likelihood: Any = None,
    method: str = "nuts",
    replicates: int = 100,
    ranks: int = 20,
    rand_seed: int = 1,
    **settings: Any,
) -> pd.DataFrame:
    """Test a sampler on your model, by simulation-based calibration (Talts and others, 2018).

    Each replicate draws values from the priors, simulates the cells of the sim's data, fits those, and counts how many
    of `ranks - 1` evenly spaced draws lie below the truth. If the sampler is right, the counts are uniform.

    Args:
        sim: A sim with data, and with priors or bounds on the parameters to test.
        likelihood: As in `sim.fit`.
        method: 'nuts', 'chees', 'pmcmc' or 'abc'.
        replicates: The number of data sets to simulate and fit.
        ranks: The number of ranks that the truth can take.
        rand_seed: The seed of all the draws.
        **settings: The method's own, as in `sim.fit`.

    Returns:
        The ranks, with a row for each replicate and a column for each fitted number.

    Examples:
        >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
        >>> sim = ss.Sim(ss.SIR(beta=ss.par(0.3, bounds=[0.2, 0.5])), data=data)
        >>> ss.fit.calibration_ranks(sim, ss.poisson(), replicates=3, chains=1, warmup=100, draws=100).shape
        (3, 1)
    """
    import pandas as pd

    check_name(method)
    if method not in SAMPLERS:
        raise ValueError(
            f"Ranks need draws, which method={method!r} does not give. Use 'nuts', 'chees', 'pmcmc' or 'abc'."
        )
    replicates, ranks = whole_number(replicates, "replicates="), whole_number(ranks, "ranks=", least=2)
    sim, posterior, _ = posterior_of(sim, None, likelihood, None)
    posterior.refuse_fitted_delays("calibration_ranks")
    make = functools.partial(method_for(sim, posterior, method), **settings)
    require_unknowns(posterior)
    posterior = posterior.on(devices_for(sim, posterior, make, None)[0])
    rng, rows = np.random.default_rng(checked_seed(rand_seed)), []
    truths = from_priors(posterior.space, rng, replicates)
    data = _simulated(sim, posterior, posterior.transformed(truths)[0], random_keys(rng, replicates), rng)
    data = [each.as_observed(drawn) for each, drawn in zip(posterior.comparisons, data, strict=True)]
    with on_first(posterior.devices), workers("replicates", replicates, sim.verbose) as pool:
        for truth, *observed in zip(truths, *data, strict=True):
            sampler = make(sim, posterior.given(observed), int(rng.integers(2**32)))
            state, is_finished = run_method(sampler, None, False)
            if not is_finished:
                raise KeyboardInterrupt
            x = sampler.outcome(state).x.reshape(-1, len(truth))
            draws, true = (
                posterior.columns(x[np.linspace(0, len(x) - 1, ranks - 1).astype(int)]),
                posterior.columns(truth),
            )
            rows.append({name: int((each < true[name]).sum()) for name, each in draws.items()})
            pool.tick(1)
    return guarded_frame(pd.DataFrame(rows))
