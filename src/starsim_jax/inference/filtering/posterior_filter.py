"""A posterior's particle filter, as functions of values and a key, for the public filter and for the methods."""

import dataclasses
import functools
import math
from collections.abc import Container, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ...backend.arrays import Value, is_traced
from ...backend.devices import require_even
from ...ensembles.executables import SharedJit
from ...errors import CapabilityError, whole_number
from ...io.display import number
from ...model.likelihoods import likelihood
from ...options import require_memory
from ...program.names import short_names
from ...results.overview import has_numbers
from ...results.results import Results
from ...solvers.forward_or_reverse import with_best_derivative
from ...solvers.model import Model, run_size
from ...solvers.status import OK
from ...solvers.stochastic.random_moves import Mode
from ...solvers.stochastic.random_solver import Stochastic
from ..posterior import Observations, Posterior
from .ancestral_paths import replayed
from .filter_pass import FilterPass, FilterStep, ModelAtValues
from .observing import require_separable
from .timetable import timetable

# Up to this many numbers, each particle carries its own derivatives, and memory does not grow with the run's length.
MOST_FORWARD = 16
# Copies of a particle and its results that a pass holds at once.
_COPIES = 6


class Filtered(eqx.Module):
    """One pass of the particle filter: what `ParticleFilter.run()` returns.

    Attributes:
        log_likelihood: The estimate, whose exponential is unbiased.
        times: The observed times.
        parts: Each time's part of the log-likelihood.
        effective_particles: The effective number of particles at each time.
        pointwise: The parts split further, by series and observation.
        means: Each state's mean by group at each time, given the data up to then.
        paths: Results with a leading axis of runs, given all the data; or None if none were asked for.

    Examples:
        >>> data = dict(day=[7, 14, 21], infection=[17, 55, 20])
        >>> sim = ss.Sim(ss.SIR(init_n=2), total_pop=100, solver="gillespie", data=data)
        >>> particle_filter = ss.fit.ParticleFilter(sim, ss.poisson(), particles=200)
        >>> particle_filter.run({"beta": 0.5}).parts.shape
        (3,)
    """

    log_likelihood: Float[Array, ""]
    times: Float[Array, " times"]
    parts: Float[Array, " times"]
    effective_particles: Float[Array, " times"]
    pointwise: dict[str, Array]
    means: dict[str, Array]
    status: Int[Array, ""]
    undefined: dict[str, Array]
    paths: Results | None = None

    def __repr__(self) -> str:
        height = number(np.asarray(self.log_likelihood)) if has_numbers(self.log_likelihood) else "not known"
        return f"Filtered(log-likelihood {height}; paths: {self.paths})"

    @property
    def ok(self) -> Array:
        """False if a particle's run failed, or a likelihood was NaN. The log-likelihood is then minus infinity."""
        return functools.reduce(jnp.logical_and, (~x.any(-1) for x in self.undefined.values()), self.status == OK)


def scoring(model: Model) -> Model:
    """The model as the filter runs it, with the log chance of its draws."""
    assert isinstance(model.solver, Stochastic)
    return dataclasses.replace(model, solver=model.solver.in_mode(Mode.SCORED)).seeded(None)[0]


class Filter:
    """The particle filter of a posterior. Get one with `Filter.of`, so that what it compiles is shared."""

    def __init__(self, posterior: Posterior, particles: int) -> None:
        solver, program = posterior.model.solver, posterior.model.program.stepped
        if not isinstance(solver, Stochastic):
            instead = "fit them with method='search' or 'abc'" if solver.has_agents else "use sim.log_density()"
            raise CapabilityError(
                f"The particle filter needs solver='binomial', 'tau' or 'gillespie', not '{solver}'. Choose one with "
                f"sim.new(solver=), or {instead}."
            )
        posterior.require_likelihood("The particle filter")
        require_even(particles, "particles", posterior.devices)
        self.posterior, self.count, self.model = posterior, particles, scoring(posterior.model)
        self.timetable = posterior.once("timetable", lambda: _checked_timetable(posterior))
        state = program.compartments + posterior.space.size
        state += sum((x.delay.lags * len(x.moments) if x.delay else 0) * math.prod(x.shape) for x in program.outcomes)
        self._numbers = state + self.timetable.length * run_size(self.model) // (program.timeline.steps + 1)
        require_memory(_COPIES * particles * self._numbers, f"{particles:,} particles", "Use fewer")
        self._state = state
        self.brief = posterior.jit(self._brief)

    @classmethod
    def of(cls, posterior: Posterior, particles: int) -> "Filter":
        particles = whole_number(particles, "particles=", least=2)
        return posterior.once(("filter", particles), lambda: cls(posterior, particles))

    def at(
        self, x: Value, observations: Observations, key: Value, discount: Value = 1.0, held: Container[str] = ()
    ) -> tuple[Filtered, Value, Value]:
        """The pass at an unconstrained vector, its log prior and its log Jacobian. The `held` have no derivative."""
        values, log_prior, log_jacobian = self.posterior.space.transform(x)
        values = {name: jax.lax.stop_gradient(value) if name in held else value for name, value in values.items()}
        filtered = self.run(*self.split(self.model, values), observations, key, discount)
        return filtered, jnp.where(jnp.isnan(log_prior), -jnp.inf, log_prior), log_jacobian

    def split(self, model: Model, values: Mapping[str, Value]) -> tuple[Model, dict[str, Value]]:
        """The model at those of the values that are its own, and the others, which are the likelihoods'."""
        others = {name: value for name, value in values.items() if name not in model.pars}
        return model.at_same_R0(self.posterior.of_model(values)), others

    def compiled(self, paths: int) -> SharedJit:
        """`run`, with so many paths."""
        return self.posterior.jit(functools.partial(self.run, paths=paths), ("pass", self.count, paths))

    def _brief(self, x: Value, observations: Observations, key: Value) -> tuple[Filtered, Value, Value]:
        """`at`, with only what a method reads."""
        filtered, *others = self.at(x, observations, key)
        return dataclasses.replace(filtered, times=None, parts=None, effective_particles=None, means={}), *others  # type: ignore[arg-type, return-value]

    def run(
        self,
        model: Model,
        values: Mapping[str, Value],
        observations: Observations,
        key: Value,
        discount: Value,
        paths: int = 0,
    ) -> Filtered:
        stops = len(self.timetable.is_observed)
        if paths:
            require_memory(stops * self.count + 3 * paths * run_size(model), f"{paths:,} paths", "Ask for fewer")

        def run(inputs: Any, forward: bool) -> Filtered:
            if not forward:
                what = f"A gradient by more than {MOST_FORWARD} numbers, with {self.count:,} particles,"
                require_memory(self.count * (stops * self._state + _COPIES * self._numbers), what, "Use fewer")
            model, values, observations, key, discount = inputs
            setting = ModelAtValues.of(self.posterior, model, values)
            found = FilterPass(
                self.posterior, self.timetable, self.count, lambda _: setting, observations, key, discount, forward
            ).run()[1]
            filtered = self._gathered(found)
            if self.posterior.fitted_delays:
                delays = self.posterior.log_likelihood_of_delays(model.pars | values, observations)
                total = filtered.log_likelihood + jnp.where(jnp.isnan(delays), -jnp.inf, delays)
                filtered = dataclasses.replace(filtered, log_likelihood=total)
            if not paths:
                return filtered
            is_sound = filtered.log_likelihood > -jnp.inf
            runs = replayed(setting, self.timetable.length, found.ancestors, key, paths, is_sound)
            return dataclasses.replace(filtered, paths=runs)

        return with_best_derivative(run, (model, dict(values), observations, key, discount), MOST_FORWARD)

    def _gathered(self, found: FilterStep) -> Filtered:
        posterior, is_observed, program = self.posterior, self.timetable.is_observed, self.model.program
        short = short_names(each.full_name for each in program.readouts)
        pointwise, undefined, first = {}, {}, 0
        for each, reading in zip(posterior.comparisons, self.timetable.readings, strict=True):
            stops, columns = np.nonzero(reading.is_real)
            order = np.argsort(reading.observations[stops, columns])
            name, at = short[each.readout.full_name], (stops[order], first + columns[order])
            pointwise[name], undefined[name] = found.pointwise[at], found.is_undefined[at]
            first += reading.is_real.shape[1]
        means, axes = {}, {each.full_name: each.axes for each in program.readouts}
        for name, counts in found.means.items():
            means[short[name]] = counts[is_observed].reshape((-1, *(len(program.dimensions[i]) for i in axes[name])))
        timeline, status = program.stepped.timeline.declared, found.status[jnp.argmax(found.status != OK)]
        times = jnp.asarray(timeline.points[self.timetable.steps[is_observed]], float)
        parts = found.part[is_observed]
        filtered = Filtered(
            parts.sum(), times, parts, found.effective[is_observed], pointwise, means, status, undefined
        )
        return dataclasses.replace(filtered, log_likelihood=jnp.where(filtered.ok, parts.sum(), -jnp.inf))

    def problem(self, filtered: Filtered) -> str | None:
        """Why one pass's log-likelihood is minus infinity, if it is."""
        if np.isfinite(filtered.log_likelihood):
            return None
        if filtered.status != OK:
            return f"A particle's run failed. {self.model.problem(int(filtered.status))}"
        is_undefined = not filtered.ok
        marks = filtered.undefined if is_undefined else {x: np.isinf(y) for x, y in filtered.pointwise.items()}
        short, found = short_names(each.full_name for each in self.model.program.readouts), []
        for rank, each in enumerate(self.posterior.comparisons):
            times = each.aligned.observed.times
            found += [(times[i], rank, int(i)) for i in np.flatnonzero(marks[short[each.readout.full_name]])]
        if not found:
            return f"reported_after= of {self.posterior.fitted_delays[0]} is no distribution at these values."
        time, rank, index = min(found)
        each = self.posterior.comparisons[rank]
        group = each.aligned.labels[each.aligned.observed.group[index]]
        what = f"{short[each.readout.full_name]}{group and f' ({group})'} at {self.model.program.timeline.label(time)}"
        if is_undefined:
            return (
                f"The likelihood of {what} is NaN or infinite for some particles: {each.cell(index)}. The function "
                "must give a number or minus infinity for any expected value, and a stochastic run's can be exactly 0."
            )
        return (
            f"None of the {self.count:,} particles can explain {what}: {each.cell(index)}. Check that value, and that "
            "the model can reach it; then try other starting values, more particles=, or a wider likelihood."
        )


def _checked_timetable(posterior: Posterior) -> Any:
    for each in (each for each in posterior.comparisons if isinstance(each.likelihood, likelihood)):
        with jax.ensure_compile_time_eval():
            arguments = each.arguments(posterior.space.declared)
        if not any(map(is_traced, arguments.values())):
            require_separable(each, arguments)
    return timetable(posterior.model.program.stepped.timeline.declared, posterior.comparisons)
