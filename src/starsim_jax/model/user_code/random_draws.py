"""Refusing a user's function that draws from NumPy, SciPy or `random`, since one draw would stand for every run."""

import random
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from ...backend.arrays import is_traced
from ...errors import CapabilityError, refuse
from .variables import Reads, wrapped_by

Result = TypeVar("Result")
# A generator that a function makes for itself leaves no trace, so such a function is called this often, and compared.
_MAKERS, _REPEATS = {"default_rng", "Generator", "RandomState", "Random", "SystemRandom", "urandom", "secrets"}, 20


def without_draws(
    attempt: Callable[[], Result], numbers: Callable[[Result], Any], function: Any, where: object
) -> Result:
    """What `attempt` gives, which calls `function`. Draws from a seed that the function itself sets are allowed.

    `numbers` picks from the result what draws would change.
    """
    reads = Reads([function])
    code, values = [each for each, _ in reads.known.values()], reads.originals
    names = {name for usage in reads.usages for name in usage.strings}
    names |= {getattr(each, "__name__", "") for each in values if callable(each)}
    before = _states(values)
    result = attempt()
    if is_drawn := (after := _states(values)) != before:
        attempt()
        # A function under `jit` is not traced a second time.
        is_drawn = _states(values) != after or (any(map(wrapped_by, code)) and "seed" not in names)
    if not is_drawn and (names & _MAKERS or any(isinstance(each, random.SystemRandom) for each in values)):
        is_drawn = any(_bytes(numbers(attempt())) != _bytes(numbers(result)) for _ in range(_REPEATS))
    if is_drawn:
        refuse(
            CapabilityError(
                f"The function in the {where} draws random numbers, but it is not called afresh as each run goes, so "
                "every run would get the same ones. For noise on a rate, multiply it by ss.noise(std). For a value "
                "that differs between people, give a distribution; and between runs, ss.parallel(pars=)."
            )
        )
    return result


def _bytes(tree: Any) -> list[bytes]:
    return [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(tree) if not is_traced(leaf)]


def _states(values: list[Any]) -> list[Any]:
    """The states of the global random generators, and of any among `values` or that one of them draws from."""
    states: list[Any] = [_bytes(np.random.get_state()), random.getstate()]
    for value in values:
        source = getattr(value, "__self__", value) if callable(value) else value
        source = getattr(source, "random_state", None) if type(source).__module__.startswith("scipy.") else source
        if isinstance(source, np.random.Generator):
            states.append(repr(source.bit_generator.state))
        elif isinstance(source, np.random.RandomState):
            states.append(_bytes(source.get_state()))
        elif isinstance(source, random.Random) and not isinstance(source, random.SystemRandom):
            states.append(source.getstate())
    return states
