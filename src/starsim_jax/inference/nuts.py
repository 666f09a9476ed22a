"""The No-U-Turn sampler of BlackJAX, with chains on the cores and a warm-up that they share.

Each chain starts near a mode found by BFGS from its own scattered point. The sampler moves in coordinates whitened
by the posterior's covariance: at first that of BFGS, and then that of all the chains, over Stan's doubling windows.
"""

import functools
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..arrays import Value
from ..errors import checked_options
from ..model.distributions import whole_number
from ..settings import require_memory
from ..solvers.loops import one_loop
from ..workers import Workers, workers
from .density import LogDensity
from .losses import numpy_loss
from .optimisers import Loss, descend, starting_points

# The most iterations in one compiled call, and about how long a call may keep Ctrl-C and the progress bar waiting.
_CHUNK, _PATIENCE = 250, 0.25


class Draws(NamedTuple):
    """Arrays whose first axes are (chains, draws)."""

    x: Value
    is_divergent: Value
    leapfrogs: Value


class Chain(NamedTuple):
    """A chain in unconstrained coordinates. `tuning` is the state of dual averaging, which holds the step size."""

    x: Value
    log_density: Value
    gradient: Value
    tuning: Any
    key: Value
    iteration: Value


def _iterate(
    density: LogDensity, depth: int, target: float, chain: Chain, whitening: Any, count: Value, adapt: Value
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
        state, info = kernel(key, state, lambda z: density(chain.x + root @ z), step, jnp.ones_like(chain.x), depth)
        tuning = jax.tree.map(
            lambda a, b: jnp.where(adapt, a, b), tune(chain.tuning, info.acceptance_rate), chain.tuning
        )
        x = chain.x + root @ state.position
        row = Draws(x, info.is_divergent, info.num_integration_steps)
        draws = jax.tree.map(lambda column, value: column.at[index].set(value), draws, row)
        return Chain(
            x, state.logdensity, state.logdensity_grad @ inverse, tuning, chain.key, chain.iteration + 1
        ), draws

    empty = Draws(jnp.zeros((_CHUNK, len(chain.x))), jnp.zeros(_CHUNK, bool), jnp.zeros(_CHUNK, int))
    return jax.lax.fori_loop(0, count, one, (chain, empty))


def _fresh_tuning(step: float, dtype: Any) -> Any:
    from blackjax.adaptation.step_size import DualAveragingAdaptationState

    log_step = np.log(step).astype(dtype)
    return DualAveragingAdaptationState(
        log_step, log_step, np.int32(1), dtype.type(0), log_step + np.log(dtype.type(10))
    )


def _windows(warmup: int) -> list[tuple[int, bool]]:
    """The lengths of the stages of warm-up, and whether each ends by estimating the covariance."""
    if warmup < 20:
        return [(warmup, False)]
    first, last, size = (75, 100, 25) if warmup >= 300 else (warmup * 15 // 100, warmup // 5, warmup // 5)
    left, sizes = warmup - first - last, []
    while left:
        sizes.append(left if left < 3 * size else size)
        left, size = left - sizes[-1], 2 * size
    return [(first, False), *((size, True) for size in sizes), (last, False)]


def _rewhitened(root: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The whitening for the covariance within the chains, with its correlations shrunk while draws are few."""
    chains, draws, size = positions.shape
    z = np.linalg.solve(root, (positions - positions.mean(1, keepdims=True)).reshape(-1, size).T)
    covariance, trust = z @ z.T / (chains * (draws - 1)), chains * draws / (chains * draws + 2 * size + 5)
    return root @ np.linalg.cholesky(trust * covariance + np.diag((1 - trust) * np.diag(covariance) + 1e-6))


def _starts(
    density: LogDensity, loss: Loss, count: int, rng: np.random.Generator, team: Workers
) -> tuple[list[Any], Any]:
    optima = [descend(loss, x, team, "BFGS", 300) for x in starting_points(density, loss, count, rng)]
    best, size = min(optima, key=lambda optimum: optimum.loss), density.space.size
    variances, directions = np.linalg.eigh(np.nan_to_num(best.inverse_hessian))
    root = directions * np.sqrt(np.clip(variances, 1e-14, 9.0))
    starts = []
    for optimum in optima:
        # A mode this far below the best holds no posterior mass. Modes nearer to it are kept, for R-hat to find.
        mode = optimum if optimum.loss < best.loss + 20 + size else best
        offset = 2 * root @ rng.standard_normal(size)
        while loss(mode.x + offset)[0] > mode.loss + 20 + 4 * size:
            offset /= 2
        starts.append(mode.x + offset)
    return starts, root


@checked_options("the 'nuts' method")
def nuts(
    density: LogDensity,
    seed: int,
    verbose: bool,
    /,
    chains: int = 4,
    draws: int = 1000,
    warmup: int = 1000,
    target_accept: float = 0.8,
    max_depth: int = 10,
) -> tuple[Draws, int]:
    """The draws, and the most leapfrog steps that one could take."""
    chains, draws = whole_number(chains, "chains="), whole_number(draws, "draws=", least=4)
    warmup, max_depth = whole_number(warmup, "warmup=", least=0), whole_number(max_depth, "max_depth=")
    if not 0 < target_accept < 1:
        raise ValueError(f"target_accept= must be between 0 and 1, not {target_accept}.")
    size, dtype = density.space.size, density.initial.dtype
    what = f"{chains:,} chains of {draws:,} draws of {size:,} values"
    require_memory(4 * chains * (draws + warmup) * (size + 2) + 8 * size**2, what, "Take fewer draws")
    rng = np.random.default_rng(seed)

    def chain_at(x: np.ndarray, loss: float, gradient: np.ndarray) -> Chain:
        key = rng.integers(2**32, size=2, dtype=np.uint32)
        return Chain(
            x.astype(dtype), dtype.type(-loss), -gradient.astype(dtype), _fresh_tuning(0.5, dtype), key, np.int32(0)
        )

    with workers("NUTS (compiling)", chains * (warmup + draws), verbose) as team:
        sampler = jax.jit(functools.partial(one_loop, functools.partial(_iterate, density, max_depth, target_accept)))
        example = chain_at(np.zeros(size), 0.0, np.zeros(size)), (np.eye(size, dtype=dtype),) * 2, 0, True
        # The sampler compiles on another core while the modes are found.
        compiling = team.pool.submit(sampler.lower(*example).compile)
        loss = numpy_loss(lambda x: -density(x), density.initial)
        starts, root = _starts(density, loss, chains, rng, team)
        states, compiled = [chain_at(x, *loss(x)) for x in starts], compiling.result()
        team.bar.set_description("NUTS", refresh=False)
        team.bar.reset()
        for count, estimates in [*_windows(warmup), (draws, None)]:
            whitening = root.astype(dtype), np.linalg.inv(root).astype(dtype)
            advance = functools.partial(_advance, compiled, whitening, count, estimates is not None, team)
            states, taken = map(list, zip(*team.map(advance, states), strict=True))
            sample = jax.tree.map(lambda *columns: np.stack(columns), *taken)
            if estimates:
                root = _rewhitened(root, sample.x.astype(float))
                steps = [float(np.exp(state.tuning.log_step_size_avg)) for state in states]
                states = [x._replace(tuning=_fresh_tuning(step, dtype)) for x, step in zip(states, steps, strict=True)]
    return sample, 2**max_depth - 1


def _advance(
    compiled: Any, whitening: Any, total: int, adapt: bool, team: Workers, chain: Chain
) -> tuple[Chain, Draws]:
    """Take `total` iterations, in calls short enough to interrupt. How they are split does not change the draws."""
    pieces: list[Draws] = []
    count = 1
    while total or not pieces:
        count, began = min(count, total), time.perf_counter()
        chain, draws = jax.device_get(compiled(chain, whitening, count, adapt))
        pieces.append(Draws(*(column[:count] for column in draws)))
        team.tick(count)
        total -= count
        count = int(np.clip(count * _PATIENCE / (time.perf_counter() - began + 1e-9), 1, min(8 * count + 1, _CHUNK)))
    return chain, Draws(*map(np.concatenate, zip(*pieces, strict=True)))
