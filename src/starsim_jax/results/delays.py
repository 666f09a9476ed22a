"""Delaying a flow: a convolution of its totals in each step with the delay's distribution.

A step's total does not say when in the step its events fell, which matters at weekly steps. So the solver also
counts the flow's first two Legendre moments within each step, and the convolution carries all three.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Legendre, Polynomial
from numpy.polynomial.legendre import leggauss

from ..arrays import Value
from ..model import families
from ..program.nodes import Known, evaluate
from ..program.program import Delay

MOMENTS = 3
# Steps convolved at once, as one product of matrices.
_BLOCK = 16


@functools.cache
def _overlaps() -> np.ndarray:
    """Polynomials in `f`, shaped (power, landing, moment in, moment out), for a delay of whole steps plus `f`.

    Events land in the step that the whole steps lead to, or in the one after.
    """
    basis = [Legendre.basis(k, domain=[0, 1]).convert(kind=Polynomial, domain=[-1, 1]) for k in range(MOMENTS)]

    def overlap(shift: float, k: int, m: int) -> float:
        area = (basis[k] * basis[m](Polynomial([shift, 1.0]))).integ()
        return (2 * k + 1) * (area(min(1, 1 - shift)) - area(max(0, -shift)))

    fractions = np.linspace(0, 1, 2 * MOMENTS)
    values = [[overlap(f - later, k, m) for later, k, m in np.ndindex(2, MOMENTS, MOMENTS)] for f in fractions]
    return np.linalg.solve(np.vander(fractions, increasing=True), values).reshape(-1, 2, MOMENTS, MOMENTS)


def _kernel(delay: Delay, known: Known, dt: float, rank: int) -> Value:
    """Weights shaped (lag, moment in, moment out, *groups)."""
    family = delay.family(**{name: evaluate(arg, known) for name, arg in zip(delay.names, delay.args, strict=True)})
    step, groups, overlaps = dt / evaluate(delay.scale, known), (1,) * rank, _overlaps()
    powers = np.arange(len(overlaps))
    if isinstance(family, families.Constant | families.Choice):
        times, chances = jnp.asarray(family.mean)[None], jnp.ones(1)
        if isinstance(family, families.Choice):
            times, chances = family.values, family.p
        times = times.reshape(times.shape + (1,) * (rank + 1 - times.ndim)) / step
        whole = jnp.floor(times)
        masses = chances.reshape((-1, *groups)) * (np.arange(delay.lags).reshape((-1, 1, *groups)) == whole)
        terms = jnp.stack([(masses * (times - whole) ** int(power)).sum(1) for power in powers], 1)
        landings = jnp.einsum("jp...,plkm->ljkm...", terms, overlaps)
    else:
        # Integrating by parts needs only the distribution function, which is smooth even where the density is not.
        # Squaring the nodes gathers them at the start of a step, where that of a short delay rises steeply.
        nodes, weights = leggauss(delay.points)
        nodes, weights = ((nodes + 1) / 2) ** 2, weights * (nodes + 1) / 2
        slopes = np.tensordot(powers * nodes[:, None] ** np.maximum(powers - 1, 0), overlaps, 1)
        reached = family.cdf((np.arange(delay.lags)[:, None] + nodes).reshape((delay.lags, -1, *groups)) * step)
        landings = jnp.einsum("jq...,qlkm->ljkm...", reached, -weights[:, None, None, None] * slopes)
    return landings[0] + jnp.concatenate([jnp.zeros_like(landings[1][:1]), landings[1][:-1]])


def no_pending(delay: Delay, moments: int, shape: tuple[int, ...]) -> Value:
    return jnp.zeros((delay.lags - 1, moments, *shape))


def delayed(delay: Delay, known: Known, dt: float, flow: Value, pending: Value) -> tuple[Value, Value]:
    """The delayed moments for the steps of `flow`, (steps, moments, *groups), and those then still to come."""
    steps, shape, moments = len(flow), flow.shape[2:], pending.shape[1]
    kernel = _kernel(delay, known, dt, len(shape))[:, :, :moments]
    kernel = jnp.broadcast_to(kernel, kernel.shape[:3] + shape).reshape((delay.lags, MOMENTS, moments, -1))
    arrivals = jax.vmap(_convolved, -1, -1)(flow.reshape((steps, MOMENTS, -1)), kernel).reshape((-1, moments, *shape))
    arrivals += jnp.concatenate([pending, jnp.zeros((steps, moments, *shape))])
    return arrivals[:steps], arrivals[steps:]


def _convolved(flow: Value, kernel: Value) -> Value:
    """The full convolution over time of (steps, in) with (lags, in, out)."""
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


def _skewed(rows: Value, width: int) -> Value:
    """Each row moved one further along than the last, in rows of `width`, by padding and reshaping alone."""
    count, rest = len(rows), rows.shape[2:]
    padded = jnp.pad(rows, ((0, 0), (0, width + 1 - rows.shape[1])) + ((0, 0),) * len(rest))
    return padded.reshape((-1, *rest))[: count * width].reshape((count, width, *rest))
