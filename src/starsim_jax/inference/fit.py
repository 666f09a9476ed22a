"""`sim.fit()`, and the fit that it returns."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import jax
import numpy as np

from ..devices import on_first
from ..errors import CapabilityError, FitWarning, Wrapped, checked_options, whole_number
from .checks.exporting import to_arviz
from .checks.laplace import Laplace, laplace
from .checks.profile import Profile, profile
from .density import LogDensity
from .filtering.passes import Filter
from .methods.base import Method, random_keys, team_for, worked
from .methods.choice import check_name, has_filter, method_for, refusal
from .methods.diagnostics import FEWEST_DRAWS, MANY_CHAINS, effective_size, mixing
from .methods.estimates import estimate, usual_particles
from .methods.iterated import PASSES
from .methods.placing import devices_for, plan
from .projection import (
    DRAWS_TO_RUN,
    Projection,
    filter_for,
    filtered_runs,
    free_runs,
    require_same_past,
    with_longer_walks,
)
from .target import Fittable, parameters_in_code, posterior_of, require_unknowns

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

INTERRUPTED = "The fit was interrupted, and this is what it had so far. Go on with fit.resume()."
# The paths at a best point come from several passes, since those of one share their early ancestors.
_PASSES_FOR_PATHS = 10


def log_density(sim: Fittable, pars: Any, likelihood: Any, weights: Any) -> LogDensity:
    density = posterior_of(sim, pars, likelihood, weights)[1]
    if not isinstance(density, LogDensity):
        raise refusal(sim, "sim.log_density()")
    require_unknowns(density)
    density.require_likelihood("A log density")
    return density


def fit_sim(
    sim: Fittable, pars: Any, likelihood: Any, weights: Any, method: Any, seed: int, devices: Any, settings: Any
) -> Fit:
    check_name(method)
    sim, posterior, notes = posterior_of(sim, pars, likelihood, weights)
    name, make = method_for(sim, posterior, method)
    require_unknowns(posterior)
    posterior.devices, reason = devices_for(sim, posterior, name, devices, settings)
    untrained = [
        f"the weights of the function in the {slot} are not fitted; train them with optax (docs/neural-rates.md)"
        for slot in dict.fromkeys(sim.lowered.context.weighted_slots)
    ]
    with on_first(posterior.devices):
        made = make(sim, posterior, seed, **settings)
        for line in (plan(posterior, made.name, reason), *(f"  note: {x}" for x in untrained)) if sim.verbose else ():
            print(line)
        return _fitted(made, None, notes + untrained)


def _on_own_devices(function: Wrapped) -> Wrapped:
    @functools.wraps(function)
    def placed(fit: Fit, *args: Any, **options: Any) -> Any:
        with on_first(fit._posterior.devices):
            return function(fit, *args, **options)

    return cast(Wrapped, placed)


def _fitted(method: Method, state: Any, notes: list[str]) -> Fit:
    fit = Fit(method, *worked(method, state, method.sim.verbose), notes)
    for note in fit.notes[len(notes) :] if method.sim.verbose else ():
        print(f"  note: {note}")
    for problem in fit.problems:
        warnings.warn(problem, FitWarning, stacklevel=4)
    return fit


class Fit:
    """What a method found.

    `pars` is the best point or the posterior mean, and `samples` the draws, shaped (chains, draws, ...), or None.
    `loss` is what an optimiser minimised, and `problems` lists the reasons not to trust the fit.
    """

    def __init__(self, method: Method, state: Any, is_finished: bool, notes: list[str]) -> None:
        self._method, self._state, self._first_notes, self._posterior = method, state, notes, method.posterior
        self._outcome = outcome = method.outcome(state)
        self.method, self.interrupted, self.loss, self.particles = (
            method.name,
            not is_finished,
            outcome.loss,
            outcome.particles,
        )
        values, is_sample = self._posterior.constrain(outcome.x), outcome.x.ndim > 1
        self.samples: dict[str, np.ndarray] | None = values if is_sample else None
        means = {name: each.mean((0, 1)) if is_sample else each for name, each in values.items()}
        self.pars: dict[str, Any] = {name: each if each.ndim else float(each) for name, each in means.items()}
        self.divergences = int(np.sum(outcome.stats.get("diverging", 0)))
        self.problems = [INTERRUPTED] * self.interrupted + list(outcome.problems)
        self.notes = [*notes, *outcome.notes, *([] if is_sample else self._notes_on_point())]

    def __repr__(self) -> str:
        shown = (f"{name}={value:.4g}" if np.ndim(value) == 0 else f"{name}=[...]" for name, value in self.pars.items())
        return f"Fit({self.method}: {', '.join(shown)})"

    @property
    def converged(self) -> bool:
        return not self.problems

    @_on_own_devices
    def resume(self, draws: int | None = None) -> Fit:
        """A new fit that finishes an interrupted one, or goes further: for as long again, or by `draws` a chain."""
        if draws is not None and self.samples is None:
            raise TypeError(f"A fit by {self.method} has no draws. Leave out draws=, to go on from its best point.")
        is_unfinished = self.interrupted and draws is None
        state = self._state if is_unfinished else self._method.onward(self._state, draws)
        return _fitted(self._method, state, self._first_notes)

    def _notes_on_point(self) -> list[str]:
        notes, space = [], self._posterior.space
        if members := [self._posterior.short[each.name] for each in space.unknowns if each.is_standardised]:
            notes.append(
                f"{members[0]} is one of a hierarchy, whose best point is no estimate of its spread; for that, sample "
                "the posterior"
            )
        # A noisy search never settles on a bound, but only comes near it.
        nearness = 1e-5 if self.method in ("lbfgs", "adam", "optax") and self.particles is None else 1e-2
        for each in space.unknowns:
            name, start = self._posterior.short[each.name], space.declared[each.name]
            for side, end in (("lower", each.low), ("upper", each.high)):
                is_near = abs(self.pars[name] - end) <= nearness * np.minimum(abs(start - end), abs(end) + 1)
                if np.any(np.isfinite(end) & is_near):
                    notes.append(f"{name} ended on its {side} bound, so the best point may lie beyond it")
        return notes

    def _by_full_name(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: values[self._posterior.short[name]] for name in self._posterior.space.fitted}

    @property
    def model_pars(self) -> dict[str, Any]:
        """Those of `pars` that are the model's own, by full name, for `sim.model(...)` and `sim.new(pars=...)`."""
        own = {*self._posterior.model.pars, *parameters_in_code(self._method.sim)}
        return {name: value for name, value in self._by_full_name(self.pars).items() if name in own}

    def _sim_at_pars(self, **changes: Any) -> Any:
        declared, own = self._posterior.space.pars, self._posterior.model.pars
        values = {name: declared[name].replace(value=x) if name in own else x for name, x in self.model_pars.items()}
        return self._method.sim.new(pars=values, **changes)

    @functools.cached_property
    def sim(self) -> Any:
        """The sim at `pars`, run."""
        return self._sim_at_pars().run_quietly()

    @property
    def _x(self) -> np.ndarray:
        return self._posterior.space.unconstrain(self._by_full_name(self.pars)) if self.samples else self._outcome.x

    def _filter(self, what: str) -> Filter | None:
        """The filter that gives this fit's likelihood, or None for an ODE."""
        self._posterior.require_likelihood(what)
        if isinstance(self._posterior, LogDensity):
            return None
        if not has_filter(self._method.sim):
            raise refusal(self._method.sim, what)
        return Filter.of(self._posterior, self.particles or usual_particles(self._posterior, 2000))

    @functools.cached_property
    @_on_own_devices
    def _log_likelihood(self) -> tuple[float, float]:
        posterior, evidence = self._posterior, self._posterior.evidence.unweighted()
        if (sieve := self._filter("A log-likelihood")) is None:
            parts = jax.jit(posterior.pointwise)(self._by_full_name(self.pars), evidence)  # type: ignore[attr-defined]
            return float(sum(part.sum() for part in parts)), 0.0
        if self._outcome.log_likelihood and (posterior.evidence.weights == 1).all():
            return self._outcome.log_likelihood
        with team_for(posterior) as team:
            found = estimate(sieve, self._x, evidence, random_keys(self._method.rng(), PASSES), team)
        return found.value, found.error

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood at `pars`, without weights. For a stochastic sim, it is from several passes."""
        return self._log_likelihood[0]

    @property
    def log_likelihood_error(self) -> float:
        """Its Monte Carlo standard error."""
        return self._log_likelihood[1]

    @functools.cached_property
    def table(self) -> dict[str, dict[str, float]]:
        """A row for each fitted number."""
        columns, effective = self._posterior.columns(self._outcome.x), self._outcome.stats.get("effective")
        return {name: _describe(x, effective) if self.samples else {"value": float(x)} for name, x in columns.items()}

    def _heading(self) -> str:
        stats, (chains, draws, *_) = self._outcome.stats, (*self._outcome.x.shape, 0)
        if self.method == "abc":
            return f"ABC: {draws} draws, within a mean absolute error over the data's mean of {self.loss:.4g}"
        if self.samples:
            moves = (
                f"{stats['accepted'].mean():.0%} accepted" if "accepted" in stats else f"{self.divergences} divergences"
            )
            nested = "; R-hat is nested" * (chains >= MANY_CHAINS)
            return f"{self._method.label}: {chains} chains of {draws} draws, {moves}{nested}"
        opening = f"Best point by {self.method}"
        if not self._posterior.has_likelihood:
            return f"{opening}: mean absolute error over the data's mean {self.loss:.6g}"
        if isinstance(self._posterior, LogDensity):
            return f"{opening}: log-likelihood {self.log_likelihood:.4f}"
        if self.particles is None:
            return f"{opening}: loss {self.loss:.6g}"
        return f"{opening}: log-likelihood {self.log_likelihood:.2f} (standard error {self.log_likelihood_error:.2f})"

    def summarize(self) -> pd.DataFrame:
        """Print, and return, the estimates; for a posterior, with R-hat and the effective sample size."""
        import pandas as pd

        frame = pd.DataFrame.from_dict(self.table, orient="index")
        print(self._heading())
        formats = {"ess": "{:.0f}".format, "r_hat": "{:.3f}".format}
        print(frame.to_string(float_format=lambda value: f"{value:.4g}", formatters=formats))
        for note in self.notes:
            print(f"Note: {note}")
        for problem in self.problems:
            print(f"Warning: {problem}")
        return frame.assign(divergences=self.divergences) if "diverging" in self._outcome.stats else frame

    def _draws(self, count: int) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
        """Up to `count` draws, evenly spaced through the chains, by full name; and the keys that they had, if any."""
        if self.samples is None:
            return {
                x: np.broadcast_to(y, (count, *np.shape(y))) for x, y in self._by_full_name(self.pars).items()
            }, None
        total, keys = math.prod(self._outcome.x.shape[:2]), self._outcome.stats.get("key")
        chosen = np.linspace(0, total - 1, min(count, total)).round().astype(int)
        values = {x: y.reshape(total, *y.shape[2:])[chosen] for x, y in self._by_full_name(self.samples).items()}
        return values, None if keys is None else keys.reshape(total, 2)[chosen]

    @checked_options("fit.project")
    @_on_own_devices
    def project(
        self, stop: Any = None, draws: int = DRAWS_TO_RUN, interventions: Any = None, conditioned: bool | None = None
    ) -> Projection:
        """Run the fitted model to `stop`, with any further `interventions`: at the best point, or for `draws`.

        A stochastic fit's runs are `conditioned` on the data where its method can do that, and otherwise free from
        the start. Each draw's random walks go on by steps from their prior. At the best point they stand still.
        """
        sim, seed, count = self._method.sim, self._method.seed, whole_number(draws, "draws=")
        changes: dict[str, Any] = {} if stop is None else {"stop": stop}
        if interventions is not None:
            given = (sim.pars.interventions or [], interventions)
            changes["interventions"] = [
                x for each in given for x in (each if isinstance(each, list | tuple) else [each])
            ]
        if self.samples is None and isinstance(self._posterior, LogDensity):
            results = (self._sim_at_pars(**changes).run_quietly() if changes else self.sim).results
            return Projection(results, self._posterior, self._by_full_name(self.pars), seed)
        if changes:
            sim = (
                sim.new(**changes)
                if sim.lowered.scenario.draws_outcomes
                else sim.new(**changes).with_expected_outcomes()
            )
        if conditioned and self.method == "search" and self._posterior.model.solver.is_random:
            raise CapabilityError(
                "A search's runs are free from the start. For runs that agree with the data, use method='abc'."
            )
        conditioned = conditioned is None or conditioned
        is_filtered, rng = conditioned and self.particles is not None, np.random.default_rng(seed)
        passes = min(count, _PASSES_FOR_PATHS) if is_filtered and self.samples is None else count
        values, keys = self._draws(passes)
        longer = with_longer_walks(sim, values, rng if self.samples else None)
        keys = random_keys(rng, len(next(iter(values.values())))) if keys is None or not conditioned else keys
        if not is_filtered:
            return Projection(free_runs(sim, longer, keys), self._posterior, values, seed)
        fitted = Filter.of(self._posterior, self.particles)  # type: ignore[arg-type]
        sieve = filter_for(sim, fitted) if changes else fitted
        if interventions is not None:
            require_same_past(fitted, values, sieve, longer, keys)
        results, sources = filtered_runs(sim, sieve, longer, keys, 1 if self.samples else math.ceil(count / passes))
        results, sources = jax.tree.map(lambda each: each[:count], (results, sources))
        return Projection(results, self._posterior, {name: each[sources] for name, each in values.items()}, seed)

    def plot(self, results: str | Sequence[str] = (), conditioned: bool | None = None) -> Figure:
        """Plot the data over the fitted model and its 90% predictive band, then any other `results`, such as 'Rt'."""
        return self.project(conditioned=conditioned).plot(results)

    @_on_own_devices
    def profile(self, name: str, values: Any = None, priors: bool = False, **settings: Any) -> Profile:
        """The highest log-likelihood at each of the `values` of one parameter; by default, past its 95% interval.

        With `priors`, it is the log posterior. For a stochastic sim, `settings` are those of method='if2'.
        """
        sieve = self._filter("A profile likelihood")
        return profile(self._method, self._x, self._outcome.covariance, sieve, name, values, priors, settings)

    @_on_own_devices
    def laplace(self) -> Laplace:
        """A normal approximation about the best point. It warns of parameters that the data cannot tell apart."""
        sieve = self._filter("A Laplace approximation")
        return laplace(self._method, self._x, self._outcome.covariance, sieve)

    @_on_own_devices
    def to_arviz(self) -> Any:
        """The draws, the data and each observation's log-likelihood, for ArviZ."""
        if self.samples is None:
            raise ValueError(
                f"A fit by {self.method} has no draws. For ArviZ, use method='nuts', 'chees', 'pmcmc' or 'abc'."
            )
        return to_arviz(self._method, self._outcome)


def _describe(draws: np.ndarray, effective: float | None) -> dict[str, float]:
    """Draws that are not a chain come with their `effective` number."""
    low, middle, high = np.quantile(draws, [0.05, 0.5, 0.95])
    spread = {"mean": draws.mean(), "sd": draws.std(ddof=min(draws.size - 1, 1)), "5%": low, "50%": middle, "95%": high}
    if effective is not None or draws.shape[1] < FEWEST_DRAWS:
        return spread | {"ess": effective or np.nan}
    return spread | {"ess": effective_size(draws), "r_hat": mixing(draws)}
