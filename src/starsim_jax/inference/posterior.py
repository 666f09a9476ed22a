"""What a fit is of: a model, the parameters that move, and how its results are compared with the data."""

import copy
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.arrays import Value
from ..backend.devices import default_device
from ..ensembles.executables import SharedJit
from ..errors import CapabilityError
from ..program.date_tables import date_tables
from ..program.names import FitOnlyName, resolve, short_names
from ..program.nodes import evaluate
from ..results.results import Results
from ..solvers.model import Model
from .comparison import DataComparison
from .padding import Observations as Observations
from .padding import Padded
from .parameter_space import Space


class Posterior:
    """A model, its unknown parameters and its data: what every method fits.

    `initial` is the unconstrained vector of the declared values, and `constrain(x)` gives the parameters by name.

    `asked` is the `likelihood=` and the `weights=` that it was made from, and `devices` are where its runs are made.
    """

    def __init__(
        self, model: Model, space: Space, comparisons: list[DataComparison], asked: tuple[Any, Any] = (None, None)
    ) -> None:
        self.model, self.space, self.comparisons, self.asked = model, space, comparisons, asked
        self.short = {x: FitOnlyName(y) if x in space.fit_only else y for x, y in short_names(space.pars).items()}
        with jax.ensure_compile_time_eval():
            self.initial = jax.device_put(space.unconstrain({}))
        timeline = model.program.timeline
        self.padding = [Padded(each) if model.solver.is_random else Padded.of(each, timeline) for each in comparisons]
        weights = np.array([each.weight for each in comparisons], float)
        observed = [each.aligned.observed.values for each in comparisons]
        dates = () if model.solver.is_random else tuple(evaluate(each, {}) for each in date_tables(model.program))
        self.observations = Observations.of(observed, weights, self.padding, dates)
        self.devices = (default_device(),)
        self._made: dict[Hashable, Any] = {}

    def once(self, name: Hashable, make: Callable[[], Any]) -> Any:
        """Something costly, such as compiled code, that this and its copies for other observations share."""
        if name not in self._made:
            self._made[name] = make()
        return self._made[name]

    def jit(self, function: Callable[..., Any], name: Hashable = None) -> SharedJit:
        """Compiled once for all posteriors that make the same program of it. With a `name`, it is traced only once."""
        make = functools.partial(SharedJit, function, self.devices)
        return make() if name is None else self.once(name, make)

    def on(self, devices: tuple[jax.Device, ...]) -> Self:
        """The posterior whose runs are made on these devices."""
        other = copy.copy(self)
        other.devices, other._made = devices, {}
        return other

    def with_latent_priors(self) -> Self:
        """The posterior whose only priors are those that are part of the model: of random walks and hierarchies."""
        other = self.on(self.devices)
        other.space = copy.copy(self.space)
        other.space.flat = frozenset(each.name for each in self.space.unknowns if not each.is_latent)
        return other

    def given(self, observed: Sequence[np.ndarray]) -> Self:
        """The posterior for other values in the same cells of the data."""
        other = copy.copy(self)
        values = [np.asarray(each, float) for each in observed]
        other.observations = Observations.of(values, self.observations.weights, self.padding, self.observations.dates)
        return other

    @property
    def has_likelihood(self) -> bool:
        return self.comparisons[0].likelihood is not None

    def require_likelihood(self, what: str) -> None:
        if not self.has_likelihood:
            name = self.comparisons[0].readout.name
            raise ValueError(f"{what} needs a likelihood, such as likelihood=dict({name}=ss.poisson()).")

    @property
    def names(self) -> list[str]:
        """What each element of the vector is."""
        return [label for each in self.space.unknowns for label in self.labels(each.name)]

    def labels(self, name: str) -> list[str]:
        par = self.space.pars[name]
        levels = [x.levels if x else range(n) for x, n in zip(self.space.axes(name), np.shape(par.value), strict=True)]
        indices = [
            ", ".join(str(each[i]) for each, i in zip(levels, at, strict=True))
            for at in np.ndindex(np.shape(par.value))
        ]
        return [f"{self.short[name]}[{index}]" if index else str(self.short[name]) for index in indices]

    def transformed(self, x: Value) -> tuple[dict[str, Value], Value, Value]:
        """`Space.transform`, for vectors with any leading axes."""
        x = jnp.asarray(x, self.initial.dtype) if isinstance(x, jax.Array | list) else np.asarray(x, self.initial.dtype)
        if x.shape[-1:] != (self.space.size,):
            raise ValueError(f"The vector must have {self.space.size} elements, as .initial does, not shape {x.shape}.")
        flat = self.jit(jax.vmap(self.space.transform), "transform")(x.reshape(-1, self.space.size))
        flat = flat if isinstance(x, jax.Array) else jax.device_get(flat)
        return jax.tree.map(lambda each: each.reshape(x.shape[:-1] + each.shape[1:]), flat)

    def constrain(self, x: Value) -> dict[str, Value]:
        """The fitted parameters, by their shortest names. Leading axes of `x`, such as chains and draws, are kept."""
        values = self.transformed(x)[0]
        return {self.short[name]: values[name] for name in self.space.fitted}

    def columns(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """Each fitted number by its label, with the leading axes of `x`."""
        values, columns = self.transformed(x)[0], dict[str, np.ndarray]()
        for name in self.space.fitted:
            flat = np.moveaxis(values[name].reshape((*x.shape[:-1], -1)), -1, 0)
            columns |= dict(zip(self.labels(name), flat, strict=True))
        return columns

    def unconstrain(self, pars: Mapping[str, Any]) -> Value:
        """The vector for these values of fitted parameters, with the declared ones for the rest."""
        values = {resolve(name, self.space.fitted, "fitted parameter"): value for name, value in pars.items()}
        return jnp.asarray(self.space.unconstrain(values))

    def pointwise(
        self, values: Mapping[str, Value], observations: Observations, expected: Sequence[Value]
    ) -> list[Value]:
        """Each observation's log-likelihood, given the model's `expected` value for it."""
        every = self.space.declared | dict(values)
        known = (
            x if each.incomplete is None else x * each.incomplete.shares(each.incomplete.delay.curve(every), x)
            for each, x in zip(self.comparisons, expected, strict=True)
        )
        columns = zip(self.comparisons, observations.observed, known, strict=True)
        return [each.pointwise(observed, means, each.arguments(every)) for each, observed, means in columns]

    def log_likelihood(
        self, values: Mapping[str, Value], observations: Observations, expected: Sequence[Value]
    ) -> Value:
        """Their weighted sum, with that of any delays in reporting; or minus infinity if that is NaN."""
        total = self.log_likelihood_of_delays(values, observations) + sum(
            observations.weights[i] * part.sum()
            for i, part in enumerate(self.pointwise(values, observations, expected))
        )
        return jnp.where(jnp.isnan(total), -jnp.inf, total)

    @property
    def fitted_delays(self) -> list[str]:
        """The series whose delays in reporting are part of the likelihood."""
        return [x.readout.name for x in self.comparisons if x.reported_after and x.reported_after.has_evidence]

    def refuse_fitted_delays(self, what: str) -> None:
        for name in self.fitted_delays:
            raise CapabilityError(
                f"{what} simulates counts, and not their delays, so it cannot fit reported_after= of {name}. Give that "
                "delay's parameters values, without priors or bounds."
            )

    def log_likelihood_of_delays(self, values: Mapping[str, Value], observations: Observations) -> Value:
        return sum(
            observations.weights[i] * each.incomplete.log_likelihood(each.incomplete.delay.curve(values))
            for i, each in enumerate(self.comparisons)
            if each.incomplete and each.incomplete.delay.has_evidence
        )

    def expected_in(self, results: Results) -> list[Value]:
        """The model's value for each observation."""
        return [each.aligned.observed.expected(results) for each in self.comparisons]

    def of_model(self, values: Mapping[str, Value]) -> dict[str, Value]:
        """Those of these values, by full name, that are the model's own."""
        return {name: value for name, value in values.items() if name in self.model.pars}
