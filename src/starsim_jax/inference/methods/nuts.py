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
from ..horizon import Horizon
from ..posterior import Observations
from .chains import LONGEST_ROUND, Draws, MCMCState
from .diagnostics import MANY_CHAINS, shortfall
from .hamiltonian import Coordinates, Hamiltonian, correction, deviations
from .leapfrog import GOLDEN, Trail, halving_leapfrog
from .method_base import MethodResult

USUAL_DRAWS, MOST_DRAWS, MOST_WARMUP = 1000, 5000, 1000
# The curvature is a good first covariance, so warm-up only has to reach the posterior's mass and check it.
_SHORTEST_WARMUP = (15, False), (85, True), (50, False)
# A covariance has settled when a window changes the standard deviation along no direction by more than this factor.
_SETTLED = 2.0
# Chains that need this many times their draws begin again with a shorter step, unless R-hat says that they are in
# different modes. Draws that diverged are never set aside, since that would hide what they warn of.
_STUCK, _APART, _SHORTENING, _MOST_FRESH_STARTS = 2.0, 1.5, 3.0, 2
# Each draw's step is up to this much shorter or longer, so that no length of trajectory keeps missing its U-turn.
_JITTER = 0.15
# From this size on, reading the matrix is much of a leapfrog, and in single precision takes half as long.
_LARGE = 300


class DualAveraging(NamedTuple):
    """The state of dual averaging, with the fields of BlackJAX's."""

    log_step_size: Value
    log_step_size_avg: Value
    step: Value
    avg_error: Value
    mu: Value


class NUTSChain(NamedTuple):
    """A chain in the sampler's own coordinates."""

    x: Float[Value, " size"]
    log_density: Value
    gradient: Float[Value, " size"]
    tuning: DualAveraging
    key: Value
    iteration: Value


def _fresh_tuning(steps: np.ndarray) -> DualAveraging:
    logs = np.log(steps)
    return DualAveraging(logs, logs, np.ones_like(logs, np.int32), 0 * logs, logs)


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
        draws: int | None = None,
        warmup: int | None = None,
        target_accept: float | None = None,
        max_depth: int = 10,
    ) -> None:
        super().__init__(sim, density, seed)
        self.chooses_draws, self.chooses_warmup, self.chooses_step = (
            draws is None,
            warmup is None,
            target_accept is None,
        )
        draws, warmup = USUAL_DRAWS if draws is None else draws, MOST_WARMUP if warmup is None else warmup
        self.set_up(chains, draws, warmup, 0.8 if target_accept is None else target_accept)
        self.depth = whole_number(max_depth, "max_depth=")
        self.most_leapfrogs, self.is_vectorised = 2**self.depth - 1, is_accelerated() or len(density.devices) > 1

    @functools.cached_property
    def horizon(self) -> Horizon:
        return self.posterior.horizon

    def planned(self, state: MCMCState) -> MCMCState:
        return (
            super()
            .planned(state)
            ._replace(
                windows=_SHORTEST_WARMUP if self.chooses_warmup else None, most=MOST_DRAWS if self.chooses_draws else 0
            )
        )

    def _kernel(self, observations: Observations, coordinates: Coordinates) -> Any:
        """A function from a chain, a key and a step size to the chain's next position, and a row of statistics."""
        from blackjax.mcmc import hmc, metrics, nuts

        root = coordinates.root
        root = root.astype(np.float32) if len(root) >= _LARGE and not self.is_vectorised else root

        def force(gradient: Value) -> Value:
            return (gradient.astype(root.dtype) @ root).astype(self.dtype)

        integrator = halving_leapfrog(
            self.value_and_grad(observations, coordinates.recentring),
            lambda momentum: (root @ momentum.astype(root.dtype)).astype(self.dtype),
            force,
        )
        kernel = nuts.build_kernel(lambda *_: integrator)
        metric = whole = metrics.default_metric(jnp.ones(len(root), self.dtype))
        if (is_own := observations.is_own) is not None:
            # A walk's steps after the stop feel no force, so any momentum of theirs would put off the U-turn.
            metric = whole._replace(sample_momentum=lambda key, x: is_own * whole.sample_momentum(key, x))

        def moved(chain: NUTSChain, key: Value, step: Value) -> Any:
            trail = Trail(chain.gradient, force(chain.gradient), jnp.zeros((), int), jnp.array(False))
            state = hmc.HMCState(chain.x, chain.log_density, trail)
            (x, log_density, trail), info = kernel(key, state, None, step, metric, self.depth)
            left, right = (
                info.trajectory_leftmost_state.logdensity_grad,
                info.trajectory_rightmost_state.logdensity_grad,
            )
            is_divergent = info.is_divergent & ~(left.is_irreversible | right.is_irreversible)
            row = dict(force=trail.force, diverging=is_divergent, n_steps=left.leapfrogs + right.leapfrogs)
            return chain._replace(x=x, log_density=log_density, gradient=trail.gradient), info.acceptance_rate, row

        return moved

    def _iterate(
        self, observations: Observations, chain: NUTSChain, coordinates: Coordinates, count: Value, adapt: Value
    ) -> Any:
        from blackjax.adaptation.step_size import dual_averaging_adaptation

        # The first step is near the right one, so it is explored more gently than Stan does.
        moved, tune = self._kernel(observations, coordinates), dual_averaging_adaptation(self.target, gamma=0.2)[1]

        def one(index: Value, carry: tuple[NUTSChain, Draws]) -> tuple[NUTSChain, Draws]:
            chain, draws = carry
            key = jax.random.fold_in(jax.random.wrap_key_data(chain.key), chain.iteration)
            log_step = jnp.where(adapt, chain.tuning.log_step_size, chain.tuning.log_step_size_avg)
            jitter = _JITTER * (2 * (chain.iteration.astype(self.dtype) * GOLDEN % 1) - 1)
            chain, accepted, row = moved(chain, key, jnp.exp(log_step + jitter))
            tuned = DualAveraging(*tune(chain.tuning, accepted))
            tuning = jax.tree.map(lambda new, old: jnp.where(adapt, new, old), tuned, chain.tuning)
            row["x"] = self.recorded(coordinates.recentring, adapt, chain.x)
            draws = jax.tree.map(lambda column, value: column.at[index].set(value), draws, row)
            return chain._replace(tuning=tuning, iteration=chain.iteration + 1), draws

        rows, vectors = LONGEST_ROUND, jnp.zeros((LONGEST_ROUND, len(chain.x)))
        empty = dict(x=vectors, force=vectors, diverging=jnp.zeros(rows, bool), n_steps=jnp.zeros(rows, int))
        return jax.lax.fori_loop(0, count, one, (chain, empty))

    def iterate(
        self, observations: Observations, chain: NUTSChain, coordinates: Coordinates, count: Value, adapt: Value
    ) -> Any:
        shared, devices = (coordinates, count, adapt), self.posterior.devices
        if not self.is_vectorised:
            return one_loop(self._iterate, observations, chain, *shared)
        return on_every(devices, split_between(devices, lambda own: self._iterate(observations, own, *shared))(chain))

    def _joined(self, chains: list[NUTSChain]) -> NUTSChain:
        return chains[0] if self.is_vectorised else jax.tree.map(lambda *each: np.stack(each), *chains)

    def blank(self) -> NUTSChain:
        count, x = self.chains, np.zeros((self.chains, self.posterior.space.size), self.dtype)
        tuning = _fresh_tuning(np.full(count, x.shape[1] ** -0.25, self.dtype))
        return NUTSChain(x, x[:, 0], x, tuning, np.zeros((count, 2), np.uint32), np.zeros(count, np.int32))

    def after_warmup(self, state: MCMCState) -> MCMCState:
        """A step longer than most was learnt by luck. Many chains share one, since all wait for the shortest."""
        every = self._joined(state.chains)
        logs = every.tuning.log_step_size_avg
        logs = np.full_like(logs, np.median(logs)) if self.chains >= MANY_CHAINS else np.minimum(logs, np.median(logs))
        return state._replace(chains=self.split(every._replace(tuning=_fresh_tuning(np.exp(logs)))))

    def retuned(self, state: MCMCState) -> MCMCState:
        if any("force" not in each for each in state.rounds):
            # The window began under an earlier release, which kept no gradients.
            return state
        (root, inverse, recentring), draws = state.tuning, state.draws
        scales, directions = correction(deviations(draws["x"]) @ inverse.T, deviations(draws["force"]))
        state = self.after_warmup(state)._replace(tuning=self.coordinates(root @ (directions * scales), recentring))
        if not state.windows or abs(np.log(scales)).max() < np.log(_SETTLED):
            return state
        *done, last = state.windows
        length = min(2 * done[-1][0], MOST_WARMUP - sum(each for each, _ in state.windows))
        return state._replace(windows=(*done, (length, True), last)) if length else state

    def continued(self, state: MCMCState) -> MCMCState:
        mixing = self.mixing(state)
        factor, r_hat = shortfall(self.chains, mixing), max(row["r_hat"] for row in mixing.values())
        # Chains this far short have stuck where the step is too long. Their draws count as warm-up.
        is_stuck = factor > _STUCK and r_hat < _APART and self.chooses_step and not state.draws["diverging"].any()
        if is_stuck and state.windows and self._fresh_starts(state) < _MOST_FRESH_STARTS:
            every = self._joined(state.chains)
            every = every._replace(tuning=_fresh_tuning(np.exp(every.tuning.log_step_size_avg) / _SHORTENING))
            windows = *state.windows, (state.taken, False)
            return state._replace(
                chains=self.split(every), windows=windows, stage=len(windows), rounds=(), wanted=self.wanted
            )
        # Half as many again, unless even the most would be far from enough.
        if not 1 < factor < 2 * state.most / state.wanted:
            return state._replace(most=0)
        return state._replace(wanted=min(state.wanted * 3 // 2, state.most))

    def _fresh_starts(self, state: MCMCState) -> int:
        """How often the draws began again. Each adds a window that estimates nothing to the usual two."""
        return max(sum(not estimates for _, estimates in state.windows or ()) - 2, 0)

    def diagnose(self, state: MCMCState, draws: Draws) -> MethodResult:
        count = self._fresh_starts(state)
        note = f"the chains mixed slowly at first, so they began again with steps {_SHORTENING**count:g} times shorter"
        return super().diagnose(state, draws)._replace(notes=(note,) if count else ())
