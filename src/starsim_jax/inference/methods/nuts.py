"""The No-U-Turn sampler of BlackJAX: a chain to a thread on the CPU, and all at once on other devices."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ...backend.arrays import Value
from ...backend.devices import on_every, split_between
from ...backend.fused.availability import is_accelerated
from ...backend.loops import one_loop
from ...errors import checked_options, whole_number
from ..density import LogDensity
from ..fit_target import Fittable
from ..posterior import Observations
from .chains import LONGEST_ROUND, Draws, MCMCState
from .diagnostics import MANY_CHAINS
from .hamiltonian import Hamiltonian


class DualAveraging(NamedTuple):
    """The state of dual averaging, with the fields of BlackJAX's."""

    log_step_size: Value
    log_step_size_avg: Value
    step: Value
    avg_error: Value
    mu: Value


class NUTSChain(NamedTuple):
    """A chain in unconstrained coordinates."""

    x: Float[Value, " size"]
    log_density: Value
    gradient: Float[Value, " size"]
    tuning: DualAveraging
    key: Value
    iteration: Value


def _iterate(
    density: LogDensity,
    depth: int,
    target: float,
    observations: Observations,
    chain: NUTSChain,
    whitening: Any,
    count: Value,
    adapt: Value,
) -> Any:
    """`count` iterations. `whitening` is a matrix that takes whitened coordinates to the chain's, and its inverse."""
    from blackjax.adaptation.step_size import dual_averaging_adaptation
    from blackjax.mcmc import hmc, nuts

    (root, inverse), kernel, tune = whitening, nuts.build_kernel(), dual_averaging_adaptation(target)[1]

    def one(index: Value, carry: tuple[NUTSChain, Draws]) -> tuple[NUTSChain, Draws]:
        chain, draws = carry
        key = jax.random.fold_in(jax.random.wrap_key_data(chain.key), chain.iteration)
        step = jnp.exp(jnp.where(adapt, chain.tuning.log_step_size, chain.tuning.log_step_size_avg))
        state = hmc.HMCState(jnp.zeros_like(chain.x), chain.log_density, chain.gradient @ root)
        state, info = kernel(
            key, state, lambda z: density.at(chain.x + root @ z, observations), step, jnp.ones_like(chain.x), depth
        )
        tuned = DualAveraging(*tune(chain.tuning, info.acceptance_rate))
        tuning = jax.tree.map(lambda new, old: jnp.where(adapt, new, old), tuned, chain.tuning)
        x = chain.x + root @ state.position
        row = dict(x=x, diverging=info.is_divergent, n_steps=info.num_integration_steps)
        draws = jax.tree.map(lambda column, value: column.at[index].set(value), draws, row)
        return NUTSChain(
            x, state.logdensity, state.logdensity_grad @ inverse, tuning, chain.key, chain.iteration + 1
        ), draws

    rows = LONGEST_ROUND
    empty = dict(x=jnp.zeros((rows, len(chain.x))), diverging=jnp.zeros(rows, bool), n_steps=jnp.zeros(rows, int))
    return jax.lax.fori_loop(0, count, one, (chain, empty))


def _fresh_tuning(steps: np.ndarray) -> DualAveraging:
    logs = np.log(steps)
    return DualAveraging(logs, logs, np.ones_like(logs, np.int32), 0 * logs, np.log(10 * steps))


class NUTS(Hamiltonian):
    """The No-U-Turn sampler, `method='nuts'`."""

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

    def iterate(self, observations: Observations, chain: NUTSChain, whitening: Any, count: Value, adapt: Value) -> Any:
        shared = whitening, count, adapt
        iterate, devices = functools.partial(_iterate, self.posterior, self.depth, self.target), self.posterior.devices
        if not self.is_vectorised:
            return one_loop(iterate, observations, chain, *shared)
        return on_every(devices, split_between(devices, lambda own: iterate(observations, own, *shared))(chain))

    def _joined(self, chains: list[NUTSChain]) -> NUTSChain:
        return chains[0] if self.is_vectorised else jax.tree.map(lambda *each: np.stack(each), *chains)

    def blank(self) -> NUTSChain:
        count, x = self.chains, np.zeros((self.chains, self.posterior.space.size), self.dtype)
        tuning = _fresh_tuning(np.full(count, 0.5, self.dtype))
        return NUTSChain(x, x[:, 0], x, tuning, np.zeros((count, 2), np.uint32), np.zeros(count, np.int32))

    def after_warmup(self, state: MCMCState) -> MCMCState:
        """Many chains share one step size, since all wait for the one with the shortest."""
        every = self._joined(state.chains)
        logs = every.tuning.log_step_size_avg
        steps = np.exp(np.full_like(logs, np.median(logs)) if self.chains >= MANY_CHAINS else logs)
        return state._replace(chains=self.split(every._replace(tuning=_fresh_tuning(steps))))

    def retuned(self, state: MCMCState) -> MCMCState:
        return self.after_warmup(state)._replace(tuning=self.rewhitened(state))
