"""ChEES-HMC (Hoffman, Radul and Sountsov, 2021): many chains that all take the same number of leapfrog steps.

None waits for another, as they do under NUTS. Together they learn the step size, from the harmonic mean of their
chances of acceptance, and the trajectory's length, by climbing the change in their squared distances from the mean.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float

from ...backend.arrays import Value
from ...backend.devices import on_every, split_between
from ...errors import checked_options, whole_number
from ..density import LogDensity
from ..fit_target import Fittable
from ..posterior import Observations
from .chains import LONGEST_ROUND, Draws, MCMCState
from .diagnostics import MANY_CHAINS
from .hamiltonian import Coordinates, Hamiltonian, deviations
from .leapfrog import DIVERGENT, GOLDEN

# How fast the logarithms of the step and of the length are learnt, and how fast their averages forget.
_RATES, _FORGETTING = np.array([0.3, 0.04]), 0.05


class Ensemble(NamedTuple):
    """The state of all the ChEES chains.

    Attributes:
        logs: The logs of the step size and of the longest trajectory.
        mean_logs: Their moving averages, which are used after warm-up.
        square: The mean squared gradient of the trajectory's length.
        jitter: The share of that length that the last iteration took.
    """

    x: Float[Value, "chains size"]
    log_density: Float[Value, " chains"]
    gradient: Float[Value, "chains size"]
    logs: Float[Value, "2"]
    mean_logs: Float[Value, "2"]
    square: Value
    jitter: Value
    key: Value
    iteration: Value


class ChEES(Hamiltonian):
    """ChEES-HMC, `method='chees'`."""

    name, label, is_vectorised = "chees", "ChEES", True
    too_long = "max_leapfrogs=, so the chains move slowly. Raise it, or use method='nuts'."

    @checked_options("the 'chees' method")
    def __init__(
        self,
        sim: Fittable,
        density: LogDensity,
        seed: int,
        /,
        chains: int = 256,
        draws: int = 100,
        warmup: int = 300,
        target_accept: float = 0.8,
        max_leapfrogs: int = 256,
    ) -> None:
        super().__init__(sim, density, seed)
        self.set_up(whole_number(chains, "chains= of method='chees'", least=MANY_CHAINS), draws, warmup, target_accept)
        self.most_leapfrogs = whole_number(max_leapfrogs, "max_leapfrogs=")

    def _trajectory(
        self,
        observations: Observations,
        coordinates: Coordinates,
        now: Ensemble,
        momentum: Value,
        step: Value,
        count: Value,
    ) -> Any:
        root, _, recentring = coordinates
        both = split_between(self.posterior.devices, self.value_and_grad(observations, recentring))

        def leapfrog(_: Value, state: Any) -> Any:
            x, momentum, _, gradient = state
            momentum += step / 2 * gradient @ root
            x += step * momentum @ root.T
            # A chain that has diverged is run where it began, since a run that fails takes the longest.
            is_lost = ~jnp.isfinite(x).all(1)
            log_density, gradient = both(jnp.where(is_lost[:, None], now.x, x))
            return x, momentum + step / 2 * gradient @ root, jnp.where(is_lost, -jnp.inf, log_density), gradient

        return lax.fori_loop(0, count, leapfrog, (now.x, momentum, now.log_density, now.gradient))

    def _one(
        self, observations: Observations, coordinates: Coordinates, adapt: Value, now: Ensemble
    ) -> tuple[Ensemble, Draws]:
        inverse, key = coordinates.inverse, jax.random.fold_in(jax.random.wrap_key_data(now.key), now.iteration)
        step, longest = jnp.exp(jnp.where(adapt, now.logs, now.mean_logs))
        jitter, (first, second) = (now.jitter + GOLDEN) % 1, jax.random.split(key)
        count = jnp.clip(jnp.ceil(jitter * longest / step), 1, self.most_leapfrogs).astype(int)
        momentum = jax.random.normal(first, now.x.shape, now.x.dtype)
        x, last, log_density, gradient = self._trajectory(observations, coordinates, now, momentum, step, count)
        gain = log_density - now.log_density - (last**2 - momentum**2).sum(1) / 2
        is_divergent = ~(gain > -DIVERGENT)
        chance = jnp.where(is_divergent, 0.0, jnp.exp(jnp.minimum(gain, 0)))
        is_accepted = jax.random.uniform(second, chance.shape, chance.dtype) < chance

        before, after = ((each - now.x.mean(0)) @ inverse.T for each in (now.x, x))
        slopes = ((after**2).sum(1) - (before**2).sum(1)) * (after * last).sum(1) * jitter
        slope = jnp.where(is_divergent, 0.0, chance * slopes).sum() / (chance.sum() + 1e-9)
        square = 0.95 * now.square + 0.05 * slope**2
        uphill = slope / jnp.sqrt(square / (1 - 0.95 ** (now.iteration + 1)) + 1e-20)
        # One chain that is stuck shortens the step a little, and not to nothing.
        shortfall = 1 / (1 / jnp.maximum(chance, 0.02)).mean() - self.target
        log_step, log_length = now.logs + _RATES * jnp.stack([shortfall, uphill])
        logs = jnp.stack([log_step, jnp.clip(log_length, log_step, log_step + np.log(self.most_leapfrogs))])
        learnt = logs, now.mean_logs + _FORGETTING * (logs - now.mean_logs), square
        learnt = (jnp.where(adapt, new, old).astype(old.dtype) for new, old in zip(learnt, now[3:6], strict=True))  # type: ignore[assignment]

        moved = (
            jnp.where(is_accepted, new.T, old.T).T for new, old in zip((x, log_density, gradient), now, strict=False)
        )
        now = Ensemble(*moved, *learnt, jitter, now.key, now.iteration + 1)  # type: ignore[call-arg]
        draws = jax.vmap(lambda y: self.recorded(coordinates.recentring, adapt, y))(now.x)
        return now, dict(x=draws, diverging=is_divergent, n_steps=jnp.full(self.chains, count))

    def iterate(
        self, observations: Observations, chain: Ensemble, coordinates: Coordinates, count: Value, adapt: Value
    ) -> Any:
        def one(index: Value, carry: tuple[Ensemble, Draws]) -> tuple[Ensemble, Draws]:
            now, row = self._one(observations, coordinates, adapt, carry[0])
            return now, jax.tree.map(lambda column, values: column.at[:, index].set(values), carry[1], row)

        rows = (self.chains, LONGEST_ROUND)
        size = chain.x.shape[1]
        empty = dict(x=jnp.zeros((*rows, size)), diverging=jnp.zeros(rows, bool), n_steps=jnp.zeros(rows, int))
        return on_every(self.posterior.devices, lax.fori_loop(0, count, one, (chain, empty)))

    def blank(self) -> Ensemble:
        x, zero = np.zeros((self.chains, self.posterior.space.size), self.dtype), np.zeros((), self.dtype)
        logs = np.log([0.3, 2.0]).astype(self.dtype)
        return Ensemble(x, x[:, 0], x, logs, logs, zero, zero, np.zeros(2, np.uint32), np.int32(0))

    def retuned(self, state: MCMCState) -> MCMCState:
        """The covariance of the draws, with its correlations shrunk while they are few."""
        root, inverse, recentring = state.tuning
        z = deviations(state.draws["x"]) @ inverse.T
        covariance, trust = z.T @ z / (len(z) - self.chains), len(z) / (len(z) + 2 * len(root) + 5)
        shrunk = trust * covariance + np.diag((1 - trust) * np.diag(covariance) + 1e-6)
        return state._replace(tuning=self.coordinates(root @ np.linalg.cholesky(shrunk), recentring))
