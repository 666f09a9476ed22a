"""Random draws as JAX functions of a key, a moment and the names of what is drawn, with pathwise derivatives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..arrays import Value, share_of
from . import portable
from .call import Kernel
from .generator import address

# A binomial of this many trials is a Poisson: their chances differ by less than the mean over this number.
POISSON_TRIALS = 2.0**80
# About 50 microseconds' work, which is several times the cost of handing it to a waiting thread.
_DRAWS_FOR_A_THREAD = 1_500


class Stream(NamedTuple):
    """A run's key, as two 32-bit words, and a moment in the run: a step, a part of that, and a turn in that."""

    key: Value
    step: Value = 0
    part: Value = 0
    turn: Value = 0


def addresses(names: Sequence[str]) -> np.ndarray:
    return np.array([address(name) for name in names], np.uint32).reshape(-1, 2)


def _drawn(name: str, stream: Stream, rows: Value, *values: Value) -> Value:
    values = tuple(jnp.asarray(each, float) for each in values)
    output = jax.ShapeDtypeStruct(values[0].shape, values[0].dtype)
    kernel = Kernel(name, (output,), max(_DRAWS_FOR_A_THREAD // values[0].size, 1), getattr(portable, name))
    moment = jnp.stack([jnp.asarray(each).astype(jnp.uint32) for each in stream[1:]])
    return kernel(stream.key, moment, rows, *values)[0]


@jax.custom_jvp
def binomial(stream: Stream, rows: Value, n: Value, p: Value) -> Value:
    """Draws for `n` and `p` shaped (rows, columns), where `rows` holds each row's address. NaN for bad values.

    A whole number has no derivative, so a draw is given that of `mean + z * std`, with its own z held.
    """
    return _drawn("binomial", stream, rows, n, p)


@binomial.defjvp
def _with_z_held(primals: Any, tangents: Any) -> tuple[Value, Value]:
    (_, _, n, p), (_, _, dn, dp) = primals, tangents
    draws = binomial(*primals)
    half_excess = (draws - n * p) / 2
    return draws, dn * (p + share_of(half_excess, n)) + dp * (n + share_of(half_excess * (1 - 2 * p), p * (1 - p)))


@jax.custom_jvp
def gamma(stream: Stream, rows: Value, shape: Value) -> Value:
    """Draws of scale 1, laid out as those of `binomial` are."""
    return _drawn("gamma", stream, rows, shape)


@gamma.defjvp
def _with_quantile_held(primals: Any, tangents: Any) -> tuple[Value, Value]:
    draws = gamma(*primals)
    return draws, tangents[2] * jnp.where(draws > 0, lax.random_gamma_grad(primals[2], draws), 0.0)


class Multinomial(NamedTuple):
    """`n` people, shaped (rows, columns), each of whom takes one of the options, or none with the chance `staying`.

    Each option has a name and a chance. The chances and `staying` add to 1, or are in proportion to those that do.
    """

    n: Value
    names: Sequence[str]
    chances: Sequence[Value]
    staying: Value


Binomial = Callable[[Value, Value, Value], Value]


def poisson_split(mean: Value, name: str) -> Multinomial:
    return Multinomial(jnp.full(mean.shape, POISSON_TRIALS), [name], [mean / POISSON_TRIALS], None)


def multinomials(draw: Binomial, splits: Sequence[Multinomial]) -> list[list[Value]]:
    """How many take each option. `draw(rows, n, p)` is called once for all the first options, and so on."""
    left, taken = [split.n for split in splits], [[] for _ in splits]  # type: ignore[var-annotated]
    chances = list(map(_given_none_before, splits))
    for rank in range(max(map(len, chances), default=0)):
        active = [index for index, each in enumerate(chances) if rank < len(each)]
        names = [f"{splits[i].names[rank]} {row}" for i in active for row in range(len(left[i]))]
        n = jnp.concatenate([left[i] for i in active])
        p = jnp.concatenate([jnp.broadcast_to(chances[i][rank], left[i].shape) for i in active])
        ends = np.cumsum([len(left[i]) for i in active])[:-1]
        for i, draws in zip(active, jnp.split(draw(addresses(names), n, p), ends), strict=True):
            taken[i].append(draws)
            left[i] = left[i] - draws
    return taken


def multinomial(draw: Binomial, rows: Sequence[Value], n: Value, chances: Sequence[Value]) -> list[Value]:
    """The same for one split, in which nobody stays, with the addresses of each option's rows given."""
    taken = []
    for own, chance in zip(rows, _given_none_before(Multinomial(n, (), chances, 0.0)), strict=True):
        taken.append(draw(own, n, jnp.broadcast_to(chance, n.shape)))
        n = n - taken[-1]
    return taken


def _given_none_before(split: Multinomial) -> list[Value]:
    """Summing from the end makes the last chance exactly 1 where nobody stays."""
    if split.staying is None:
        return list(split.chances)
    rest, conditional = split.staying, []
    for chance in reversed(split.chances):
        rest = rest + chance
        conditional.append(jnp.where(rest == 0, 0.0, chance / jnp.where(rest == 0, 1.0, rest)))
    return conditional[::-1]
