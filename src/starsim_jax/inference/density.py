"""The log posterior of a sim that is not random, as a pure function of an unconstrained vector."""

import dataclasses
import math
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.arrays import Value, is_traced
from ..backend.compiling import is_tracing
from ..backend.loops import with_gradient_kernel
from ..backend.waits import waiting
from ..io.display import listed
from ..model.parameters import Innovations
from ..program.outcome_timing import read_over
from ..results.results import Results
from ..solvers.model import run_up_to
from .comparison import DataComparison
from .horizon import Horizon
from .known_kernels import with_known_kernels
from .posterior import Observations, Posterior
from .recentring import Spreads

# That of a walk's step, which is a standard normal.
_LOG_PRIOR_AT_ZERO = -math.log(2 * math.pi) / 2


class LogDensity(Posterior):
    """`density(x)` is the log posterior, with the Jacobian that sampling needs; minus infinity where the run fails.

    `initial` is the vector of the declared values, and `constrain(x)` gives the parameters by name.
    """

    verbose = False
    # For a fit, what gives the same density to a later stop, or None if there is none.
    longer: "Callable[[], LogDensity | None] | None" = None
    # Some observations, and their copy on the device, which saves moving them at each call.
    _placed: tuple[Observations, Observations] | None = None

    @property
    def horizon(self) -> Horizon:
        """What a fit compiles in place of this."""

        def make() -> Horizon:
            if (longer := self.longer and self.longer()) is None:
                return Horizon(self)
            return Horizon(self, longer.with_latent_priors() if self.space.flat else longer.on(self.devices))

        return self.once("horizon", make)

    @property
    def spreads(self) -> Spreads:
        return self.once("spreads", lambda: Spreads(self.space))

    def transformed(self, x: Value) -> tuple[dict[str, Value], Value, Value]:
        has_walk = any(isinstance(each.par, Innovations) for each in self.space.unknowns)
        if not (self.longer and has_walk and isinstance(x, np.ndarray) and x.shape[-1:] == (self.space.size,)):
            return super().transformed(x)
        horizon = self.horizon
        values, log_prior, log_jacobian = Posterior.transformed(horizon.density, horizon.widened(x))
        log_prior = log_prior - _LOG_PRIOR_AT_ZERO * int((~horizon.is_own).sum())
        return horizon.narrowed_values(values, x.ndim - 1), log_prior, log_jacobian

    def __repr__(self) -> str:
        return f"LogDensity({listed(self.names)})"

    def __call__(self, x: Value) -> Value:
        return self.at(x, self.observations)

    def at(self, x: Value, observations: Observations) -> Value:
        return self.jit(self._total, "total")(x, observations)

    def _total(self, x: Value, observations: Observations) -> Value:
        return -loss_of(self, priors=True, jacobian=True)(x, observations)

    def value_and_grad(self, x: Value) -> tuple[Value, Value]:
        """The log posterior and its gradient, by a program that is kept on disk, as one from `jax.jit` is not.

        Args:
            x: An unconstrained vector, shaped as `initial` is.

        Returns:
            The value and the gradient.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> density = ss.Sim(ss.SIR(), data=data).log_density(ss.poisson(), pars=dict(beta=[0, 2]))
            >>> density.value_and_grad(density.initial)[1].shape
            (1,)
        """
        x = x if isinstance(x, jax.Array) else np.asarray(x, self.initial.dtype)
        if is_tracing() or x.shape != self.initial.shape or x.dtype != self.initial.dtype:
            return jax.value_and_grad(self)(x)
        if self._placed is None or self._placed[0] is not self.observations:
            self._placed = self.observations, jax.device_put(self.observations)
        return self.once("gradient", self._compiled_gradient)(x, self._placed[1])

    def _compiled_gradient(self) -> Callable[[Value, Observations], tuple[Value, Value]]:
        with waiting(None, self.verbose):
            both = self.jit(jax.value_and_grad(self._total))
            return both.compiler(self.initial, self.observations, is_brief=True)()

    def run(self, values: Mapping[str, Value]) -> Results:
        return self.model.at_same_R0(self.of_model(values))()

    def expected(
        self,
        values: Mapping[str, Value],
        comparisons: list[DataComparison] | None = None,
        passed: Observations | None = None,
    ) -> list[Value]:
        """The model's value for each observation, by a run that works out no more than the data read.

        The run takes any last step and dates that are `passed`.
        """
        edges: dict[str, np.ndarray] = {}
        for each in (comparisons := comparisons or self.comparisons):
            name, own = each.readout.full_name, each.aligned.observed.sampler.edges()
            edges[name] = np.union1d(edges.get(name, own), own)
        fitted = frozenset(values)
        program = self.once(("kernels", fitted), lambda: with_known_kernels(self.model, fitted, self.jit))
        model = dataclasses.replace(self.model, program=read_over(program, edges))
        model = model.at_same_R0(self.of_model(values))
        # For a gradient, `model()` would be traced once more, without it.
        if passed and (is_tracing() or passed.last_step is not None):
            results = run_up_to(model, passed.last_step, passed.dates)
        else:
            results = model()
        return [each.aligned.observed.expected(results) for each in comparisons]

    def likelihood_of_run(self, values: Mapping[str, Value], observations: Observations) -> Value:
        expected = self.expected(values, [each.comparison for each in self.padding], observations)
        every = self.space.declared | dict(values)
        total = sum(
            observations.weights[i]
            * each.log_likelihood(
                observations.cells[i], expected[i], every, observations.reports[i], observations.log_factorials[i]
            )
            for i, each in enumerate(self.padding)
        )
        return jnp.where(jnp.isnan(total), -jnp.inf, total)

    def terms(self, x: Value, observations: Observations | None = None) -> tuple[Value, Value, Value]:
        """The log-likelihood, the log prior and the log Jacobian."""
        if x.shape != (self.space.size,):
            raise ValueError(f"The vector must have the shape of .initial, ({self.space.size},), not {x.shape}.")
        (values, log_prior, log_jacobian), observations = self.space.transform(x), observations or self.observations
        log_prior = jnp.where(jnp.isnan(log_prior), -jnp.inf, log_prior)
        if observations.is_own is not None:
            log_prior -= _LOG_PRIOR_AT_ZERO * jnp.sum(~observations.is_own)
        return self.likelihood_of_run(values, observations), log_prior, log_jacobian

    def why_impossible(self) -> str:
        """What makes the density zero, or its gradient infinite, at the declared values."""
        values = self.space.transform(self.initial)[0]
        results = self.run(values)
        if not results.ok:
            return self.model.problem(int(results.status))
        parts = self.pointwise(values, self.observations, self.expected_in(results))
        for each, part in zip(self.comparisons, parts, strict=True):
            observed = each.aligned.observed
            if part.shape == observed.values.shape and not np.isfinite(part).all():
                first = int(np.isfinite(part).argmin())
                return (
                    f"{each.cell(first)}, which is impossible where the model gives "
                    f"{observed.expected(results)[first]:g}. Check that the model has anyone infected by then, "
                    "and the likelihood's other arguments."
                )
        return "A prior, a likelihood or its gradient is not finite there."


Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


def loss_of(density: LogDensity, priors: bool, jacobian: bool = False) -> Callable[[Value, Observations], Value]:
    """Minus the log posterior. Without the Jacobian, the best point does not depend on the bounds."""

    def loss(x: Value, observations: Observations) -> Value:
        fit, log_prior, log_jacobian = density.terms(x, observations)
        return -(fit + (log_prior if priors and density.has_likelihood else 0) + (log_jacobian if jacobian else 0))

    if any(map(is_traced, jax.tree.leaves((density.model, density.space.declared)))):
        return loss
    return density.once(("gradient kernel", priors, jacobian), lambda: with_gradient_kernel(loss))


def numpy_loss(density: LogDensity, priors: bool, jacobian: bool = False) -> Loss:
    """The loss and its gradient, compiled once. Where either is not finite, the loss is infinite."""
    horizon = density.horizon
    observations, density = jax.device_put(horizon.observations(density.observations)), horizon.density
    example = density.initial
    both = density.jit(jax.value_and_grad(loss_of(density, priors, jacobian)))
    compiled = density.once(("loss", priors, jacobian), lambda: both.compiler(example, observations, is_brief=True)())

    def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = compiled(horizon.widened(np.asarray(x, example.dtype)), observations)
        value, gradient = np.asarray(value, float), horizon.narrowed(gradient).astype(float)
        return (float(value), gradient) if np.isfinite(value) and np.isfinite(gradient).all() else (np.inf, 0 * x)

    return evaluate
