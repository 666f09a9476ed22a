"""One pass of the particles through the data."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ...backend.arrays import Value, tangent_of
from ...backend.devices import on_every, split_between
from ...backend.fused.availability import is_accelerated
from ...backend.random_keys import derived_key, replicate_keys
from ...program.dynamics import state_counts
from ...program.nodes import Environment, evaluate
from ...program.program import Program
from ...results.results import Results
from ...solvers.model import Model
from ...solvers.run_state import RunState, initial_state, results_at_start, take_steps
from ...solvers.status import OK
from ..posterior import Observations, Posterior
from .observing import expected_at, log_likelihoods, no_previous, no_totals, reported_at
from .resampling import log_sum, resampled, systematic
from .timetable import Reading, Timetable

# What a pass's key is split into.
SLOTS, RESAMPLING, PERTURBATION, PATHS = range(4)


class ModelAtValues(NamedTuple):
    """A model at some values, the leaves of its program, and each likelihood's arguments and shares reported."""

    model: Model
    env: Environment
    arguments: list[dict[str, Value]]
    shares: list[tuple[Value, Value] | None]

    @classmethod
    def of(cls, posterior: Posterior, model: Model, values: Mapping[str, Value]) -> "ModelAtValues":
        model = model.at_same_R0(posterior.of_model(values))
        every = posterior.space.declared | model.pars | dict(values)
        late = (each.incomplete for each in posterior.comparisons)
        shares = [each.terms(each.delay.curve(every)) if each else None for each in late]
        return cls(model, model.env(), [each.arguments(every) for each in posterior.comparisons], shares)


class Particle(NamedTuple):
    """One particle of the filter. A random key belongs to a place in the array, and is not inherited.

    Attributes:
        state: Its run.
        totals: Each flow's totals since its periods began.
        score: Zero, with the derivative of its path's log probability.
        x: Its own unconstrained parameters, under iterated filtering.
        previous: For each series of incomplete counts that are not daily, each group's last expected count.
    """

    state: RunState
    totals: tuple[Any, ...]
    score: Value
    x: Value
    previous: tuple[Value, ...] = ()


class Perturbation(NamedTuple):
    """The random walk of the particles' parameters in iterated filtering.

    Attributes:
        x: Their unconstrained values at the start.
        steps: The standard deviation of a step.
        log_prior: The share of the log prior that is applied at each stop with data.
    """

    x: Float[Value, "particles size"]
    steps: Float[Value, " size"]
    log_prior: Callable[[Value], Value]


class FilterStep(NamedTuple):
    """The filter's output at one stop. Those of a pass are stacked along a first axis.

    Attributes:
        part: The stop's part of the log-likelihood.
        pointwise: Each observation's log-likelihood, given those before it.
        is_undefined: Where a user's likelihood gave NaN.
        effective: The effective sample size.
        means: The filtering mean of each state.
        ancestors: The particle that each was resampled from.
        moments: The mean and covariance of the particles' own parameters, if they have any.
        status: That of a particle whose run failed, or else OK.
    """

    part: Float[Array, ""]
    pointwise: Float[Array, " observations"]
    is_undefined: Bool[Array, " observations"]
    effective: Float[Array, ""]
    means: dict[str, Array]
    ancestors: Int[Array, " particles"]
    moments: Any
    status: Int[Array, ""]


def with_key(state: RunState, key: Value) -> RunState:
    return dataclasses.replace(state, solver=state.solver._replace(own=state.solver.own._replace(key=key)))


def slot_keys(key: Value, count: int) -> Value:
    return replicate_keys(derived_key(key, SLOTS), np.arange(count))


@dataclasses.dataclass(frozen=True)
class FilterPass:
    """One pass of a bootstrap particle filter: propagate, weight and resample, stop by stop.

    Attributes:
        count: The number of particles.
        setting: The model of a particle, given its `x`.
        discount: How much of a particle's score is carried past each resampling.
        forward: Whether no reverse derivative will be asked for.
    """

    posterior: Posterior
    timetable: Timetable
    count: int
    setting: Callable[[Value], ModelAtValues]
    observations: Observations
    key: Value
    discount: Value = 1.0
    forward: bool = True
    perturbation: Perturbation | None = None

    def run(self) -> tuple[Particle, FilterStep]:
        """The particles after the last stop, and what was found at every stop."""
        timetable, keys = self.timetable, slot_keys(self.key, self.count)
        each_particle = functools.partial(split_between, self.posterior.devices)
        rows = (np.arange(len(timetable.is_observed)), timetable.is_observed, timetable.readings)
        first = jax.tree.map(lambda column: column[0], rows)
        particles, logs = each_particle(lambda x, key: self._initialised(x, key, first[2]))(
            self.perturbation and self.perturbation.x, keys
        )
        particles, opening = (self._assimilated if first[1] else self._unobserved)(particles, logs, 0)

        def span(particles: Particle, row: Any) -> tuple[Particle, FilterStep]:
            stop, is_observed, readings = row
            particles, logs = each_particle(lambda one, key: self._propagated(one, key, stop, readings))(
                particles, keys
            )
            if timetable.is_observed[1:].all():
                return self._assimilated(particles, logs, stop)
            if is_accelerated():
                # To choose a branch, a GPU would wait for the host.
                both = self._assimilated(particles, logs, stop), self._unobserved(particles, logs, stop)
                return jax.tree.map(functools.partial(jnp.where, is_observed), *both)
            return lax.cond(is_observed, self._assimilated, self._unobserved, particles, logs, stop)

        each = span if self.forward else jax.checkpoint(span, prevent_cse=False)
        particles, stops = lax.scan(each, particles, jax.tree.map(lambda column: column[1:], rows))
        stops = jax.tree.map(lambda one, rest: jnp.concatenate([one[None], rest]), opening, stops)
        return on_every(self.posterior.devices, (particles, stops))

    def _initialised(self, x: Value, key: Value, readings: tuple[Reading, ...]) -> tuple[Particle, Value]:
        setting = self.setting(x)
        model, program = setting.model, setting.model.program
        state = initial_state(model, {}, setting.env, key)
        arrays = results_at_start(model, state)[1]
        results = Results(program.timeline.points[:1], state.status, arrays, {}, (), program)  # type: ignore[arg-type]
        totals = [no_totals(x, results, y) for x, y in zip(self.posterior.comparisons, readings, strict=True)]
        own = state.solver.own
        state = dataclasses.replace(state, solver=state.solver._replace(own=own._replace(log_chance=jnp.zeros(()))))
        particle = Particle(with_key(state, None), tuple(totals), tangent_of(own.log_chance), x)
        particle = particle._replace(previous=tuple(map(no_previous, self.posterior.comparisons)))
        return self._read(setting, particle, results, readings)

    def _propagated(
        self, particle: Particle, key: Value, stop: Value, readings: tuple[Reading, ...]
    ) -> tuple[Particle, Value]:
        setting, length = self.setting(particle.x), self.timetable.length
        state, results, log_chance = take_steps(
            setting.model, setting.env, with_key(particle.state, key), (stop - 1) * length, length, self.forward
        )
        particle = particle._replace(state=with_key(state, None), score=particle.score + tangent_of(log_chance.sum()))
        return self._read(setting, particle, results, readings)

    def _read(
        self, setting: ModelAtValues, particle: Particle, results: Results, readings: tuple[Reading, ...]
    ) -> tuple[Particle, Value]:
        """The particle with these results in its totals, and the log-likelihood of each observation at the stop."""
        totals, logs, observations, previous = [], [], self.observations, list(particle.previous)
        for index, (each, reading) in enumerate(zip(self.posterior.comparisons, readings, strict=True)):
            total, expected = expected_at(each, results, reading, particle.totals[index])
            totals.append(total)
            if shares := setting.shares[index]:
                previous[index], expected = reported_at(each, reading, shares, previous[index], expected)
            own = log_likelihoods(
                each, reading, observations.observed[index], expected, setting.arguments[index], self.forward
            )
            logs.append(observations.weights[index] * own)
        return particle._replace(totals=tuple(totals), previous=tuple(previous)), jnp.concatenate(logs)

    def _unobserved(self, particles: Particle, logs: Value, stop: Value) -> tuple[Particle, FilterStep]:
        """A stop with no data."""
        stopped = jax.eval_shape(self._assimilated, particles, logs, stop)[1]
        nothing = jax.tree.map(lambda each: jnp.zeros(each.shape, each.dtype), stopped)
        ancestors = jnp.arange(self.count, dtype=jnp.int32)
        return particles, nothing._replace(ancestors=ancestors, status=jnp.full_like(nothing.status, OK))

    def _assimilated(
        self, particles: Particle, logs: Float[Array, "particles observations"], stop: Value
    ) -> tuple[Particle, FilterStep]:
        """A stop with data: the particles are weighted by their log-likelihoods, and resampled."""
        status = particles.state.status
        is_ok = (status == OK)[:, None]
        is_undefined, logs = (jnp.isnan(logs) & is_ok).any(0), jnp.where(is_ok & ~jnp.isnan(logs), logs, -jnp.inf)
        before = particles.score
        if self.perturbation:
            before += jax.vmap(self.perturbation.log_prior)(particles.x)
        after = before + logs.sum(1)
        # Dividing by the weights as they were takes out the part of the score whose mean is known to be zero.
        start, total = log_sum(before), log_sum(after)
        running = log_sum(before[:, None] + jnp.cumsum(logs, 1))
        pointwise = jnp.where(running > -jnp.inf, jnp.diff(running, prepend=start), -jnp.inf)
        # If no particle explains the data, all go on, so that the later observations still have their parts.
        is_possible = total > -jnp.inf
        after = jnp.where(is_possible, after, before)
        weights = jnp.exp(after - jnp.where(is_possible, total, start))
        fixed, key = lax.stop_gradient(weights), jax.random.wrap_key_data(derived_key(self.key, RESAMPLING, stop))
        ancestors = systematic(fixed, jax.random.uniform(key, dtype=fixed.dtype))
        people = jax.vmap(functools.partial(_states, self.posterior.model.program))(particles.state.counts)
        particles = resampled(particles._replace(score=self.discount * tangent_of(after)), ancestors)
        found = FilterStep(
            total - start,
            pointwise,
            is_undefined,
            jnp.where(is_possible, 1 / (fixed**2).sum(), 0.0),
            jax.tree.map(lambda counts: jnp.tensordot(weights, counts, 1), people),
            ancestors,
            self.perturbation and (particles.x.mean(0), jnp.atleast_2d(jnp.cov(particles.x.T, bias=True))),
            status[jnp.argmax(status != OK)],
        )
        return self._perturbed(particles, stop), found

    def _perturbed(self, particles: Particle, stop: Value) -> Particle:
        if self.perturbation is None:
            return particles
        key = jax.random.wrap_key_data(derived_key(self.key, PERTURBATION, stop))
        # Uniform steps, of variance 1, cost less than normal ones.
        steps = jax.random.uniform(key, particles.x.shape, jnp.float32, -math.sqrt(3), math.sqrt(3))
        is_last = stop == len(self.timetable.is_observed) - 1
        return particles._replace(x=particles.x + jnp.where(is_last, 0.0, self.perturbation.steps) * steps)


def _states(program: Program, counts: tuple[Value, ...]) -> dict[str, Value]:
    """The results that are plain counts."""
    env, names = state_counts(program.stepped, counts), {f"{x.name}.{y}" for x in program.diseases for y in x.states}
    return {x.full_name: evaluate(x.parts[0], env) for x in program.stepped.readouts if x.full_name in names}
