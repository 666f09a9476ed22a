"""The No-U-Turn sampler of BlackJAX: a chain to a thread on the CPU, and all at once on other devices."""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...arrays import Value
from ...devices import on_every, split_between
from ...errors import checked_options, whole_number
from ...fused.choice import is_accelerated
from ...solvers.loops import one_loop
from ...workers import Workers
from ..density import LogDensity
from ..posterior import Evidence
from ..target import Fittable
from .base import random_keys
from .chains import LONGEST_ROUND, Draws, Sampling
from .diagnostics import MANY_CHAINS
from .hamiltonian import Hamiltonian


class Chain(NamedTuple):
    """A chain in unconstrained coordinates. `tuning` is the state of dual averaging, which holds the step size."""

    x: Value
    log_density: Value
    gradient: Value
    tuning: Any
    key: Value
    iteration: Value


def _iterate(
    density: LogDensity,
    depth: int,
    target: float,
    evidence: Evidence,
    chain: Chain,
    whitening: Any,
    count: Value,
    adapt: Value,
) -> Any:
    """`count` iterations. `whitening` is a matrix that takes whitened coordinates to the chain's, and its inverse."""
    from blackjax.adaptation.step_size import dual_averaging_adaptation
    from blackjax.mcmc import hmc, nuts

    (root, inverse), kernel, tune = whitening, nuts.build_kernel(), dual_averaging_adaptation(target)[1]

    def one(index: Value, carry: tuple[Chain, Draws]) -> tuple[Chain, Draws]:
        chain, draws = carry
        key = jax.random.fold_in(jax.random.wrap_key_data(chain.key), chain.iteration)
        step = jnp.exp(jnp.where(adapt, chain.tuning.log_step_size, chain.tuning.log_step_size_avg))
        state = hmc.HMCState(jnp.zeros_like(chain.x), chain.log_density, chain.gradient @ root)
        state, info = kernel(
            key, state, lambda z: density.at(chain.x + root @ z, evidence), step, jnp.ones_like(chain.x), depth
        )
        tuning = jax.tree.map(
            lambda a, b: jnp.where(adapt, a, b), tune(chain.tuning, info.acceptance_rate), chain.tuning
        )
        x = chain.x + root @ state.position
        row = dict(x=x, diverging=info.is_divergent, n_steps=info.num_integration_steps)
        draws = jax.tree.map(lambda column, value: column.at[index].set(value), draws, row)
        return Chain(
            x, state.logdensity, state.logdensity_grad @ inverse, tuning, chain.key, chain.iteration + 1
        ), draws

    rows = LONGEST_ROUND
    empty = dict(x=jnp.zeros((rows, len(chain.x))), diverging=jnp.zeros(rows, bool), n_steps=jnp.zeros(rows, int))
    return jax.lax.fori_loop(0, count, one, (chain, empty))


def _fresh_tuning(steps: np.ndarray) -> Any:
    from blackjax.adaptation.step_size import DualAveragingAdaptationState

    logs = np.log(steps)
    return DualAveragingAdaptationState(logs, logs, np.ones_like(logs, np.int32), 0 * logs, np.log(10 * steps))


class NUTS(Hamiltonian):
    name, label = "nuts", "NUTS"
    too_long = "max_depth=, so the chains move slowly. Raise it."

    @checked_options("the 'nuts' method")
    def __init__(
        self,
        sim: Fittable,
        density: LogDensity,
        seed: int,
        /,
        chains: int = 4,
        draws: int = 1000,
        warmup: int = 1000,
        target_accept: float = 0.8,
        max_depth: int = 10,
    ) -> None:
        super().__init__(sim, density, seed)
        self.set_up(chains, draws, warmup, target_accept)
        self.depth = whole_number(max_depth, "max_depth=")
        self.most_leapfrogs, self.is_vectorised = 2**self.depth - 1, is_accelerated() or len(density.devices) > 1

    def _iterate(self, evidence: Evidence, chain: Chain, *shared: Any) -> Any:
        iterate, devices = functools.partial(_iterate, self.posterior, self.depth, self.target), self.posterior.devices
        if not self.is_vectorised:
            return one_loop(iterate, evidence, chain, *shared)
        return on_every(devices, split_between(devices, lambda own: iterate(evidence, own, *shared))(chain))

    def _split(self, every: Chain) -> list[Chain]:
        return (
            [every] if self.is_vectorised else [jax.tree.map(operator.itemgetter(i), every) for i in range(self.chains)]
        )

    def _joined(self, chains: list[Chain]) -> Chain:
        return chains[0] if self.is_vectorised else jax.tree.map(lambda *each: np.stack(each), *chains)

    def begun(self, team: Workers) -> tuple[list[Chain], Any]:
        rng, size, count = np.random.default_rng(self.seed), self.posterior.space.size, self.chains
        x, tuning = np.zeros((count, size), self.dtype), _fresh_tuning(np.full(count, 0.5, self.dtype))
        blank = Chain(x, x[:, 0], x, tuning, np.zeros((count, 2), np.uint32), np.zeros(count, np.int32))

        def compiling() -> Any:
            """On another core, while the modes are found."""
            example = self.evidence, self._split(blank)[0], self.whitening(np.eye(size)), 0, True
            return team.pool.submit(jax.jit(self._iterate).lower(*example).compile)

        sampler = self.posterior.once(("nuts", self.depth, self.target, count), compiling)
        (x, log_density, gradient), whitening = self.starts(rng, team)
        self._compiled = sampler.result()
        return self._split(Chain(x, log_density, gradient, tuning, random_keys(rng, count), blank.iteration)), whitening

    def advanced(self, chain: Chain, tuning: Any, count: int, is_warming: bool, team: Workers) -> tuple[Chain, Draws]:
        chain, draws = jax.device_get(self._compiled(self.evidence, chain, tuning, count, is_warming))
        return chain, {name: (x[:, :count] if self.is_vectorised else x[:count]).copy() for name, x in draws.items()}

    def settled(self, state: Sampling) -> Sampling:
        """Many chains share one step size, since all wait for the one with the shortest."""
        every = self._joined(state.chains)
        logs = every.tuning.log_step_size_avg
        steps = np.exp(np.full_like(logs, np.median(logs)) if self.chains >= MANY_CHAINS else logs)
        return state._replace(chains=self._split(every._replace(tuning=_fresh_tuning(steps))))

    def retuned(self, state: Sampling) -> Sampling:
        return self.settled(state)._replace(tuning=self.rewhitened(state))
