"""Iterated filtering (IF2: Ionides and others, 2015): particles whose parameters are perturbed, ever less."""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ...backend.arrays import Value
from ...backend.native.shared import interruptibly
from ...backend.random_keys import random_keys
from ...options import require_memory
from ...program.program import parameters_read_by
from ..filtering.filter_pass import FilterPass, ModelAtValues, Perturbation
from ..filtering.posterior_filter import Filter
from ..posterior import Observations, Posterior
from ..prior_arguments import parameters_in

# How far a parameter's random walk goes over the first pass and over the last, in unconstrained units.
FIRST_REACH, LAST_REACH = 0.5, 0.05


class IF2State(NamedTuple):
    """A swarm of parameters after a pass of iterated filtering.

    Attributes:
        x: Each particle's unconstrained parameters.
        steps: The standard deviation of their perturbation at each time.
        centre: The mean of `x`, averaged over the pass.
        covariance: Its covariance, averaged likewise.
        merit: What orders swarms: how few times no particle explained, and then the log-likelihood of the rest.
    """

    x: Float[np.ndarray, "particles size"]
    steps: Float[np.ndarray, " size"]
    centre: Float[np.ndarray, " size"]
    covariance: Float[np.ndarray, "size size"]
    merit: tuple[int, float] = (0, -math.inf)


def starting_parameters(posterior: Posterior) -> tuple[set[str], set[str]]:
    """The parameters that move the people at the start, and those of them that move nothing else."""
    return posterior.once("starting parameters", lambda: _starting_parameters(posterior))


def _starting_parameters(posterior: Posterior) -> tuple[set[str], set[str]]:
    program, space = posterior.model.program.stepped, posterior.space
    at_start = parameters_read_by(tuple((disease.initial, disease.sizes) for disease in program.diseases))
    later = parameters_read_by(
        (program.flows, program.counters, program.outcomes, program.pulses, program.switches, program.updates)
    )
    later |= parameters_read_by(
        (*((x.blocks, x.R0) for x in program.diseases), *(x.readout for x in posterior.comparisons))
    )
    for each in posterior.comparisons:
        arguments = each.likelihood.arguments.values() if each.likelihood else ()
        later |= {space.names[par] for argument in arguments for par in parameters_in(argument)}
    only = at_start - later
    for unknown in reversed(space.unknowns):
        if unknown.name in at_start and unknown.is_standardised:
            at_start |= {space.names[par] for par in parameters_in(unknown.par.prior)}  # type: ignore[arg-type]
    return at_start & set(space.fitted), only & set(space.fitted)


class IF2:
    """The iterations of IF2 with one filter.

    The swarm's density includes the `priors`, and with `jacobian` is that of sampling.
    """

    def __init__(self, particle_filter: Filter, posterior: Posterior, priors: bool, jacobian: bool = False) -> None:
        self.particle_filter, self.observations, size = particle_filter, posterior.observations, posterior.space.size
        self.times = int(particle_filter.timetable.is_observed.sum())
        what = f"Iterated filtering of {size:,} numbers"
        require_memory(len(particle_filter.timetable.is_observed) * size**2, what, "Use method='adam'")
        self.is_perturbed = ~posterior.space.mask(starting_parameters(posterior)[1])
        one_pass = functools.partial(_pass, particle_filter, priors, jacobian)
        self._pass = posterior.jit(one_pass, ("swarm", particle_filter.count, priors, jacobian))

    def at(self, x: np.ndarray) -> IF2State:
        return IF2State(
            np.tile(x, (self.particle_filter.count, 1)), np.full(len(x), np.inf), x, np.diag(np.full(len(x), np.inf))
        )

    def iterate(self, swarm: IF2State, reach: float, is_free: np.ndarray, rng: np.random.Generator) -> IF2State:
        """The swarm after one more pass, over which the free parameters wander about as far as `reach`."""
        # A step much wider than the swarm is selected away at once, which thins the particles and teaches nothing.
        width = np.maximum(np.sqrt(np.diag(swarm.covariance)) / 2, swarm.steps / 3)
        steps = np.minimum(reach / math.sqrt(self.times), width) * is_free
        first = np.where(self.is_perturbed & np.isfinite(swarm.steps), steps, reach) * is_free
        x = (swarm.x + first * rng.standard_normal(swarm.x.shape)).astype(self.particle_filter.posterior.initial.dtype)
        outputs = interruptibly(
            self._pass, x, (steps * self.is_perturbed).astype(x.dtype), self.observations, random_keys(rng)
        )
        x, centre, covariance, parts = (np.asarray(each, float) for each in outputs)
        is_explained = np.isfinite(parts)
        return IF2State(x, steps, centre, covariance, (-int((~is_explained).sum()), float(parts[is_explained].sum())))


def reach_at(iteration: int, iterations: int, first: float = FIRST_REACH) -> float:
    return first * (LAST_REACH / first) ** (iteration / max(iterations - 1, 1))


def _pass(
    particle_filter: Filter,
    priors: bool,
    jacobian: bool,
    x: Value,
    steps: Value,
    observations: Observations,
    key: Value,
) -> tuple[Value, ...]:
    posterior, is_observed = particle_filter.posterior, particle_filter.timetable.is_observed

    def setting(x: Value) -> ModelAtValues:
        return ModelAtValues.of(posterior, particle_filter.model, posterior.space.transform(x)[0])

    def share_of_prior(x: Value) -> Value:
        values, log_prior, log_jacobian = posterior.space.transform(x)
        total = (log_prior if priors else 0.0) + (log_jacobian if jacobian else 0.0)
        # Like a prior, the likelihood of the delays belongs to no one time.
        total += posterior.log_likelihood_of_delays(values, observations)
        return jnp.where(jnp.isnan(total), -jnp.inf, total) / is_observed.sum()

    perturbation = Perturbation(x, steps, share_of_prior)
    particles, found = FilterPass(
        posterior,
        particle_filter.timetable,
        particle_filter.count,
        setting,
        observations,
        key,
        perturbation=perturbation,
    ).run()
    # At any one time the swarm leans toward the latest data, which an average over the pass evens out.
    return particles.x, *(each[is_observed].mean(0) for each in found.moments), found.part[is_observed]
