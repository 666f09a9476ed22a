"""The distribution of a sum of independent delays, for uses that need only its moments and distribution function."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from ..backend.arrays import Value
from . import families
from .families import Family

# The convolution is on so many cells, up to so many standard deviations above the mean.
_CELLS, _REACH = 1024, 12
_RANDOM = ("lognormal", "gamma", "erlang", "weibull", "expon", "uniform", "normal")
_BY_NAME = {x.name: x for x in vars(families).values() if getattr(x, "name", None) in (*_RANDOM, "constant")}


def require_summable(parts: Iterable[type[Family]], what: str) -> None:
    names = {each.name for each in parts}
    if not names <= _BY_NAME.keys() or names.isdisjoint(_RANDOM):
        raise ValueError(
            f"A sum as {what} must be of continuous distributions, with any fixed times, and not of "
            f"{' and '.join(f'ss.{name}' for name in sorted(names))}."
        )


class SumOfDelays(Family):
    """Each part is a factor and a distribution."""

    name = "sum"

    def __init__(self, parts: Sequence[tuple[Value, Family]]) -> None:
        self.fixed = sum(factor * each.mean for factor, each in parts if isinstance(each, families.Constant))
        self.random = [(factor, each) for factor, each in parts if not isinstance(each, families.Constant)]
        self.mean = sum(factor * each.mean for factor, each in parts)
        self.variance = sum(factor**2 * each.variance for factor, each in parts)

    @staticmethod
    def names_of(position: int, family: type[Family], names: Iterable[str]) -> list[str]:
        """What `of` calls a part's factor and its arguments."""
        return [f"{position} {family.name}.{name}" for name in ("factor", *names)]

    @classmethod
    def of(cls, names: Iterable[str], args: Iterable[Value]) -> Any:
        parts = dict[str, dict[str, Value]]()
        for (part, name), value in zip((each.split(".") for each in names), args, strict=True):
            parts.setdefault(part, {})[name] = value
        return cls([(own.pop("factor"), _BY_NAME[part.split()[1]](**own)) for part, own in parts.items()])

    def cdf(self, x: Value) -> Value:
        x, mean = x - self.fixed, self.mean - self.fixed
        if len(self.random) == 1:
            return self.random[0][1].cdf(x / self.random[0][0])
        width = lax.stop_gradient(jnp.asarray(mean + _REACH * self.variance**0.5)) / _CELLS
        # Each part is rounded to the nearest multiple of the width.
        edges = (np.arange(_CELLS) + 0.5).reshape((-1,) + (1,) * width.ndim) * width
        masses = (jnp.diff(each.cdf(edges / factor), axis=0, prepend=0.0) for factor, each in self.random)
        size = _CELLS * len(self.random)
        spectrum = functools.reduce(operator.mul, (jnp.fft.rfft(each, size, 0) for each in masses))
        table = jnp.fft.irfft(spectrum, size, 0)[:_CELLS].cumsum(0)
        place, groups = x / width - 0.5, np.indices(width.shape)
        below = jnp.clip(place, 0, _CELLS - 2).astype(int)
        low, high = table[(below, *groups)], table[(below + 1, *groups)]
        within = jnp.where(place < 0, low * (2 * place + 1), low + (high - low) * jnp.minimum(place - below, 1))
        # Far out, a long sum is one long part, beside usual ones.
        tail = sum(1 - each.cdf((x - mean) / factor + each.mean) for factor, each in self.random)
        return jnp.clip(jnp.where(place > _CELLS - 1, jnp.maximum(within, 1 - tail), within), 0.0, 1.0)
