"""Runs at a fit's values: over the data, or on into the future."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ..arrays import Value
from ..program.naming import STANDARD_STEP
from ..results.results import Results
from ..settings import require_memory
from .density import LogDensity
from .predictive import plot_fit

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from .fit import Fittable


class Projection:
    """`results` for a fit's best point or, with a leading axis of runs, for draws from its posterior."""

    def __init__(self, results: Results, density: LogDensity, values: dict[str, np.ndarray], seed: int) -> None:
        self.results, self._density, self._values, self._seed = results, density, values, seed

    def plot(self, results: str | Sequence[str] = ()) -> Figure:
        """Plot the data over the model and its 90% predictive band, then any other `results`, such as 'Rt'."""
        others = [results] if isinstance(results, str) else list(results)
        return plot_fit(self._density, self.results, self._values, others, np.random.default_rng(self._seed))

    def to_df(self, by: str | list[str] | None = None) -> pd.DataFrame:
        return self.results.to_df(by)


def run_draws(sim: Fittable, draws: dict[str, np.ndarray], rng: np.random.Generator) -> Results:
    """A run for each draw. A random walk that the sim has outgrown goes on by steps from its prior."""
    model, values = sim.model, {}
    count = len(next(iter(draws.values())))
    for name, drawn in ((name, drawn) for name, drawn in draws.items() if name in model.pars):
        values[name] = drawn
        if sim.lowered.parameters[name].prior is STANDARD_STEP:
            length = len(model.pars[name])
            values[name] = np.concatenate([drawn, rng.standard_normal((count, length))], axis=1)[:, :length]
    numbers = sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(model)))
    require_memory(2 * count * numbers, f"{count:,} runs", "Ask for fewer, with draws=")
    return _run_each(model, values, np.arange(count))


@jax.jit
def _run_each(model: Any, values: dict[str, Value], runs: Value) -> Results:
    return jax.vmap(lambda each, _: model(each))(values, runs)
