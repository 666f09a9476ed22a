"""A delay's kernel: what each Legendre moment of the events in one step adds to each later step."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.polynomial import legendre

from ..backend.arrays import Value
from ..backend.elementwise import elementwise
from ..backend.small_product import small_product
from ..backend.stored import stored
from ..model import families
from ..program.nodes import Environment, evaluate
from ..program.outcome_timing import family_of, is_discrete, legendre_terms, lengths_of
from ..program.program import Delay
from .convolution import Kernel

# The lags about a delay's mean that are integrated finely. Beyond them, it is either over or smooth within a step.
_NEAR_MEAN = 4


def kernels(
    delay: Delay, env: Environment, dt: float, rank: int, moments: int, moments_out: int
) -> tuple[Kernel, Float[Array, "lags 2 *groups"]]:
    """The kernel; and what the next two moments, which are not counted, would add to each step's total."""
    if delay.kernels:
        return jnp.asarray(evaluate(delay.kernels[0], env)), jnp.asarray(evaluate(delay.kernels[1], env))
    overlaps = _wanted_overlaps(moments, moments_out)
    if is_discrete(delay):
        whole, fractions, chances = lengths_of(delay, env, dt, rank)
        terms = _summed(chances * (_lags(delay, rank) == whole), fractions, len(overlaps))
    else:
        # Integrating by parts needs only the distribution function, which is smooth even where the density is not.
        overlaps = -legendre.legder(overlaps, scl=2)
        terms = _integrals(delay, env, dt, rank, len(overlaps), 8 + moments)
    same, following = jnp.split(small_product(terms, overlaps.reshape(len(overlaps), -1)), 2, 1)
    both = stored(same + jnp.pad(following[:-1], [(1, 0)] + [(0, 0)] * (rank + 1)))
    return both[:, :-2].reshape(delay.lags, moments, moments_out, *both.shape[2:]), jax.lax.stop_gradient(both[:, -2:])


def exact_kernel(delay: Delay, env: Environment, dt: float, rank: int) -> Kernel:
    """The kernel of a delay that takes a few values: on each step's total, and then on its lateness for each."""
    whole, fraction, chance = lengths_of(delay, env, dt, rank)
    lags = _lags(delay, rank)
    carried = chance * (1.0 * (lags == whole + 1) - (lags == whole))
    evenly = (chance * (lags == whole) + fraction * carried).sum(1, keepdims=True)
    return jnp.concatenate([evenly, jnp.broadcast_to(carried, carried.shape[:2] + evenly.shape[2:])], 1)[:, :, None]


def _lags(delay: Delay, rank: int) -> np.ndarray:
    return np.arange(delay.lags).reshape((-1, 1) + (1,) * rank)


def _overlaps(moments: int) -> np.ndarray:
    """Legendre series in `2 f - 1`, shaped (term, landing, moment in, moment out), for a delay of whole steps and `f`.

    Events land in the step that the whole steps lead to, or in the one after.
    """
    nodes, weights = legendre.leggauss(2 * moments)

    def overlap(shift: float) -> np.ndarray:
        low, high = max(-1, -1 - 2 * shift), min(1, 1 - 2 * shift)
        x = low + (high - low) * (nodes + 1) / 2
        before, after = (legendre.legvander(each, moments - 1) for each in (x, x + 2 * shift))
        return (2 * np.arange(moments) + 1)[:, None] * (before.T * weights * (high - low) / 4) @ after

    values = np.array([[overlap(f), overlap(f - 1)] for f in (nodes + 1) / 2])
    return np.tensordot(np.linalg.inv(legendre.legvander(nodes, 2 * moments - 1)), values, 1)


@functools.cache
def _wanted_overlaps(moments: int, moments_out: int) -> np.ndarray:
    """Those of the kernel, and then of the next two moments, along the last axis; without the terms that are zero."""
    overlaps = _overlaps(moments + 2)[: moments + max(moments_out, 3)]
    counted = overlaps[:, :, :moments, :moments_out].reshape(len(overlaps), 2, -1)
    return np.concatenate([counted, overlaps[:, :, moments:, 0]], 2)


def _summed(
    masses: Float[Array, "lags nodes *groups"], fractions: Float[Array, "nodes *groups"], count: int
) -> Float[Array, "lags terms *groups"]:
    """The sums of some masses times the first Legendre polynomials."""
    polynomials = jnp.stack(jnp.broadcast_arrays(*legendre_terms(fractions, count)))
    return (stored(masses)[:, None] * polynomials).sum(2)


def _integrals(
    delay: Delay, env: Environment, dt: float, rank: int, count: int, points: int
) -> Float[Array, "lags terms *groups"]:
    """The integral over each step of the distribution function times each of the first Legendre polynomials.

    Most steps need only as many nodes as there are polynomials. A few get four panels of `points`.
    """
    family, step, lags = family_of(delay, env), dt / evaluate(delay.scale, env), _lags(delay, rank)
    fractions, weights = _quadrature(family, step, rank, points)
    if isinstance(family, families.Beta) or len(lags) <= 1 + _NEAR_MEAN:
        return _summed(weights * family.cdf((lags + fractions) * step), fractions, count)
    (nodes, shares), stretches = legendre.leggauss(count), _sharp_stretches(family, step, len(lags))
    groups = fractions.shape[1:]
    sharp = jnp.concatenate([jnp.broadcast_to(first + lags[:n], (n, 1, *groups)) for first, n in stretches])
    parts = [lags + ((nodes + 1) / 2).reshape((-1,) + (1,) * rank), sharp + fractions]
    # In one row, so that there is one loop over them, which is vectorised.
    row = jnp.concatenate([jnp.broadcast_to(x, x.shape[:2] + groups).reshape(-1, *groups) for x in parts])
    cdf = elementwise(lambda times, *args: delay.family.of(delay.names, args).cdf(times))
    values = stored(cdf(stored(row) * step, *(evaluate(arg, env) for arg in delay.args)))
    coarse, fine = jnp.split(values, [len(lags) * count])
    integrals = small_product(
        coarse.reshape(-1, count, *groups), legendre.legvander(nodes, count - 1) * shares[:, None] / 2
    )
    fine = _summed(weights * fine.reshape(len(sharp), -1, *groups), fractions, count)
    for (first, _), own in zip(stretches, jnp.split(fine, [stretches[0][1]]), strict=True):
        integrals = _with_rows(integrals, own, first)
    return integrals


def _sharp_stretches(family: families.Family, step: Value, lags: int) -> list[tuple[Value, int]]:
    """The first lag and the length of two stretches, where the distribution function may bend or rise steeply."""
    if isinstance(family, families.Uniform):
        starts = [(end / step, 1) for end in family.support]
    else:
        starts = [(0.0, 1), (jnp.maximum(family.mean / step - (_NEAR_MEAN - 1) / 2, 1), _NEAR_MEAN)]
    return [(jnp.minimum(jnp.floor(jax.lax.stop_gradient(first)), lags - n), n) for first, n in starts]


def _with_rows(table: Array, rows: Array, first: Value) -> Array:
    """A table with some rows replaced, from the `first` on, which may differ between the groups."""
    if jnp.size(first) == 1:
        return jax.lax.dynamic_update_slice_in_dim(table, rows, first.reshape(()).astype(int), 0)
    lags = np.arange(len(table)).reshape((-1,) + (1,) * (table.ndim - 1))
    for index, row in enumerate(rows):
        table = jnp.where(lags == first + index, row, table)
    return table


def _quadrature(
    family: families.Family, step: Value, rank: int, points: int
) -> tuple[Float[Array, "nodes *groups"], Float[Array, "nodes *groups"]]:
    """Nodes and weights within a step, in four panels, cut so that even a very narrow delay has two to itself."""
    spread = 6 * jnp.sqrt(family.variance)
    ends = family.support if isinstance(family, families.Uniform) else (family.mean - spread, family.mean + spread)
    cuts = [jax.lax.stop_gradient(jnp.maximum(time, 0) / step) for time in (*ends, family.mean)]
    a, b, c = jnp.broadcast_arrays(*(jnp.where(cut == jnp.floor(cut), 0.5, cut - jnp.floor(cut)) for cut in cuts))
    low, high = jnp.minimum(a, b), jnp.maximum(a, b)
    edges: list[Value] = [jnp.minimum(low, c), jnp.clip(c, low, high), jnp.maximum(high, c), 1.0]
    nodes, weights = (each.reshape((-1,) + (1,) * rank) / 2 for each in legendre.leggauss(points))
    nodes += 0.5
    # Cubing gathers the first panel's nodes at its start, where a short delay's distribution function rises steeply.
    panels = [(edges[0] * nodes**3, 3 * edges[0] * nodes**2 * weights)]
    panels += [(a + (b - a) * nodes, (b - a) * weights) for a, b in itertools.pairwise(edges)]
    return jnp.concatenate([x for x, _ in panels]), jnp.concatenate([w for _, w in panels])
