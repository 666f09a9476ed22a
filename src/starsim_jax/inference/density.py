"""The log posterior of a sim that is not random, as a pure function of an unconstrained vector."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from ..arrays import Value
from ..results.results import Results
from .posterior import Evidence, Posterior


class LogDensity(Posterior):
    """`density(x)` is the log posterior, with the Jacobian that sampling needs; minus infinity where the run fails.

    `initial` is the vector of the declared values, and `constrain(x)` gives the parameters by name.
    """

    def __call__(self, x: Value) -> Value:
        return self.at(x, self.evidence)

    def at(self, x: Value, evidence: Evidence) -> Value:
        return sum(self.once("terms", lambda: jax.jit(self.terms))(x, evidence), jnp.zeros(()))

    def run(self, values: Mapping[str, Value]) -> Results:
        return self.model(self.of_model(values))

    def expected(self, values: Mapping[str, Value]) -> list[Value]:
        results = self.run(values)
        return [each.aligned.observed.expected(results) for each in self.comparisons]

    def pointwise(self, values: Mapping[str, Value], evidence: Evidence, expected: Value = None) -> list[Value]:
        every = self.space.declared | dict(values)
        columns = zip(self.comparisons, evidence.observed, expected or self.expected(values), strict=True)
        return [each.pointwise(observed, means, each.arguments(every)) for each, observed, means in columns]

    def terms(self, x: Value, evidence: Evidence | None = None) -> tuple[Value, Value, Value]:
        """The log-likelihood, the log prior and the log Jacobian."""
        if x.shape != (self.space.size,):
            raise ValueError(f"The vector must have the shape of .initial, ({self.space.size},), not {x.shape}.")
        (values, log_prior, log_jacobian), evidence = self.space.transform(x), evidence or self.evidence
        fit = sum(evidence.weights[i] * part.sum() for i, part in enumerate(self.pointwise(values, evidence)))
        fit, log_prior = (jnp.where(jnp.isnan(term), -jnp.inf, term) for term in (fit, log_prior))
        return fit, log_prior, log_jacobian

    def why_impossible(self) -> str:
        """What makes the density zero, or its gradient infinite, at the declared values."""
        values = self.space.transform(self.initial)[0]
        results = self.run(values)
        if not results.ok:
            return self.model.problem(int(results.status))
        for each, part in zip(self.comparisons, self.pointwise(values, self.evidence), strict=True):
            observed = each.aligned.observed
            if part.shape == observed.values.shape and not np.isfinite(part).all():
                first = int(np.isfinite(part).argmin())
                return (
                    f"{each.cell(first)}, which is impossible where the model gives "
                    f"{observed.expected(results)[first]:g}. Check that the model has anyone infected by then, "
                    "and the likelihood's other arguments."
                )
        return "A prior, a likelihood or its gradient is not finite there."
