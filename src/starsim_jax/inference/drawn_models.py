"""`fit.models()`: the model at each of a posterior's draws, as one pytree."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from ..backend.arrays import Value
from ..backend.random_keys import derived_key, key_words
from ..errors import CapabilityError
from ..program.nodes import Environment
from ..results.results import Results
from ..solvers.model import Model
from .findings import Findings
from .projection import with_longer_walks, with_own_futures
from .scenario_priors import SCENARIOS, ScenarioPriors
from .scenario_runs import changed_sim, changes_for


class DrawnModels(Model):
    """A model whose arrays have a leading axis of draws. Under `vmap`, it is the model of one.

    Attributes:
        draw: The number of each draw, by which a stochastic model's runs get keys of their own.
    """

    draw: Int[Array, "*draws"] = None  # type: ignore[assignment]

    __hash__ = object.__hash__

    def __call__(self, pars: Mapping[str, Any] | None = None, key: Value = None) -> Results:
        """Run every draw, with any `pars` in place of its own values."""
        if self.draw.ndim:
            return jax.vmap(lambda model: model(pars, key))(self)
        if self.solver.is_random:
            key = derived_key(key_words(self.seed if key is None else key), self.draw)
        return Model.__call__(self, pars, key)

    def env(self, overrides: Mapping[str, Value] | None = None) -> Environment:
        if self.draw.ndim:
            raise ValueError("These models have an axis of draws. Map over it: jax.vmap(lambda m: m.R0())(models).")
        return super().env(overrides)


def models_of(found: Findings, count: int, stop: Any, interventions: Any) -> Model:
    """The draws are those that a projection of as many would run."""
    method = found.method
    if found.outcome.particles:
        raise CapabilityError(
            "This fit is by the particle filter, whose runs agree with the data only as it steers them. Models would "
            "run freely from the start. Compare scenarios with fit.project(interventions=, pars=), or fit the ODE."
        )
    if isinstance(interventions, Mapping):
        raise TypeError("fit.models() takes the interventions of one scenario. Call it once for each.")
    sim = changed_sim(method.sim, changes_for(method.sim, stop, interventions))
    model, priors = sim.model, ScenarioPriors(found.posterior.space, [sim], method.rng(SCENARIOS))
    values, rng = found.draws(count)[0], np.random.default_rng(method.seed)
    values = values if found.samples else with_own_futures(found.posterior, values, rng)
    values = with_longer_walks(sim, priors.renamed(sim, values), rng)
    values |= priors.draw(sim, values)
    count = len(next(iter(values.values())))
    every = jax.tree.map(lambda each: jnp.broadcast_to(each, (count, *np.shape(each))), model)
    fields = {field.name: getattr(every, field.name) for field in dataclasses.fields(Model)}
    fields["pars"] = {name: jnp.asarray(values.get(name, each), each.dtype) for name, each in every.pars.items()}
    return DrawnModels(**fields, draw=jnp.arange(count))
