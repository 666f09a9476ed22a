"""`sim.fit()`, and the fit that it returns."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self

import jax
import numpy as np

from ..errors import FitWarning, checked_options, not_available, unknown
from ..model.distributions import whole_number
from ..program.lowering import Lowered
from ..results.data import SimData
from ..results.results import Results
from ..simulator import Model
from .density import LogDensity
from .diagnostics import effective_size, r_hat
from .nuts import Draws, nuts
from .optimisers import by_optax, lbfgs
from .projection import Projection, run_draws
from .target import build_density, chosen_parameters, model_overrides, require_likelihood

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

METHODS = ("lbfgs", "adam", "nuts")
_UNAVAILABLE = ("chees", "pmcmc", "if2")
# The thresholds of Vehtari and others (2021).
MOST_R_HAT, LEAST_EFFECTIVE_PER_CHAIN = 1.01, 100
DRAWS_TO_RUN = 400


class Fittable(Protocol):
    """What fitting needs of a sim."""

    data: SimData | None
    pars: Any

    @property
    def lowered(self) -> Lowered: ...
    @property
    def model(self) -> Model: ...
    @property
    def verbose(self) -> bool: ...
    @property
    def results(self) -> Results: ...
    def new(self, **changes: Any) -> Self: ...
    def run_quietly(self) -> Self: ...


def density_of(sim: Fittable, pars: Any, likelihood: Any, weights: Any) -> tuple[Fittable, LogDensity, list[str]]:
    """The sim with any bounds that `pars` adds, its density, and the notes on that, which are printed."""
    if sim.model.solver.is_random:
        raise not_available(f"Fitting with solver='{sim.model.solver}'", "Fit sim.new(solver='ode').")
    chosen = chosen_parameters(sim.lowered, pars)
    if overrides := model_overrides(sim.lowered, chosen):
        sim = sim.new(pars=overrides)
    density, notes = build_density(sim.lowered, sim.model, sim.data, chosen, likelihood, weights)
    for note in notes if sim.verbose else ():
        print(f"  note: {note}")
    return sim, density, notes


def fit_sim(sim: Fittable, pars: Any, likelihood: Any, weights: Any, method: Any, seed: int, settings: Any) -> Fit:
    method = "lbfgs" if method is None else method
    if method in _UNAVAILABLE:
        raise not_available(f"method={method!r}", f"Use one of {', '.join(METHODS)}.")
    if method not in METHODS and not hasattr(method, "update"):
        raise ValueError(unknown("method", method, METHODS) + " An optax optimiser works too: optax.adam(0.01).")
    sim, density, notes = density_of(sim, pars, likelihood, weights)
    if method == "nuts":
        require_likelihood(density, "method='nuts'")
        draws, most_leapfrogs = nuts(density, seed, sim.verbose, **settings)
        fit = Fit(sim, density, "nuts", seed, notes, draws.x, draws)
        fit.problems = _sampling_problems(fit, draws, most_leapfrogs)
    else:
        optimiser = lbfgs if method == "lbfgs" else functools.partial(by_optax, method)
        optimum = optimiser(density, seed, sim.verbose, **settings)
        fit = Fit(sim, density, method if isinstance(method, str) else "optax", seed, notes, optimum.x)
        fit.loss = optimum.loss
        if not optimum.converged:
            fit.problems = ["The optimiser stopped short of the best point. Give it more steps=, or another method."]
        fit.notes = notes + _at_bounds(fit, density)
        for note in fit.notes[len(notes) :] if sim.verbose else ():
            print(f"  note: {note}")
    for problem in fit.problems:
        warnings.warn(problem, FitWarning, stacklevel=3)
    return fit


class Fit:
    """A finished fit.

    `pars` is the best point or the posterior mean, and `samples` the draws, shaped (chains, draws, ...), or None.
    `loss` is what an optimiser minimised, and `problems` lists the reasons not to trust the fit.
    """

    def __init__(
        self,
        sim: Fittable,
        density: LogDensity,
        method: str,
        seed: int,
        notes: list[str],
        x: Any,
        draws: Draws | None = None,
    ) -> None:
        self._sim, self._density, self._seed, self.method, self.notes = sim, density, seed, method, notes
        values = jax.device_get(density.constrain(x))
        values = {density.short[name]: values[density.short[name]] for name in density.space.fitted}
        self.samples: dict[str, np.ndarray] | None = values if draws else None
        means = {name: each.mean((0, 1)) if draws else each for name, each in values.items()}
        self.pars: dict[str, Any] = {name: each if each.ndim else float(each) for name, each in means.items()}
        self.divergences = int(draws.is_divergent.sum()) if draws else 0
        self.loss: float | None = None
        self.problems: list[str] = []

    def __repr__(self) -> str:
        shown = (f"{name}={value:.4g}" if np.ndim(value) == 0 else f"{name}=[...]" for name, value in self.pars.items())
        return f"Fit({self.method}: {', '.join(shown)})"

    @property
    def converged(self) -> bool:
        return not self.problems

    def _by_full_name(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: values[self._density.short[name]] for name in self._density.space.fitted}

    @property
    def model_pars(self) -> dict[str, Any]:
        """Those of `pars` that are the model's own, by full name, for `sim.model(...)` and `sim.new(pars=...)`."""
        return {name: value for name, value in self._by_full_name(self.pars).items() if name in self._sim.model.pars}

    def _sim_at_pars(self, **changes: Any) -> Any:
        declared = self._density.space.pars
        return self._sim.new(
            pars={name: declared[name].replace(value=x) for name, x in self.model_pars.items()}, **changes
        )

    @functools.cached_property
    def sim(self) -> Any:
        """The sim at `pars`, run."""
        return self._sim_at_pars().run_quietly()

    @functools.cached_property
    def log_likelihood(self) -> float:
        """The log-likelihood at `pars`, without weights."""
        require_likelihood(self._density, "A log-likelihood")
        return float(sum(part.sum() for part in jax.jit(self._density.pointwise)(self._by_full_name(self.pars))))

    @functools.cached_property
    def table(self) -> dict[str, dict[str, float]]:
        """A row for each fitted number."""
        rows = {}
        for name, values in self._by_full_name(self.samples or self.pars).items():
            labels = self._density.labels(name)
            columns = np.reshape(values, (*values.shape[:2], -1) if self.samples else (-1,))
            for index, label in enumerate(labels):
                rows[label] = _describe(columns[..., index]) if self.samples else {"value": columns[index]}
        return rows

    def summarize(self) -> pd.DataFrame:
        """Print, and return, the estimates; for a posterior, with R-hat and the effective sample size."""
        import pandas as pd

        frame = pd.DataFrame.from_dict(self.table, orient="index")
        if self.samples:
            chains, draws = next(iter(self.samples.values())).shape[:2]
            print(f"NUTS: {chains} chains of {draws} draws, {self.divergences} divergences")
        elif not self._density.has_likelihood:
            print(f"Best point by {self.method}: mean absolute error over the data's mean {self.loss:.6g}")
        else:
            print(f"Best point by {self.method}: log-likelihood {self.log_likelihood:.4f}")
        formats = {"ess": "{:.0f}".format, "r_hat": "{:.3f}".format}
        print(frame.to_string(float_format=lambda value: f"{value:.4g}", formatters=formats))
        for note in self.notes:
            print(f"Note: {note}")
        for problem in self.problems:
            print(f"Warning: {problem}")
        return frame.assign(divergences=self.divergences) if self.samples else frame

    def _draws(self, count: int) -> dict[str, np.ndarray]:
        """Up to `count` draws, evenly spaced through the chains, by full name."""
        assert self.samples is not None
        flat = {name: each.reshape(-1, *each.shape[2:]) for name, each in self._by_full_name(self.samples).items()}
        total = len(next(iter(flat.values())))
        chosen = np.linspace(0, total - 1, min(whole_number(count, "draws="), total)).round().astype(int)
        return {name: each[chosen] for name, each in flat.items()}

    @checked_options("fit.project")
    def project(self, stop: Any = None, draws: int = DRAWS_TO_RUN, interventions: Any = None) -> Projection:
        """Run the fitted model to `stop`, with any further `interventions`: at the best point, or for `draws`.

        Each draw's random walks go on by steps from their prior. At the best point they stay where they ended.
        """
        changes: dict[str, Any] = {} if stop is None else {"stop": stop}
        if interventions is not None:
            given = (self._sim.pars.interventions or [], interventions)
            changes["interventions"] = [
                x for each in given for x in (each if isinstance(each, list | tuple) else [each])
            ]
        if self.samples is None:
            results = (self._sim_at_pars(**changes).run_quietly() if changes else self.sim).results
            return Projection(results, self._density, self._by_full_name(self.pars), self._seed)
        sim, values = self._sim.new(**changes), self._draws(draws)
        results = run_draws(sim, values, np.random.default_rng(self._seed))
        if failed := int((~results.ok).sum()):
            problem = sim.model.problem(int(results.status[results.ok.argmin()]))
            warnings.warn(
                f"{failed} of {len(results.ok)} runs failed, and are NaN. {problem}", FitWarning, stacklevel=3
            )
        return Projection(results, self._density, values, self._seed)

    def plot(self, results: str | Sequence[str] = ()) -> Figure:
        """Plot the data over the fitted model and its 90% predictive band, then any other `results`, such as 'Rt'."""
        return self.project().plot(results)


def _at_bounds(fit: Fit, density: LogDensity) -> list[str]:
    notes = []
    for each in density.space.unknowns:
        name, start = density.short[each.name], density.space.declared[each.name]
        for side, end in (("lower", each.low), ("upper", each.high)):
            if np.any(
                np.isfinite(end) & (abs(fit.pars[name] - end) <= 1e-5 * np.minimum(abs(start - end), abs(end) + 1))
            ):
                notes.append(f"{name} ended on its {side} bound, so the best point may lie beyond it")
    return notes


def _describe(draws: np.ndarray) -> dict[str, float]:
    low, middle, high = np.quantile(draws, [0.05, 0.5, 0.95])
    spread = {"mean": draws.mean(), "sd": draws.std(ddof=1), "5%": low, "50%": middle, "95%": high}
    return spread | {"ess": effective_size(draws), "r_hat": r_hat(draws)}


def _sampling_problems(fit: Fit, draws: Draws, most_leapfrogs: int) -> list[str]:
    problems, rows, total = [], fit.table, draws.is_divergent.size
    worst, fewest = max(rows, key=lambda name: rows[name]["r_hat"]), min(rows, key=lambda name: rows[name]["ess"])
    if not rows[worst]["r_hat"] <= MOST_R_HAT:
        problems.append(
            f"The chains disagree: R-hat is {rows[worst]['r_hat']:.3f} for {worst}, above {MOST_R_HAT}. "
            "Raise warmup= and draws=, or check that the data can tell the parameters apart."
        )
    if rows[fewest]["ess"] < (least := LEAST_EFFECTIVE_PER_CHAIN * len(draws.x)):
        problems.append(
            f"The effective sample size is only {rows[fewest]['ess']:.0f} for {fewest}, below {least}. Raise draws=."
        )
    if fit.divergences:
        problems.append(
            f"{fit.divergences} of {total} draws diverged, so the posterior may be biased. Raise target_accept= "
            "towards 0.99, and give bounds that keep the parameters where the model can run."
        )
    if (cut_short := int((draws.leapfrogs >= most_leapfrogs).sum())) > total / 10:
        problems.append(f"{cut_short} of {total} draws stopped at max_depth=, so the chains move slowly. Raise it.")
    return problems
