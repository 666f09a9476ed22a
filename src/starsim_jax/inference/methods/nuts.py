"""The No-U-Turn sampler of BlackJAX.

Each chain starts near a mode found by BFGS from its own scattered point. The sampler moves in coordinates whitened
by the posterior's covariance: at first that of BFGS, and then that of all the chains, over Stan's doubling windows.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...arrays import Value
from ...errors import checked_options
from ...model.distributions import whole_number
from ...solvers.loops import one_loop
from ...workers import Workers
from ..density import LogDensity
from ..posterior import Evidence
from ..target import Fittable
from .base import Outcome, random_keys
from .chains import LONGEST_ROUND, Chains, Draws, Sampling
from .diagnostics import mixing_problems
from .losses import Loss, numpy_loss
from .optimisers import descend, starting_points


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


def _fresh_tuning(step: float, dtype: Any) -> Any:
    from blackjax.adaptation.step_size import DualAveragingAdaptationState

    log_step = np.log(step).astype(dtype)
    return DualAveragingAdaptationState(
        log_step, log_step, np.int32(1), dtype.type(0), log_step + np.log(dtype.type(10))
    )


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


class NUTS(Chains):
    """The tuning is the matrix that takes whitened coordinates to the chains', and its inverse."""

    name, label = "nuts", "NUTS"
    posterior: LogDensity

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
        density.require_likelihood("method='nuts'")
        self.set_lengths(chains, draws, warmup, density.space.size + 2)
        if not 0 < target_accept < 1:
            raise ValueError(f"target_accept= must be between 0 and 1, not {target_accept}.")
        self.target, self.depth = target_accept, whole_number(max_depth, "max_depth=")
        self.dtype, self.evidence = density.initial.dtype, jax.device_put(density.evidence)

    def _chain_at(self, x: np.ndarray, loss: float, gradient: np.ndarray, key: np.ndarray) -> Chain:
        dtype = self.dtype
        return Chain(
            x.astype(dtype), dtype.type(-loss), -gradient.astype(dtype), _fresh_tuning(0.5, dtype), key, np.int32(0)
        )

    def _whitening(self, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return root.astype(self.dtype), np.linalg.inv(root).astype(self.dtype)

    def begun(self, team: Workers) -> tuple[list[Chain], Any]:
        density, rng, size = self.posterior, np.random.default_rng(self.seed), self.posterior.space.size

        def compiling() -> Any:
            """On another core, while the modes are found."""
            iterate = functools.partial(_iterate, density, self.depth, self.target)
            chain = self._chain_at(np.zeros(size), 0.0, np.zeros(size), np.zeros(2, np.uint32))
            example = self.evidence, chain, self._whitening(np.eye(size)), 0, True
            return team.pool.submit(jax.jit(functools.partial(one_loop, iterate)).lower(*example).compile)

        sampler = density.once(("nuts", self.depth, self.target), compiling)
        loss = numpy_loss(density, priors=True, jacobian=True)
        starts, root = _starts(density, loss, self.chains, rng, team)
        self._compiled = sampler.result()
        return [self._chain_at(x, *loss(x), random_keys(rng)) for x in starts], self._whitening(root)

    def advanced(self, chain: Chain, tuning: Any, count: int, is_warming: bool, team: Workers) -> tuple[Chain, Draws]:
        chain, draws = jax.device_get(self._compiled(self.evidence, chain, tuning, count, is_warming))
        return chain, {name: column[:count] for name, column in draws.items()}

    def retuned(self, state: Sampling) -> Sampling:
        root = _rewhitened(state.tuning[0].astype(float), state.draws["x"].astype(float))
        steps = [float(np.exp(chain.tuning.log_step_size_avg)) for chain in state.chains]
        chains = [
            x._replace(tuning=_fresh_tuning(step, self.dtype)) for x, step in zip(state.chains, steps, strict=True)
        ]
        return state._replace(chains=chains, tuning=self._whitening(root))

    def judged(self, state: Sampling, draws: Draws) -> Outcome:
        x, total = draws.pop("x"), draws["diverging"].size
        problems = mixing_problems(self.posterior, x)
        if divergences := int(draws["diverging"].sum()):
            problems.append(
                f"{divergences} of {total} draws diverged, so the posterior may be biased. Raise target_accept= "
                "towards 0.99, and give bounds that keep the parameters where the model can run."
            )
        if (cut_short := int((draws["n_steps"] >= 2**self.depth - 1).sum())) > total / 10:
            problems.append(f"{cut_short} of {total} draws stopped at max_depth=, so the chains move slowly. Raise it.")
        return Outcome(x, tuple(problems), stats=draws)
