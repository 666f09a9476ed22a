"""Runs at a fit's values, or at its priors': over the data, or on into the future."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ..errors import CapabilityError, FitWarning, SolverError
from ..native.shared import interruptibly
from ..program.survey.naming import STANDARD_STEP
from ..results.plots import plot_results
from ..results.results import Results
from ..settings import require_memory
from ..simulator import run_size
from ..workers import workers
from .checks.predictive import plot_fit
from .filtering.passes import Filter
from .methods.base import team_for
from .posterior import Posterior
from .runs import Runner
from .target import Fittable, posterior_of

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

DRAWS_TO_RUN = 400
Values = dict[str, np.ndarray]
# The passes that are compared, to see whether an intervention acts before the data end.
_COMPARED = 8


class Projection:
    """`results` for one run or, with a leading axis, for many. `pars` holds the values that each run took."""

    def __init__(self, results: Results, posterior: Posterior, values: Values, seed: int) -> None:
        self.results, self._posterior, self._values, self._seed = results, posterior, values, seed
        self.pars = {posterior.short[name]: each for name, each in values.items()}

    def plot(self, results: str | Sequence[str] = ()) -> Figure:
        """Plot the data over the model and its 90% predictive band, then any other `results`, such as 'Rt'."""
        others = [results] if isinstance(results, str) else list(results)
        if not self._posterior.comparisons:
            return plot_results(self.results, [], others or None)
        return plot_fit(self._posterior, self.results, self._values, others, np.random.default_rng(self._seed))

    def to_df(self, by: str | list[str] | None = None) -> pd.DataFrame:
        return self.results.to_df(by)


def with_longer_walks(sim: Fittable, values: Values, rng: np.random.Generator | None) -> Values:
    """A random walk that the sim has outgrown goes on by steps from its prior or, without `rng`, stands still."""
    values = dict(values)
    for name, par in sim.lowered.parameters.items():
        if name in values and par.prior is STANDARD_STEP:
            shape = (len(values[name]), len(par.value))
            more = np.zeros(shape) if rng is None else rng.standard_normal(shape)
            values[name] = np.concatenate([values[name], more], axis=1)[:, : shape[1]]
    return values


def free_runs(sim: Fittable, values: Values, keys: np.ndarray) -> Results:
    """A run from the start for each of the values and keys."""
    require_memory(2 * len(keys) * run_size(sim.declared_model), f"{len(keys):,} runs", "Ask for fewer, with draws=")
    with workers("runs", len(keys), sim.verbose and sim.declared_model.solver.has_agents) as team:
        results = Runner(sim)(values, keys, team).results
    _warn_of_failures(sim, results)
    return results


def _warn_of_failures(sim: Fittable, results: Results) -> None:
    if failed := int((~results.ok).sum()):
        problem = sim.declared_model.problem(int(results.status[results.ok.argmin()]))
        warnings.warn(f"{failed} of {len(results.ok)} runs failed, and are NaN. {problem}", FitWarning, stacklevel=5)


def filter_for(sim: Fittable, fitted: Filter) -> Filter:
    """The same filter for a sim that is longer, or has more interventions."""
    return Filter.of(posterior_of(sim.new(verbose=0), (), *fitted.posterior.asked)[1], fitted.count)


def filtered_runs(
    sim: Fittable, sieve: Filter, values: Values, keys: np.ndarray, paths: int
) -> tuple[Results, np.ndarray]:
    """Runs that agree with the data, `paths` from a pass for each of the values and keys; and the pass of each."""
    evidence = sieve.posterior.evidence
    require_memory(
        2 * len(keys) * paths * run_size(sim.model), f"{len(keys) * paths:,} runs", "Ask for fewer, with draws="
    )

    def one(index: int) -> Any:
        team.tick()
        own = {name: each[index] for name, each in values.items()}
        filtered = jax.device_get(interruptibly(sieve.run, sieve.model, own, evidence, keys[index], 1.0, paths))
        team.tick(1)
        return filtered.paths, sieve.problem(filtered)

    with team_for(sieve.posterior, "paths", len(keys), sim.verbose) as team:
        passes = team.map(one, range(len(keys)))
    sound = [index for index, (_, problem) in enumerate(passes) if problem is None]
    if not sound:
        raise SolverError(f"No pass of the filter gave a path. {passes[0][1]}")
    results = jax.tree.map(lambda *each: np.concatenate(each), *(passes[index][0] for index in sound))
    _warn_of_failures(sim, results)
    return results, np.repeat(sound, paths)


def require_same_past(fitted: Filter, values: Values, sieve: Filter, longer: Values, keys: np.ndarray) -> None:
    """Paths of a model that differs while there are data would be pulled back to what really happened."""
    for index, key in enumerate(keys[:_COMPARED]):
        before, after = (
            each.run(each.model, {name: x[index] for name, x in own.items()}, fitted.posterior.evidence, key, 1.0)
            for each, own in ((fitted, values), (sieve, longer))
        )
        if not np.allclose(before.parts, after.parts, rtol=1e-5, atol=1e-5):
            raise CapabilityError(
                "These interventions change the run before the data end, so its paths cannot be made to agree with "
                "the data. Start them after the last observation or, for what might have been, pass conditioned=False."
            )
