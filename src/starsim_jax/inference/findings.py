"""A method's outcome in the model's terms, for a fit, its projections and its checks."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ..backend.devices import on_first
from ..backend.random_keys import random_keys
from ..program.reproduction.rescaling import restated_R0
from ..program.value_checks import problems_at
from .density import LogDensity
from .filtering.posterior_filter import Filter
from .fit_target import parameters_in_code
from .longer_runs import longer_run
from .methods.choice import has_filter, refusal
from .methods.estimates import estimate, usual_particles
from .methods.iterated_filtering import PASSES
from .methods.method_base import Method, MethodResult, workers_for
from .projection import Values

_AT_THE_MEAN = "this is one run, at the posterior mean of each value; for the mean of the runs, use fit.project()"


class Findings:
    """A method's result as named parameters.

    By full name, `samples` are the draws, or None; and `values` are their means, or the best point.
    """

    def __init__(self, method: Method, outcome: MethodResult) -> None:
        self.method, self.outcome, self.posterior = method, outcome, method.posterior
        found = self.posterior.transformed(outcome.x)[0]
        found = {name: found[name] for name in self.posterior.space.fitted}
        self.samples: Values | None = found if method.gives_draws else None
        means = {name: each.mean((0, 1)) if method.gives_draws else each for name, each in found.items()}
        self.values: dict[str, Any] = {name: each if each.ndim else float(each) for name, each in means.items()}

    @property
    def x(self) -> np.ndarray:
        """`values`, as an unconstrained vector."""
        return self.posterior.space.unconstrain(self.values) if self.samples else self.outcome.x

    @property
    def model_values(self) -> dict[str, Any]:
        """Those of `values` that the sim reads, and not a prior or a likelihood; and any R0 that held at them."""
        own = {*self.posterior.model.pars, *parameters_in_code(self.method.sim)}
        held = {x: self.posterior.space.declared[x] for x in restated_R0(self.posterior.model.program, self.values)}
        return {name: value for name, value in self.values.items() if name in own} | held

    @functools.cached_property
    def unmet_checks(self) -> list[str]:
        """The messages of the checks that no run makes, where `values` fail them."""
        model = self.posterior.model
        program, pars = model.program.stepped, model.pars | self.posterior.of_model(self.values)
        if not (checks := [check for check in program.checks if not check.in_runs]):
            return []
        env = program.bind(*jax.device_get((pars, model.constants)))
        return [f"At the fitted values: {problem}" for problem in problems_at(program, env, checks)]

    def at_values(self, names: Mapping[str, str] | None = None, **changes: Any) -> Any:
        """The sim at `values`, with any `changes`. `names` has what the changed sim calls any of them."""
        declared, own = self.posterior.space.pars, self.posterior.model.pars
        values = {name: declared[name].replace(value=x) if name in own else x for name, x in self.model_values.items()}
        for old, new in ((old, new) for old, new in (names or {}).items() if old in self.values):
            values.pop(old, None)
            values[new] = declared[old].replace(value=self.values[old])
        return self.method.sim.new(pars=values, **changes)

    @functools.cached_property
    def sim(self) -> Any:
        sim = self.at_values()
        sim.run_quietly(results=longer_run(sim))
        if self.samples:
            sim.notes.append(_AT_THE_MEAN)
        return sim

    def draws(self, count: int) -> tuple[Values, np.ndarray | None]:
        """Up to `count` draws, evenly spaced through the chains; and the keys that they had, if any."""
        if self.samples is None:
            return {name: np.broadcast_to(x, (count, *np.shape(x))) for name, x in self.values.items()}, None
        total, keys = math.prod(self.outcome.x.shape[:2]), self.outcome.stats.get("key")
        chosen = np.linspace(0, total - 1, min(count, total)).round().astype(int)
        values = {name: x.reshape(total, *x.shape[2:])[chosen] for name, x in self.samples.items()}
        return values, None if keys is None else keys.reshape(total, 2)[chosen]

    def filter(self, what: str) -> Filter | None:
        """The filter that gives the likelihood, which `what` needs; or None for an ODE."""
        self.posterior.require_likelihood(what)
        if isinstance(self.posterior, LogDensity):
            return None
        if not has_filter(self.method.sim):
            raise refusal(self.method.sim, what)
        return Filter.of(self.posterior, self.outcome.particles or usual_particles(self.posterior, 2000))

    @functools.cached_property
    def log_likelihood(self) -> tuple[float, float]:
        """At `values`, without weights; and its Monte Carlo standard error."""
        posterior, observations = self.posterior, self.posterior.observations.unweighted()
        with on_first(posterior.devices):
            if (particle_filter := self.filter("A log-likelihood")) is None:
                assert isinstance(posterior, LogDensity)
                horizon = posterior.horizon
                run = horizon.density.jit(horizon.density.likelihood_of_run)
                return float(run(horizon.widened_values(self.values), horizon.observations(observations))), 0.0
            if self.outcome.log_likelihood and (posterior.observations.weights == 1).all():
                return self.outcome.log_likelihood
            with workers_for(posterior) as workers:
                found = estimate(particle_filter, self.x, observations, random_keys(self.method.rng(), PASSES), workers)
        return found.value, found.error
