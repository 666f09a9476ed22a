"""Convolving a flow over time with a kernel: by a loop if they are short, or else as one product of matrices.

An FFT would be no faster at these sizes, and would lose the digits of counts that are small beside the peak.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ..backend.fused.availability import is_accelerated
from ..backend.short_convolution import short_convolution
from ..program.shapes import Moments

Kernel = Float[Array, "lags moments moments_out *groups"]

# A longer block would mostly multiply the zeros on either side of the band.
_LONGEST_BLOCK = 128
# Up to this many products, a loop is faster than matrices, which XLA's CPU runtime shares between threads.
_MOST_LOOPED = 300_000


def convolved(flow: Moments, kernel: Kernel, length: int) -> Float[Array, "length moments_out *groups"]:
    """The first `length` steps of the convolution. Groups that have the same kernel share one matrix."""
    shape = flow.shape[2:]
    if length * length * math.prod(flow.shape[1:]) * kernel.shape[2] <= _MOST_LOOPED and not is_accelerated():
        series = (_padded(each, 0, length - len(each)) for each in (flow[:, :, None], kernel))
        landed = short_convolution(*jnp.broadcast_arrays(*(jnp.moveaxis(each, 0, -1) for each in series)))
        return jnp.moveaxis(landed.sum(0), -1, 0)
    own = [axis for axis, size in enumerate(kernel.shape[3:]) if size > 1]
    order = own + [axis for axis in range(len(shape)) if axis not in own]
    kernel = kernel[:length].reshape((min(len(kernel), length), *kernel.shape[1:3], -1))
    flow = flow.transpose(0, 1, *(2 + axis for axis in order)).reshape((*flow.shape[:2], kernel.shape[-1], -1))
    if own:
        landed = jax.vmap(_blockwise, (2, 3, None), 2)(flow, kernel, length)
    else:
        landed = _blockwise(flow[:, :, 0], kernel[..., 0], length)
    landed = landed.reshape((*landed.shape[:2], *(shape[axis] for axis in order)))
    return landed.transpose(0, 1, *(2 + order.index(axis) for axis in range(len(shape))))


def convolved_by_period(flow: Moments, kernel: Kernel, period: int, first: int) -> Float[Array, "steps 1 *groups"]:
    """The convolution's total over each `period` of steps, all put in the last of them. One ends after `first` steps.

    That is itself a convolution over periods, in which each step of a period is more moments.
    """
    steps, moments, *shape = flow.shape
    lead = -first % period
    count, lags = (lead + steps) // period, -(-(len(kernel) + period - 1) // period)
    flow = _padded(flow, lead, count * period - lead - steps).reshape(count, period * moments, *shape)
    ends = [(period - 1, lags * period - len(kernel))] + [(0, 0)] * (kernel.ndim - 1)
    window = (period,) + (1,) * (kernel.ndim - 1)
    summed = lax.reduce_window(kernel, 0.0, lax.add, window, (1,) * kernel.ndim, ends)
    summed = summed.reshape(lags, period, *kernel.shape[1:])[:, ::-1].reshape(lags, -1, *kernel.shape[2:])
    return _padded(convolved(flow, summed, count), period - 1 - lead, lead + steps - count * period, period - 1)


def _padded(values: Array, before: int, after: int, between: int = 0) -> Array:
    """With zeros along the first axis. A negative number cuts it short."""
    if not (before or after or between):
        return values
    return lax.pad(values, jnp.zeros((), values.dtype), [(before, after, between)] + [(0, 0, 0)] * (values.ndim - 1))


def _blockwise(
    flow: Float[Array, "steps moments groups"], kernel: Float[Array, "lags moments moments_out"], length: int
) -> Float[Array, "length moments_out groups"]:
    """Each block of steps times one banded matrix, with the products overlapped and added."""
    (steps, moments, groups), (lags, _, outputs) = flow.shape, kernel.shape
    # This makes the banded matrix about as large as the products, so that the two are least together.
    blocks = math.ceil(steps / min(math.sqrt(steps * groups / moments), _LONGEST_BLOCK))
    block = -(-steps // blocks)
    blocks, width = -(-steps // block), lags + block - 1
    reach = -(-min(width, length) // block)
    banded = _skewed(jnp.broadcast_to(kernel, (block, *kernel.shape)), max(width, reach * block))[:, : reach * block]
    padded = _padded(flow, 0, blocks * block - steps).reshape(blocks, block, moments, groups)
    tiles = jnp.einsum("swko,bskg->wobg", banded, padded).reshape(reach, block * outputs, blocks, groups)
    # They are added along whichever of the run and the kernel has fewer blocks.
    tiles = tiles.transpose((2, 0, 1, 3) if blocks < reach else (0, 2, 1, 3))
    summed = _skewed(tiles, blocks + reach - 1)[:, : -(-length // block)].sum(0).reshape(-1, outputs, groups)
    return _padded(summed, 0, length - len(summed))


def _skewed(rows: Float[Array, "rows length *rest"], width: int) -> Float[Array, "rows width *rest"]:
    """Each row moved one further along than the last, in rows of `width`, by padding and reshaping alone."""
    count, rest = len(rows), rows.shape[2:]
    padded = jnp.pad(rows, ((0, 0), (0, width + 1 - rows.shape[1])) + ((0, 0),) * len(rest))
    return padded.reshape((-1, *rest))[: count * width].reshape((count, width, *rest))
