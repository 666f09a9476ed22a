"""Settings for the whole process."""

import os
from dataclasses import dataclass
from numbers import Real

import jax

# Counts pass 2^24, the last whole number that float32 holds, in any national model.
if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)
# A GPU would otherwise multiply float32 matrices to three digits, and so round counts above 2,048.
if not jax.config.jax_enable_x64 and jax.config.jax_default_matmul_precision is None:  # type: ignore[attr-defined]
    jax.config.update("jax_default_matmul_precision", "highest")


@dataclass(slots=True)
class Options:
    """Settings for the whole process, which every sim and fit reads.

    Attributes:
        verbose: 0 hides everything that a run or a fit prints. By default, 1.
        num_threads: How many chains or runs are worked on at once. By default, one for each core.
        max_events: A run of `gillespie` stops after this many events. By default, 1e9.
        max_memory: A model or a run estimated to need more bytes than this is refused. By default, 8e9.
        fused: Whether a GPU runs small models as one kernel; by default, not. 'interpret' runs that kernel's code on
            any device, slowly.
        cache: The folder in which compiled programs are kept for later processes, or False for none. By default,
            that named by the variable STARSIM_JAX_CACHE (none if it is empty); or else True, for ~/.cache/starsim-jax.
        max_cache: The most bytes that are kept there. By default, 1e9.

    Examples:
        >>> ss.options.verbose = 0
    """

    verbose: int = 1
    num_threads: int | None = None
    max_events: float = 1e9
    max_memory: float = 8e9
    fused: bool | str = False
    cache: bool | str | os.PathLike[str] = os.environ.get("STARSIM_JAX_CACHE", True) or False
    max_cache: float = 1e9

    def __setattr__(self, name: str, value: object) -> None:
        if name == "fused" and value not in (True, False, "interpret"):
            raise ValueError(f"ss.options.fused must be True, False or 'interpret', not {value!r}.")
        if name == "cache" and not isinstance(value, bool | str | os.PathLike):
            raise TypeError(f"ss.options.cache must be a folder, True or False, not {value!r}.")
        if name == "max_cache" and not (isinstance(value, Real) and float(value) >= 0):
            raise ValueError(f"ss.options.max_cache must be a number of bytes, zero or more, not {value!r}.")
        if name == "fused" and value != getattr(self, name, value):
            # The choice is made as code is compiled.
            jax.clear_caches()
        object.__setattr__(self, name, value)

    def threads(self) -> int:
        return self.num_threads or cores()


def cores() -> int:
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1


options = Options()


def require_memory(numbers: float, what: str, remedy: str) -> None:
    """Refuse work that would hold this many floats, before any of them is allocated."""
    if 8 * numbers > options.max_memory:
        raise MemoryError(
            f"{what} would need about {8 * numbers / 1e9:.3g} GB, over the limit of {options.max_memory / 1e9:.3g} GB. "
            f"{remedy}, or raise ss.options.max_memory."
        )
