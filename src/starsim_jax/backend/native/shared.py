"""The words of memory that Python and the native code share, and Ctrl-C, which sets one of them."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import jax

from ...options import options
from ..devices import refuse_fork
from ..interrupts import set_stop_flag

# Cached machine code can hold no address, so it finds these words by a symbol, and everything else through them.
SYMBOL = "starsim_jax_shared_words"
INTERRUPTED, THREADS, BUSY, MAJOR, MINOR, REFUSAL, HELPER = range(7)
START_THREAD, NEW_LOCK, ACQUIRE, RELEASE, FREE_LOCK, YIELD, FIRST_KERNEL = range(7, 14)
# The job on offer to waiting helpers, how many more of them it wants, how many wait, and whether a call has the offer.
OFFERED, OFFERS, WAITING, IS_OFFERING = range(24, 28)
WORDS = (ctypes.c_int64 * 32)()


@contextlib.contextmanager
def kernels_stopped() -> Iterator[None]:
    """Within this, every kernel and ODE gives up at once, and its run is not `ok`."""
    WORDS[INTERRUPTED] += 1
    set_stop_flag(True)
    try:
        yield
    finally:
        WORDS[INTERRUPTED] -= 1
        set_stop_flag(WORDS[INTERRUPTED] > 0)


def interruptibly(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, from one compiled call, finished. Ctrl-C stops its kernels, which JAX would not."""
    refuse_fork()
    WORDS[THREADS] = options.threads()
    outputs = function(*args)
    first = jax.tree.leaves(outputs)[0]
    try:
        # This wait polls for signals, on every system.
        jax.block_until_ready(first)
    except KeyboardInterrupt:
        with kernels_stopped():
            jax.block_until_ready(first)
        raise
    return outputs
