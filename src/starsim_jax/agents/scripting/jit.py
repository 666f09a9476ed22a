"""`ss.jit`: compiling the loop at the heart of a module's step."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from ...errors import CapabilityError
from ...options import options
from .agent_arrays import AgentArray


def jit(function: Callable[..., Any] | None = None, *, nopython: bool = True) -> Any:
    """Compile a loop of your own with Numba or, when it is given JAX arrays, trace it with JAX.

    An agents' array is passed as its `raw` entries, which are indexed by uid. An index out of range is an error, as in
    Python.

    Args:
        function: The function. Without it, this returns a decorator: `@ss.jit(nopython=False)`.
        nopython: Whether a function that Numba cannot compile raises. With False, it runs as it is written.

    Returns:
        A function with the same arguments, which is compiled on its first call.

    Examples:
        >>> @ss.jit
        ... def pairs(n):
        ...     total = 0
        ...     for i in range(n):
        ...         total += i
        ...     return total
        >>> pairs(100)
        4950
    """
    if function is None:
        return functools.partial(jit, nopython=nopython)
    name, traced, chosen = getattr(function, "__name__", "the function"), jax.jit(function), list[Any]()

    @functools.wraps(function)
    def compiled(*args: Any, **keywords: Any) -> Any:
        args, keywords = jax.tree.map(lambda x: x.raw if isinstance(x, AgentArray) else x, (args, keywords))
        if any(isinstance(each, jax.Array) for each in jax.tree.leaves((args, keywords))):
            return traced(*args, **keywords)
        import numba
        from numba.core import errors

        if not chosen:
            if options.verbose:
                print(f"Compiling {name} with Numba, estimated time: 1 s.")
            chosen.append(numba.njit(function, boundscheck=True, error_model="numpy"))
        try:
            return chosen[0](*args, **keywords)
        except (errors.NumbaError, errors.UnsupportedBytecodeError) as error:
            why = next(line for line in str(error).splitlines() if line.strip() and "nopython mode" not in line).strip()
            if nopython:
                raise CapabilityError(
                    f"Numba cannot compile {name}: {why}\n     Give it arrays and numbers only, or use "
                    "@ss.jit(nopython=False) to run it as it is written."
                ) from error
            if options.verbose:
                print(f"  note: {name} runs as it is written, since Numba cannot compile it: {why}")
            chosen[0] = function
            return function(*args, **keywords)

    compiled.compile_another = jit(nopython=False)  # type: ignore[attr-defined]
    return compiled
