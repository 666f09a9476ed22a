"""A user's functions and classes. A file holds their names and the values that they read, and never their code."""

import hashlib
import inspect
import types
from typing import Any

import equinox as eqx
import jax

from ...ensembles.digests import digest
from ...errors import CapabilityError
from ...model.user_code.bytecode import usage_of
from ...model.user_code.rebinding import definition_of
from ...model.user_code.variables import PACKAGE, class_members, is_own, wrapped_by


def name_of(code: Any) -> str:
    """Its name within any class. Where it was defined is left out, so that it may move."""
    name = code.__qualname__ if inspect.isroutine(code) or isinstance(code, type) else None
    name = name or getattr(code, "__name__", None) or type(code).__name__
    return str(name).rpartition("<locals>.")[2].replace("<lambda>", "lambda")


def outline(code: Any) -> str | None:
    """A hash of a function's tokens, or of the names of a class's methods. It is the same under each Python."""
    code = wrapped_by(code) or code
    if isinstance(code, type) and is_own(code):
        words = sorted(name for name, x in class_members(definition_of(code)).items() if inspect.isroutine(x))
    elif isinstance(code, types.FunctionType) and is_own(code):
        words = list(usage_of(code).tokens)
    else:
        return None
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:16]


def fingerprint(value: Any) -> str | None:
    """For what cannot be restored, a hash by which to tell that it has changed. Imports have none."""
    is_imported = isinstance(value, types.ModuleType) or (callable(value) and hasattr(value, "__name__"))
    if is_imported or type(value).__module__.partition(".")[0] == PACKAGE:
        return None
    try:
        return digest(value)[:16]
    except (CapabilityError, RecursionError):
        return None


def _is_weight(leaf: Any) -> bool:
    return eqx.is_array(leaf) or isinstance(leaf, float)


def weights_of(code: Any) -> list[Any]:
    """The arrays of a pytree, such as a neural network."""
    return [] if _is_weight(code) else list(filter(_is_weight, jax.tree.leaves(code)))


def with_weights(code: Any, weights: list[Any], name: str) -> Any:
    shapes = [[getattr(each, "shape", ()) for each in side] for side in (weights, weights_of(code))]
    if shapes[0] != shapes[1]:
        raise ValueError(f"The {name} that was saved has weights of the shapes {shapes[0]}, not {shapes[1]}.")
    saved = iter(weights)
    return jax.tree.map(lambda leaf: next(saved) if _is_weight(leaf) else leaf, code)
