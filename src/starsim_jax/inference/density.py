"""The log posterior of a sim, as a pure function of an unconstrained vector."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..arrays import Value
from ..program.program import resolve, short_names
from ..results.results import Results
from ..simulator import Model
from .comparison import Comparison
from .space import Space


class LogDensity:
    """`density(x)` is the log posterior, with the Jacobian that sampling needs; minus infinity where the run fails.

    `initial` is the vector of the declared values, and `constrain(x)` gives the parameters by name.
    """

    def __init__(self, model: Model, space: Space, comparisons: list[Comparison]) -> None:
        self.model, self.space, self.comparisons = model, space, comparisons
        self.short = short_names(space.pars)
        self.initial = jnp.asarray(space.unconstrain({}))
        self._terms = jax.jit(self.terms)
        self._values = jax.jit(jax.vmap(lambda x: space.transform(x)[0]))

    def __call__(self, x: Value) -> Value:
        return sum(self._terms(x), jnp.zeros(()))

    @property
    def has_likelihood(self) -> bool:
        return self.comparisons[0].likelihood is not None

    @property
    def names(self) -> list[str]:
        """What each element of the vector is."""
        return [label for each in self.space.unknowns for label in self.labels(each.name)]

    def labels(self, name: str) -> list[str]:
        par = self.space.pars[name]
        levels = [self.space.dimension(each).levels for each in par.by] or [
            tuple(range(n)) for n in np.shape(par.value)
        ]
        indices = [
            ", ".join(str(each[i]) for each, i in zip(levels, at, strict=True))
            for at in np.ndindex(np.shape(par.value))
        ]
        return [f"{self.short[name]}[{index}]" if index else self.short[name] for index in indices]

    def constrain(self, x: Value) -> dict[str, Value]:
        """The fitted parameters, by their shortest names. Leading axes of `x`, such as chains and draws, are kept."""
        x = jnp.asarray(x)
        if x.shape[-1:] != (self.space.size,):
            raise ValueError(f"The vector must have {self.space.size} elements, as .initial does, not shape {x.shape}.")
        values = self._values(x.reshape(-1, self.space.size))
        return {
            self.short[name]: values[name].reshape(x.shape[:-1] + values[name].shape[1:]) for name in self.space.fitted
        }

    def unconstrain(self, pars: Mapping[str, Any]) -> Value:
        """The vector for these values of fitted parameters, with the declared ones for the rest."""
        values = {resolve(name, self.space.fitted, "fitted parameter"): value for name, value in pars.items()}
        return jnp.asarray(self.space.unconstrain(values))

    def run(self, values: Mapping[str, Value]) -> Results:
        return self.model({name: value for name, value in values.items() if name in self.model.pars})

    def pointwise(self, values: Mapping[str, Value]) -> list[Value]:
        results, every = self.run(values), self.space.declared | dict(values)
        return [each.pointwise(each.aligned.observed.expected(results), every) for each in self.comparisons]

    def terms(self, x: Value) -> tuple[Value, Value, Value]:
        """The log-likelihood, the log prior and the log Jacobian."""
        if x.shape != (self.space.size,):
            raise ValueError(f"The vector must have the shape of .initial, ({self.space.size},), not {x.shape}.")
        values, log_prior, log_jacobian = self.space.transform(x)
        fit = sum(each.weight * part.sum() for each, part in zip(self.comparisons, self.pointwise(values), strict=True))
        fit, log_prior = (jnp.where(jnp.isnan(term), -jnp.inf, term) for term in (fit, log_prior))
        return fit, log_prior, log_jacobian

    def why_impossible(self) -> str:
        """What makes the density zero, or its gradient infinite, at the declared values."""
        values = self.space.transform(self.initial)[0]
        results = self.run(values)
        if not results.ok:
            return self.model.problem(int(results.status))
        for each, part in zip(self.comparisons, self.pointwise(values), strict=True):
            observed = each.aligned.observed
            if part.shape == observed.values.shape and not np.isfinite(part).all():
                first = int(np.isfinite(part).argmin())
                return (
                    f"{each.data.table.where(each.aligned.rows[first], each.aligned.column)} holds "
                    f"{observed.values[first]:g}, which is impossible where the model gives "
                    f"{observed.expected(results)[first]:g}. Check that the model has anyone infected by then, "
                    "and the likelihood's other arguments."
                )
        return "A prior, a likelihood or its gradient is not finite there."
