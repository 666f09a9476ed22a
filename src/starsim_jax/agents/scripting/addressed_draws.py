"""The draws that code makes. Like all others they are addressed: by the key, the step, a name and the agent."""

from typing import Any

import numpy as np

from ...backend.native import generator
from ...model import families
from ...model.distributions import Distribution


def addressed_uniforms(key: np.ndarray, step: int, name: str, turn: int, uids: np.ndarray) -> np.ndarray:
    key_word, name_word = (generator.joined(*np.asarray(x, np.uint64)[:, None]) for x in (key, generator.address(name)))
    seed = generator.child(generator.child(generator.scrambled(key_word), np.array([step], np.uint64)), name_word)
    return generator.uniform(
        generator.child(generator.child(seed, np.array([turn], np.uint64)), uids.astype(np.uint64))
    )


def quantiles(distribution: Distribution, args: list[Any], u: np.ndarray) -> np.ndarray:
    """A distribution's quantiles at the uniform draws `u`. Raises if its arguments are out of range."""
    from scipy import special

    with np.errstate(all="ignore"):
        dist = distribution.family.of(distribution.names, args)
        if isinstance(dist, families.Bernoulli):
            draws = np.where((dist.p >= 0) & (dist.p <= 1), u < dist.p, np.nan)
        elif isinstance(dist, families.Choice):
            draws = dist.values[np.minimum(np.searchsorted(np.cumsum(dist.p), u), len(dist.p) - 1)]
        elif isinstance(dist, families.Gamma):
            draws = special.gammaincinv(dist.shape, u) * dist.scale
        elif isinstance(dist, families.Beta):
            draws = special.betaincinv(dist.a, dist.b, u)
        elif isinstance(dist, families.Weibull):
            draws = dist.scale * (-np.log1p(-u)) ** (1 / dist.shape)
        elif isinstance(dist, families.Uniform | families.Constant):
            draws = getattr(dist, "low", dist.mean) + getattr(dist, "width", 0.0) * u
        else:
            draws = _count_quantiles(dist, u) if dist.is_count else dist.from_normal(special.ndtri(u))
    if np.isnan(draws).any():
        raise ValueError(
            f"The arguments of ss.{dist.name} are NaN or out of range, for some of those that it is drawn for."
        )
    return draws.astype(bool) if isinstance(dist, families.Bernoulli) else draws


def _count_quantiles(dist: Any, u: np.ndarray) -> np.ndarray:
    from scipy import stats

    if isinstance(dist, families.Poisson):
        return stats.poisson.ppf(u, dist.mean)
    if isinstance(dist, families.Binomial):
        return stats.binom.ppf(u, dist.n, dist.p)
    return stats.nbinom.ppf(u, dist.n, dist.n / (dist.n + dist.mean))
