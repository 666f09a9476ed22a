"""Particle marginal Metropolis-Hastings (Andrieu, Doucet and Holenstein, 2010).

Each chain starts where a short iterated filtering from its own point ends. Half of its proposals are random steps, and
half come from a wide t distribution about the posterior's mean; both are learnt in warm-up, and then fixed.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ...backend.random_keys import random_keys
from ...backend.workers import Workers
from ...errors import checked_options
from ...solvers.status import OK
from ..filtering.posterior_filter import Filter
from ..fit_target import Fittable
from ..posterior import Posterior
from ..prior_draws import scatter
from .chains import Chains, Draws, MCMCState
from .diagnostics import mixing_of, mixing_problems
from .estimates import Estimate, UnexplainedError, estimate, one_pass, usual_particles, work_in_pass
from .if2 import IF2, IF2State, reach_at
from .method_base import MethodResult

# The standard deviation of the log-likelihood that makes the best use of time (Doucet and others, 2015), and
# the range in which other numbers of particles would gain little.
BEST_SPREAD, _FAIR_SPREADS = 1.0, (0.4, 1.7)
_FEWEST_PARTICLES, _MOST_CHOSEN = 100, 100_000
_ITERATIONS, _PASSES, _FREEDOM = 15, 30, 5
_STARTS, _SWARMS, _SPREAD, _FIRST, _STEPS = range(5)


class ParticleChain(NamedTuple):
    """The state of one chain. `found` is the accepted pass, whose estimate is kept and never made again."""

    x: Float[np.ndarray, " size"]
    log_density: float
    found: dict[str, Any]
    number: int
    iteration: int = 0


class Proposal(NamedTuple):
    """The proposal distribution that the chains share.

    Attributes:
        centre: The posterior's mean.
        root: The Cholesky factor of its covariance.
        particles: The number in each pass.
        spread: The standard deviation of the log-likelihood between passes.
    """

    centre: Float[np.ndarray, " size"]
    root: Float[np.ndarray, "size size"]
    particles: int
    spread: float

    def log_density(self, x: np.ndarray) -> float:
        """Of the t distribution, up to a constant."""
        z = np.linalg.solve(self.root, x - self.centre)
        return -(_FREEDOM + len(x)) / 2 * math.log1p(z @ z / _FREEDOM)

    def drawn(self, x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """A proposal from `x`, and the log of Hastings's ratio."""
        step = self.root @ rng.standard_normal(len(x))
        if rng.random() < 0.5:
            return x + step * 2.4 / math.sqrt(len(x)), 0.0
        new = self.centre + step * math.sqrt(_FREEDOM / rng.chisquare(_FREEDOM))
        return new, self.log_density(x) - self.log_density(new)


def advised(particles: int, spread: float) -> int:
    """The variance falls as one over the particles. Few different numbers are given, since each must be compiled."""
    wanted = max(particles * min(spread / BEST_SPREAD, 3) ** 2, _FEWEST_PARTICLES)
    return _FEWEST_PARTICLES * 2 ** math.ceil(math.log2(wanted / _FEWEST_PARTICLES) - 0.3)


class PMCMC(Chains):
    """Particle marginal Metropolis-Hastings, `method='pmcmc'`."""

    name, label = "pmcmc", "PMCMC"

    @checked_options("the 'pmcmc' method")
    def __init__(
        self,
        sim: Fittable,
        posterior: Posterior,
        seed: int,
        /,
        chains: int = 4,
        draws: int = 2000,
        warmup: int = 500,
        particles: int | None = None,
    ) -> None:
        super().__init__(sim, posterior, seed)
        self.is_choosing = particles is None
        self.particle_filter = Filter.of(posterior, usual_particles(posterior, 800) if particles is None else particles)
        self.set_lengths(
            chains, draws, warmup, posterior.space.size + 4 + sum(map(len, posterior.observations.observed))
        )

    def work_for_gpu(self) -> str | None:
        return work_in_pass(self.particle_filter)

    def init(self, workers: Workers) -> tuple[list[ParticleChain], Proposal]:
        space, if2 = self.posterior.space, IF2(self.particle_filter, self.posterior, priors=True, jacobian=True)

        def after_if2(number: int, x: np.ndarray) -> IF2State:
            swarm = if2.at(x)
            for done in range(_ITERATIONS):
                workers.tick()
                rng = self.rng(_SWARMS, number, done)
                swarm = if2.iterate(swarm, reach_at(done, 2 * _ITERATIONS), np.ones(space.size, bool), rng)
            return swarm

        points = [np.asarray(self.posterior.initial, float), *scatter(space, self.rng(_STARTS), self.chains - 1)]
        points += [] if self.rival is None else [self.rival]
        swarms = workers.map(after_if2, range(len(points)), points)
        if self.rival is not None:
            del swarms[min(range(len(swarms)), key=lambda index: swarms[index].merit)]
        best = max(swarms, key=lambda swarm: swarm.merit)
        particles, found = self._counted(best.centre, workers)
        root = np.linalg.cholesky(best.covariance + 1e-10 * np.eye(space.size))
        proposal = Proposal(best.centre, root, particles, found.spread)
        # A mode this far below the best holds no posterior mass. Modes nearer to it are kept, for R-hat to find.
        least = (best.merit[0], best.merit[1] - 10 - space.size)
        centres = [(swarm if swarm.merit >= least else best).centre for swarm in swarms]
        return [self._first(number, x, proposal, workers) for number, x in enumerate(centres)], proposal

    def _counted(self, x: np.ndarray, workers: Workers) -> tuple[int, Estimate]:
        """The number of particles, and the passes at `x` with that many."""
        count, keys, may_fall = self.particle_filter.count, random_keys(self.rng(_SPREAD), _PASSES), True
        while True:
            found = estimate(Filter.of(self.posterior, count), x, self.posterior.observations, keys, workers)
            spread = np.inf if np.isinf(found.logs).mean() > 0.2 else found.spread
            devices = len(self.posterior.devices)
            better = -(-min(advised(count, spread), _MOST_CHOSEN) // devices) * devices
            is_needed = spread > 1.3 * BEST_SPREAD and better > count
            if not (self.is_choosing and (is_needed or (may_fall and better < count))):
                break
            count, may_fall = better, False
        found.require_explained()
        return count, found

    def _first(self, number: int, centre: np.ndarray, proposal: Proposal, workers: Workers) -> ParticleChain:
        rng = self.rng(_FIRST, number)
        for attempt in range(1000):
            workers.tick()
            offset = 0.8**attempt * proposal.root @ rng.standard_normal(len(centre))
            x = (centre if attempt < 10 else proposal.centre) + offset
            log_density, found = self._tried(x, proposal, rng)
            if np.isfinite(log_density):
                return ParticleChain(x, log_density, found, number)
        raise UnexplainedError("The chains cannot start, since almost no pass explains the data. Raise particles=.")

    def _tried(self, x: np.ndarray, proposal: Proposal, rng: np.random.Generator) -> tuple[float, dict[str, Any]]:
        particle_filter, key = Filter.of(self.posterior, proposal.particles), random_keys(rng)
        filtered, log_prior, log_jacobian = one_pass(particle_filter, x, self.posterior.observations, key)
        if filtered.log_likelihood == -np.inf and filtered.status == OK and not filtered.ok:
            raise ValueError(particle_filter.problem(filtered))
        found = dict(key=key, pointwise=filtered.pointwise, status=filtered.status)
        return float(filtered.log_likelihood + log_prior + log_jacobian), found

    def advanced(
        self, chain: ParticleChain, tuning: Proposal, count: int, is_warming: bool, workers: Workers
    ) -> tuple[ParticleChain, Draws]:
        rows = []
        for _ in range(count):
            workers.tick()
            rng = self.rng(_STEPS, chain.number, chain.iteration)
            x, log_ratio = tuning.drawn(chain.x, rng)
            log_density, found = self._tried(x, tuning, rng)
            is_accepted = -rng.exponential() < log_density - chain.log_density + log_ratio
            chain = chain._replace(x=x, log_density=log_density, found=found) if is_accepted else chain
            chain = chain._replace(iteration=chain.iteration + 1)
            rows.append(chain.found | dict(x=chain.x, accepted=is_accepted, status=found["status"]))
        return chain, jax.tree.map(lambda *column: np.stack(column), *rows)

    def retuned(self, state: MCMCState) -> MCMCState:
        """The draws count for as much as they moved. If they hardly did, the steps were too long."""
        draws, old, size = state.draws, state.tuning, self.posterior.space.size
        x, moves = draws["x"].reshape(-1, size), draws["accepted"].sum()
        trust, before = moves / (moves + 5 * size), old.root @ old.root.T * np.clip(10 * moves / len(x), 0.1, 1)
        covariance = trust * np.atleast_2d(np.cov(x.T)) + (1 - trust) * before
        return state._replace(tuning=old._replace(centre=x.mean(0), root=np.linalg.cholesky(covariance)))

    def diagnose(self, state: MCMCState, draws: Draws) -> MethodResult:
        x, statuses, (_, root, particles, spread) = draws.pop("x"), draws.pop("status"), state.tuning
        problems = mixing_problems(x, mixing := mixing_of(self.posterior, x))
        advice = f"with {particles:,} particles, the log-likelihood varies by {spread:.2f} between passes"
        if not _FAIR_SPREADS[0] <= spread <= _FAIR_SPREADS[1] and (better := advised(particles, spread)) != particles:
            advice += f"; particles={better} would give more effective draws for the time"
        if problems and spread > _FAIR_SPREADS[1]:
            problems.append(f"The chains stick because, {advice}.")
        if len(failed := statuses[statuses != OK]):
            problems.append(
                f"{len(failed)} of {statuses.size} proposals were refused because a run failed, so the posterior may "
                f"be cut short. {self.posterior.model.problem(int(failed[0]))}"
            )
        return MethodResult(
            x, tuple(problems), (advice,), stats=draws, particles=particles, covariance=root @ root.T, mixing=mixing
        )
