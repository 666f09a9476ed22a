"""`fit.project()`: which values are run, and whether freely or in agreement with the data."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from ..backend.native.shared import interruptibly
from ..backend.random_keys import random_keys
from ..errors import CapabilityError, FitWarning, SolverError
from ..model.parameters import Par
from ..options import require_memory
from ..results.results import Results
from ..solvers.model import run_size
from .density import LogDensity
from .filtering.posterior_filter import Filter
from .findings import Findings
from .fit_target import Fittable, posterior_of
from .longer_runs import one_run
from .methods.method_base import workers_for
from .projection import (
    Projection,
    Values,
    free_runs,
    takes_steps,
    warn_of_failures,
    with_longer_walks,
    with_own_futures,
)
from .scenario_priors import SCENARIOS, ScenarioPriors
from .scenario_values import declarations, require_same_fit

# The paths at a best point come from several passes, since those of one share their early ancestors.
_PASSES_FOR_PATHS = 10
# The passes that are compared, to see whether an intervention acts before the data end.
_COMPARED = 8
# A pass in which no particle explains the data is made again with another key, up to this many times in all.
_ATTEMPTS = 20


def projections_of(
    found: Findings,
    stop: Any,
    count: int,
    scenarios: Sequence[Any],
    conditioned: bool | None,
    drawn: Callable[[], Findings] | None = None,
    pars: Sequence[Mapping[str, Any]] = (),
) -> list[Projection]:
    """A projection for each of the `scenarios`, which are further interventions or None. Their runs are paired.

    `drawn` gives draws about a best point, which are run in its place if nothing else would make the runs differ.
    `pars` has each scenario's other values and priors.
    """
    changes = [changes_for(found.method.sim, stop, each) for each in scenarios]
    bases = [changed_sim(found.method.sim, each) for each in changes]
    replaced = declarations(bases, pars or [{}] * len(bases))
    sims = [changed_sim(base, {"pars": own} if own else {}) for base, own in zip(bases, replaced, strict=True)]
    priors = ScenarioPriors(found.posterior.space, sims, found.method.rng(SCENARIOS), replaced)
    if drawn and not priors.are_drawn:
        return projections_of(drawn(), stop, count, scenarios, conditioned, None, pars)
    return [
        _projection(found, *each, priors, count, conditioned)
        for each in zip(bases, sims, changes, replaced, strict=True)
    ]


def changed_sim(sim: Fittable, changes: dict[str, Any]) -> Fittable:
    if not changes:
        return sim
    return sim.new(**changes).with_expected_outcomes(sim.lowered.scenario.expected_outcomes)


def _projection(
    found: Findings,
    base: Fittable,
    sim: Fittable,
    changes: dict[str, Any],
    replaced: dict[str, Par],
    priors: ScenarioPriors,
    count: int,
    conditioned: bool | None,
) -> Projection:
    """`sim` is the scenario's, and `base` the same before any parameters were `replaced`."""
    method, posterior, particles = found.method, found.posterior, found.outcome.particles
    is_one_point = found.samples is None and not priors.are_drawn
    is_one_run = is_one_point and isinstance(posterior, LogDensity)
    if is_one_run and not replaced:
        results = one_run(found.at_values(priors.names_in(sim), **changes)) if changes else found.sim.results
        return Projection(results, posterior, found.values, method.seed)
    if conditioned and not is_one_run:
        method.require_conditioning()
    conditioned, rng = conditioned is None or conditioned, np.random.default_rng(method.seed)
    fitted = Filter.of(posterior, particles) if conditioned and particles else None
    are_alike = fitted and is_one_point and not takes_steps(sim, posterior)
    values, keys = found.draws(1 if is_one_run else min(count, _PASSES_FOR_PATHS) if are_alike else count)
    values = values if found.samples or is_one_run else with_own_futures(posterior, values, rng)
    longer = with_longer_walks(sim, priors.renamed(sim, values), None if is_one_run else rng)
    fixed = {
        name: np.broadcast_to(x, (len(next(iter(values.values()))), *np.shape(x)))
        for name, x in sim.lowered.values.items()
        if name in replaced
    }
    drawn = fixed | priors.draw(sim, longer | fixed)
    before, longer = longer | {name: x for name, x in drawn.items() if name not in replaced}, longer | drawn
    keys = random_keys(rng, len(next(iter(values.values())))) if keys is None or not conditioned else keys
    if replaced and conditioned:
        require_same_fit(posterior, [(base, before), (sim, longer)], keys, list(replaced))
    if fitted is None:
        results, own = free_runs(sim, longer, keys), {name: drawn.get(name, x) for name, x in values.items()}
        if is_one_run:
            results, own, drawn = jax.tree.map(lambda each: each[0], (results, own, drawn))
        return Projection(results, posterior, own, method.seed, drawn)
    particle_filter = filter_for(sim, fitted) if changes or replaced else fitted
    paths = 1 if found.samples else math.ceil(count / len(keys))
    if "interventions" in changes or replaced:
        require_same_past(fitted, values, particle_filter, longer, keys, paths)
    results, sources = filtered_runs(sim, particle_filter, longer, keys, paths)
    results, sources = jax.tree.map(lambda each: each[:count], (results, sources))
    values, drawn = ({name: each[sources] for name, each in own.items()} for own in (values, drawn))
    return Projection(results, posterior, values, method.seed, drawn)


def changes_for(sim: Fittable, stop: Any, interventions: Any) -> dict[str, Any]:
    changes: dict[str, Any] = {} if stop is None else {"stop": stop}
    if interventions is not None:
        given = (sim.pars.interventions or [], interventions)
        changes["interventions"] = [x for each in given for x in (each if isinstance(each, list | tuple) else [each])]
    return changes


def filter_for(sim: Fittable, fitted: Filter) -> Filter:
    """The same filter for a sim that is longer, or has more interventions."""
    posterior = posterior_of(sim, (), *fitted.posterior.asked, quietly=True)[1]
    return Filter.of(posterior.on(fitted.posterior.devices), fitted.count)


def filtered_runs(
    sim: Fittable, particle_filter: Filter, values: Values, keys: np.ndarray, paths: int
) -> tuple[Results, np.ndarray]:
    """Runs that agree with the data, `paths` from a pass for each of the values and keys; and the pass of each."""
    observations, count = particle_filter.posterior.observations, len(keys) * paths
    require_memory(2 * count * run_size(sim.model), f"{count:,} runs", "Ask for fewer, with draws=")
    run = particle_filter.compiled(paths)

    def one(index: int) -> tuple[Any, str | None]:
        own = {name: each[index] for name, each in values.items()}
        for key in (keys[index], *random_keys(np.random.default_rng(keys[index]), _ATTEMPTS - 1)):
            workers.tick()
            filtered = jax.device_get(interruptibly(run, particle_filter.model, own, observations, key, 1.0))
            if (problem := particle_filter.problem(filtered)) is None:
                break
        workers.tick(1)
        return filtered.paths, problem

    with workers_for(particle_filter.posterior, "paths", len(keys), sim.verbose) as workers:
        passes, problems = zip(*workers.map(one, range(len(keys))), strict=True)
    sound, problem = [index for index, each in enumerate(problems) if each is None], next(filter(None, problems), None)
    if not sound:
        raise SolverError(f"No pass of the filter gave a path. {problem}")
    if problem:
        warnings.warn(
            f"{len(keys) - len(sound)} of {len(keys)} passes of the filter gave no path in {_ATTEMPTS} attempts, so "
            f"the runs of the others are repeated in their place. {problem}",
            FitWarning,
            stacklevel=6,
        )
    sources = np.resize(sound, len(keys))
    results = jax.tree.map(lambda *each: np.concatenate(each), *(passes[index] for index in sources))
    warn_of_failures(sim, results)
    return results, np.repeat(sources, paths)


def require_same_past(
    fitted: Filter, values: Values, particle_filter: Filter, longer: Values, keys: np.ndarray, paths: int
) -> None:
    """Paths of a model that differs while there are data would be pulled back to what really happened."""
    # The longer filter is compiled with its `paths` anyway.
    sides = (fitted.compiled(0), fitted.model, values), (particle_filter.compiled(paths), particle_filter.model, longer)
    for index, key in enumerate(keys[:_COMPARED]):
        before, after = (
            run(model, {name: x[index] for name, x in own.items()}, fitted.posterior.observations, key, 1.0)
            for run, model, own in sides
        )
        if not np.allclose(before.parts, after.parts, rtol=1e-5, atol=1e-5):
            raise CapabilityError(
                "These interventions change the run before the data end, so its paths cannot be made to agree with "
                "the data. Start them after the last observation or, for what might have been, pass conditioned=False."
            )
