"""The draws that code makes. Like all others they are addressed: by the key, the step, a name and the agent."""

from typing import Any

import numpy as np

from ..model import families
from ..model.distributions import Distribution
from ..native import generator


def addressed_uniforms(key: np.ndarray, step: int, name: str, turn: int, uids: np.ndarray) -> np.ndarray:
    key_word, name_word = (generator.joined(*np.asarray(x, np.uint64)[:, None]) for x in (key, generator.address(name)))
    seed = generator.child(generator.child(generator.scrambled(key_word), np.array([step], np.uint64)), name_word)
    return generator.uniform(
        generator.child(generator.child(seed, np.array([turn], np.uint64)), uids.astype(np.uint64))
    )


def quantiles(distribution: Distribution, args: list[Any], u: np.ndarray) -> np.ndarray:
    """Raises if the arguments are out of range."""
    from scipy import special

    with np.errstate(all="ignore"):
        law = distribution.family.of(distribution.names, args)
        if isinstance(law, families.Bernoulli):
            draws = np.where((law.p >= 0) & (law.p <= 1), u < law.p, np.nan)
        elif isinstance(law, families.Choice):
            draws = law.values[np.minimum(np.searchsorted(np.cumsum(law.p), u), len(law.p) - 1)]
        elif isinstance(law, families.Gamma):
            draws = special.gammaincinv(law.shape, u) * law.scale
        elif isinstance(law, families.Beta):
            draws = special.betaincinv(law.a, law.b, u)
        elif isinstance(law, families.Weibull):
            draws = law.scale * (-np.log1p(-u)) ** (1 / law.shape)
        elif isinstance(law, families.Uniform | families.Constant):
            draws = getattr(law, "low", law.mean) + getattr(law, "width", 0.0) * u
        else:
            draws = _count_quantiles(law, u) if law.is_count else law.from_normal(special.ndtri(u))
    if np.isnan(draws).any():
        raise ValueError(
            f"The arguments of ss.{law.name} are NaN or out of range, for some of those that it is drawn for."
        )
    return draws.astype(bool) if isinstance(law, families.Bernoulli) else draws


def _count_quantiles(law: Any, u: np.ndarray) -> np.ndarray:
    from scipy import stats

    if isinstance(law, families.Poisson):
        return stats.poisson.ppf(u, law.mean)
    if isinstance(law, families.Binomial):
        return stats.binom.ppf(u, law.n, law.p)
    return stats.nbinom.ppf(u, law.n, law.n / (law.n + law.mean))
