"""Runs at a fit's values, or at its priors': over the data, or on into the future."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..display import Card, Displayed
from ..errors import FitWarning
from ..program.survey.naming import STANDARD_STEP
from ..results.exporting import ToCsv, results_dataset
from ..results.plots import plot_results
from ..results.results import Results
from ..settings import require_memory
from ..simulator import run_size
from ..workers import workers
from .checks.predictive import plot_fit
from .posterior import Posterior
from .runs import Runner
from .target import Fittable

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

DRAWS_TO_RUN = 400
Values = dict[str, np.ndarray]


class Projection(ToCsv, Displayed):
    """`results` for one run or, with a leading axis, for many. `pars` holds the values that each run took."""

    def __init__(self, results: Results, posterior: Posterior, values: Values, seed: int) -> None:
        self.results, self._posterior, self._values, self._seed = results, posterior, values, seed
        self.pars = {posterior.short[name]: each for name, each in values.items()}

    def __repr__(self) -> str:
        return f"Projection({self.results})"

    def _card(self) -> Card:
        return self.results.overview_card("Projection")

    def plot(self, results: str | Sequence[str] = ()) -> Figure:
        """Plot the data over the model and its 90% predictive band, then any other `results`, such as 'Rt'."""
        others = [results] if isinstance(results, str) else list(results)
        if not self._posterior.comparisons:
            return plot_results(self.results, [], others or None)
        return plot_fit(self._posterior, self.results, self._values, others, np.random.default_rng(self._seed))

    def to_df(self, by: str | list[str] | None = None) -> pd.DataFrame:
        return self.results.to_df(by)

    def to_xarray(self) -> xr.Dataset:
        return results_dataset(self.results)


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
    warn_of_failures(sim, results)
    return results


def warn_of_failures(sim: Fittable, results: Results) -> None:
    if failed := int((~results.ok).sum()):
        problem = sim.declared_model.problem(int(results.status[results.ok.argmin()]))
        warnings.warn(f"{failed} of {len(results.ok)} runs failed, and are NaN. {problem}", FitWarning, stacklevel=7)
