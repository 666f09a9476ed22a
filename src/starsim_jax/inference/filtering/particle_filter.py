"""`ss.fit.ParticleFilter`."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from ...backend.arrays import Value, is_traced, known_value
from ...backend.devices import on_first
from ...backend.native.shared import interruptibly
from ...backend.random_keys import key_words
from ...ensembles.placement import placed
from ...errors import SolverError, checked_options, whole_number
from ...program.names import resolve
from ...program.program import Parameter
from ...results.results import Results
from ...solvers.gradient_guards import guarded
from ...solvers.model import Model, by_full_name
from ..fit_target import Fittable, posterior_of
from ..projection import with_longer_walks
from .posterior_filter import Filter, Filtered, scoring


def checked_discount(discount: float) -> float:
    if not 0 <= discount <= 1:
        raise ValueError(f"discount= must be between 0 and 1, not {discount}.")
    return float(discount)


class ParticleFilter:
    """The log-likelihood of a stochastic sim's data, as a pure function: `jit`, `vmap` and `grad` apply.

    Args:
        sim: A sim with data, whose solver is 'binomial', 'tau' or 'gillespie'.
        likelihood: As in `sim.fit`.
        particles: The number of runs that are carried through the data together.
        discount: With 1, the gradient tends to the true one as the particles grow. A smaller one forgets a path's past
            at that rate for each observed time, which trades bias for variance in a long series.
        weights: As in `sim.fit`.
        devices: The devices that share the particles, as in `ss.MultiSim`.

    Examples:
        >>> data = dict(day=[7, 14, 21], infection=[17, 55, 20])
        >>> sim = ss.Sim(ss.SIR(init_n=2), total_pop=100, solver="gillespie", data=data)
        >>> particle_filter = ss.fit.ParticleFilter(sim, ss.poisson(), particles=200)
        >>> bool(particle_filter({"beta": 0.5}) > particle_filter({"beta": 0.2}))
        True
    """

    @checked_options("ss.fit.ParticleFilter")
    def __init__(
        self,
        sim: Fittable,
        likelihood: Any = None,
        particles: int = 1000,
        discount: float = 1.0,
        weights: Any = None,
        devices: Any = None,
    ) -> None:
        if not hasattr(sim, "lowered"):
            raise TypeError(f"ss.fit.ParticleFilter takes a sim that has data, not {type(sim).__name__}.")
        self.sim, self.model, self.discount = sim, sim.model, checked_discount(discount)
        self._settings = dict(
            likelihood=likelihood, particles=particles, discount=discount, weights=weights, devices=devices
        )
        posterior = posterior_of(sim, (), likelihood, weights)[1]
        self._filter = Filter.of(posterior.on(placed(self.model.solver, False, devices).devices), particles)
        self._passes: dict[int, Any] = {}
        self.particles = self._filter.count

    def __repr__(self) -> str:
        return f"ParticleFilter({self.particles:,} particles, {self._filter.timetable.is_observed.sum()} times)"

    def __call__(self, pars: Mapping[str, Any] | None = None, key: Value = None, model: Model | None = None) -> Array:
        """Estimate the log-likelihood by one pass of the filter.

        Args:
            pars: Values by name, which may be the model's or the likelihood's.
            key: A JAX key or a whole number. By default, the sim's `rand_seed`.
            model: `sim.model` with other values, such as a network's weights.

        Returns:
            The estimate, whose exponential is unbiased. It is minus infinity if no particle explains an observation.

        Examples:
            >>> data = dict(day=[7, 14, 21], infection=[17, 55, 20])
            >>> sim = ss.Sim(ss.SIR(init_n=2), total_pop=100, solver="gillespie", data=data)
            >>> particle_filter = ss.fit.ParticleFilter(sim, ss.poisson(), particles=200)
            >>> bool(-20 < particle_filter({"beta": 0.5}, key=0) < 0)
            True
        """
        if not any(map(is_traced, jax.tree.leaves((pars, key, model, self.model)))):
            return self.run(pars, key, model=model).log_likelihood
        return self._traced(pars, key, model, 0).log_likelihood

    def run(
        self, pars: Mapping[str, Any] | None = None, key: Value = None, paths: int = 0, model: Model | None = None
    ) -> Filtered:
        """Make one pass of the filter, and return all that it finds.

        Args:
            pars: Values by name, which may be the model's or the likelihood's.
            key: A JAX key or a whole number. By default, the sim's `rand_seed`.
            paths: The number of whole runs to draw, given all the data.
            model: `sim.model` with other values, such as a network's weights.

        Returns:
            The log-likelihood and its parts, the states' means, and any paths.

        Raises:
            SolverError: Outside `jit`, if a run fails or the paths do not exist.

        Examples:
            >>> data = dict(day=[7, 14, 21], infection=[17, 55, 20])
            >>> sim = ss.Sim(ss.SIR(init_n=2), total_pop=100, solver="gillespie", data=data)
            >>> particle_filter = ss.fit.ParticleFilter(sim, ss.poisson(), particles=200)
            >>> particle_filter.run({"beta": 0.5}).times.tolist()
            [7.0, 14.0, 21.0]
        """
        filtered = self._traced(pars, key, model, whole_number(paths, "paths=", least=0))
        if known_value(filtered.log_likelihood) is not None and (paths or not filtered.ok):
            if problem := self.problem(filtered):
                raise SolverError(problem)
            self.model.raise_unless_ok(filtered.status if filtered.paths is None else filtered.paths.status)
        return filtered

    def problem(self, filtered: Filtered) -> str | None:
        """Why a pass's log-likelihood is minus infinity.

        Args:
            filtered: What `run()` returned.

        Returns:
            The reason, with the date and the series; or None if there is no problem.

        Examples:
            >>> data = dict(day=[7, 14, 21], infection=[17, 55, 20])
            >>> sim = ss.Sim(ss.SIR(init_n=2), total_pop=100, solver="gillespie", data=data)
            >>> particle_filter = ss.fit.ParticleFilter(sim, ss.poisson(), particles=200)
            >>> particle_filter.problem(particle_filter.run({"beta": 0.5})) is None
            True
        """
        return self._filter.problem(jax.lax.stop_gradient(filtered))

    def forecast(
        self, stop: Any, pars: Mapping[str, Any] | None = None, key: Value = None, paths: int = 400
    ) -> Results:
        """Runs that agree with the data, and then go on freely. A random walk stays where it ended.

        Args:
            stop: The time to run to.
            pars: Values by name, which may be the model's or the likelihood's.
            key: A JAX key or a whole number. By default, the sim's `rand_seed`.
            paths: The number of runs.

        Returns:
            Results with a leading axis of runs.

        Examples:
            >>> data = dict(day=[7, 14, 21], infection=[17, 55, 20])
            >>> sim = ss.Sim(ss.SIR(init_n=2), total_pop=100, solver="gillespie", data=data)
            >>> particle_filter = ss.fit.ParticleFilter(sim, ss.poisson(), particles=200)
            >>> particle_filter.forecast(42, {"beta": 0.5}, paths=10)["I"].values.shape
            (10, 43)
        """
        longer = ParticleFilter(self.sim.new(stop=stop), **self._settings)
        values = {name: np.asarray(value)[None] for name, value in self._by_full_name(pars).items()}
        values = {name: each[0] for name, each in with_longer_walks(longer.sim, values, None).items()}
        results = longer.run(values, key, whole_number(paths, "paths=")).paths
        assert results is not None
        return results

    def _traced(self, pars: Mapping[str, Any] | None, key: Value, model: Model | None, paths: int) -> Filtered:
        posterior, model = self._filter.posterior, self.model if model is None else model
        if not isinstance(model, Model) or (model.program, type(model.solver)) != (
            self.model.program,
            type(self.model.solver),
        ):
            raise ValueError("model= must be the filter's own sim.model. Only the values of the two may differ.")
        values, key = self._by_full_name(pars), key_words(model.seed if key is None else key)
        # The filter's program leaves undrawn the outcomes whose noise is in a likelihood.
        model, others = self._filter.split(dataclasses.replace(model, program=posterior.model.program), values)
        if paths not in self._passes:
            # Not held by the filter, which its traces lead back to: see `fresh_jit`.
            self._passes[paths] = posterior.jit(functools.partial(self._filter.run, paths=paths))
        arguments = guarded(scoring(model), key), others, posterior.observations, key, self.discount
        with on_first(posterior.devices):
            return interruptibly(self._passes[paths], *arguments)

    def _by_full_name(self, pars: Mapping[str, Any] | None) -> dict[str, Value]:
        known = self._filter.posterior.space.pars.items()
        parameters = (Parameter(name, np.shape(par.value), par.unit) for name, par in known)
        return by_full_name(pars, parameters, functools.partial(resolve, kind="parameter"))
