"""Delaying a flow: a convolution of its totals in each step with the delay's distribution.

A step's total does not say when in the step its events fell, which matters at weekly steps. So the solver also
counts the flow's first few Legendre moments within each step, and the convolution carries them all. For a fixed
delay, the ODE instead counts exactly what falls on either side of it.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.polynomial import legendre

from ..backend.arrays import Value, share_of
from ..model import families
from ..program.nodes import Environment, evaluate
from ..program.outcome_timing import family_of, is_discrete, legendre_terms, lengths_of
from ..program.program import Delay
from ..program.shapes import ByStep, Moments

# Steps convolved at once, as one product of matrices.
_BLOCK = 16


@functools.cache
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


def _quadrature(
    family: families.Family, step: Value, rank: int, points: int
) -> tuple[Float[Array, "nodes *groups"], Float[Array, "nodes *groups"]]:
    """Nodes and weights within a step, in four panels, cut so that even a very narrow delay has two to itself."""
    spread = 6 * jnp.sqrt(family.variance)
    ends = family.support if isinstance(family, families.Uniform) else (family.mean - spread, family.mean + spread)
    cuts = [jax.lax.stop_gradient(jnp.maximum(time, 0) / step) % 1 for time in (*ends, family.mean)]
    cuts = jnp.broadcast_arrays(*(jnp.where(cut == 0, 0.5, cut) for cut in cuts))
    edges = [*jnp.sort(jnp.stack(cuts), axis=0), 1.0]
    nodes, weights = (each.reshape((-1,) + (1,) * rank) / 2 for each in legendre.leggauss(points))
    nodes += 0.5
    # Cubing gathers the first panel's nodes at its start, where a short delay's distribution function rises steeply.
    panels = [(edges[0] * nodes**3, 3 * edges[0] * nodes**2 * weights)]
    panels += [(a + (b - a) * nodes, (b - a) * weights) for a, b in itertools.pairwise(edges)]
    return jnp.concatenate([x for x, _ in panels]), jnp.concatenate([w for _, w in panels])


def _lags(delay: Delay, rank: int) -> np.ndarray:
    return np.arange(delay.lags).reshape((-1, 1) + (1,) * rank)


def _kernel(
    delay: Delay, env: Environment, dt: float, rank: int, overlaps: np.ndarray
) -> Float[Array, "lags moments moments_out *groups"]:
    """The weights of the convolution."""
    lags = _lags(delay, rank)
    if is_discrete(delay):
        whole, fractions, chances = lengths_of(delay, env, dt, rank)
        masses = chances * (lags == whole)
    else:
        family, step = family_of(delay, env), dt / evaluate(delay.scale, env)
        # Integrating by parts needs only the distribution function, which is smooth even where the density is not.
        fractions, weights = _quadrature(family, step, rank, 8 + len(overlaps) // 2)
        masses, overlaps = -weights * family.cdf((lags + fractions) * step), legendre.legder(overlaps, scl=2)
    polynomials = jnp.stack(jnp.broadcast_arrays(*legendre_terms(fractions, len(overlaps))))
    terms = jnp.einsum("ja...,pa...->jp...", masses, polynomials)
    landings = jnp.einsum("jp...,plkm->ljkm...", terms, overlaps)
    return landings[0] + jnp.concatenate([jnp.zeros_like(landings[1][:1]), landings[1][:-1]])


def no_pending(delay: Delay, moments: int, shape: tuple[int, ...]) -> Float[Array, "lags moments *groups"]:
    return jnp.zeros((delay.lags - 1, moments, *shape))


def landings(
    delay: Delay, env: Environment, dt: float, flow: Moments, pending: Float[Array, "lags moments *groups"]
) -> Float[Array, "lags moments moments_out *groups"]:
    """What each moment of `flow` adds to each of `pending` after each lag."""
    return _kernel(delay, env, dt, flow.ndim - 2, _overlaps(flow.shape[1])[..., : pending.shape[1]])


def delayed(
    delay: Delay, env: Environment, dt: float, flow: Moments, pending: Float[Array, "lags moments *groups"]
) -> tuple[Moments, Float[Array, "lags moments *groups"]]:
    """The delayed moments for the steps of `flow`, and those then still to come."""
    return _arrivals(flow, landings(delay, env, dt, flow, pending), pending)


def delayed_exactly(
    delay: Delay,
    env: Environment,
    dt: float,
    totals: ByStep,
    lateness: Float[Array, "steps values *groups"],
    pending: Float[Array, "lags moments *groups"],
) -> tuple[Moments, Float[Array, "lags moments *groups"]]:
    """The delayed moments, and those still to come, for a fixed delay: from each step's total and its lateness."""
    whole, fraction, chance = lengths_of(delay, env, dt, totals.ndim - 1)
    lags = _lags(delay, totals.ndim - 1)
    carried = chance * (1.0 * (lags == whole + 1) - (lags == whole))
    evenly = (chance * (lags == whole) + fraction * carried).sum(1, keepdims=True)
    kernel = jnp.concatenate([evenly, jnp.broadcast_to(carried, carried.shape[:2] + evenly.shape[2:])], 1)
    return _arrivals(jnp.concatenate([totals[:, None], lateness], 1), kernel[:, :, None], pending)


def error_of(delay: Delay, env: Environment, dt: float, flow: Moments) -> Float[Array, ""]:
    """About the most that the moments left out of `flow` could add to a step's delayed total, over all the groups.

    The next two are guessed from how fast the last that were counted fall off.
    """
    count = flow.shape[1]
    env = {node: jax.lax.stop_gradient(evaluate(node, env)) for node in (*delay.args, delay.scale)}
    weights = jnp.abs(_kernel(delay, env, dt, flow.ndim - 2, _overlaps(count + 2)[:, :, count:, :1]))[:, :, 0]
    moments = jnp.abs(jax.lax.stop_gradient(flow[:, -4:]))
    largest = moments.max(0)
    ratio = jnp.minimum(share_of(largest[2:], largest[:2]).max(0), 1)
    # Two bounds on a convolution. The second is the closer where one step has a jump.
    return (ratio * jnp.minimum(weights.sum(0) * largest[2:], weights.max(0) * moments[:, 2:].sum(0))).sum()


def _arrivals(
    flow: Moments,
    kernel: Float[Array, "lags moments moments_out *groups"],
    pending: Float[Array, "lags moments *groups"],
) -> tuple[Moments, Float[Array, "lags moments *groups"]]:
    steps, shape, moments = len(flow), flow.shape[2:], pending.shape[1]
    kernel = jnp.broadcast_to(kernel, kernel.shape[:3] + shape).reshape((*kernel.shape[:3], -1))
    arrivals = jax.vmap(_convolved, -1, -1)(flow.reshape((*flow.shape[:2], -1)), kernel).reshape((-1, moments, *shape))
    arrivals += jnp.concatenate([pending, jnp.zeros((steps, moments, *shape))])
    return arrivals[:steps], arrivals[steps:]


def _convolved(
    flow: Float[Array, "steps moments"], kernel: Float[Array, "lags moments moments_out"]
) -> Float[Array, "landing moments_out"]:
    """The full convolution over time."""
    steps, lags = len(flow), len(kernel)
    block = min(_BLOCK, steps)
    blocks, width = -(-steps // block), -(-(lags + block - 1) // block) * block
    banded = _skewed(jnp.broadcast_to(kernel, (block, *kernel.shape)), width)
    padded = jnp.pad(flow, ((0, blocks * block - steps), (0, 0))).reshape(blocks, block, -1)
    landed = jnp.einsum("bsk,swko->bwo", padded, banded)
    # Overlap and add, along whichever of the run and the kernel has fewer blocks.
    tiles = landed.reshape(blocks, width // block, block, -1)
    tiles = tiles if blocks <= width // block else tiles.swapaxes(0, 1)
    summed = _skewed(tiles, blocks + width // block - 1).sum(0)
    return summed.reshape(-1, kernel.shape[-1])[: steps + lags - 1]


def _skewed(rows: Float[Array, "rows length *rest"], width: int) -> Float[Array, "rows width *rest"]:
    """Each row moved one further along than the last, in rows of `width`, by padding and reshaping alone."""
    count, rest = len(rows), rows.shape[2:]
    padded = jnp.pad(rows, ((0, 0), (0, width + 1 - rows.shape[1])) + ((0, 0),) * len(rest))
    return padded.reshape((-1, *rest))[: count * width].reshape((count, width, *rest))
