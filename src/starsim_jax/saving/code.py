"""A user's functions and classes. A file holds their names and the values that they read, and never their code."""

import dis
import hashlib
import inspect
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import equinox as eqx
import jax

from ..ensembles.digests import is_users

_DEFAULTS = ("__defaults__", "__kwdefaults__")
_OPERATIONS = ("BINARY_OP", "COMPARE_OP")


def is_own(code: Any) -> bool:
    """Whether a function or a class is the user's, and not a package's."""
    if isinstance(code, types.FunctionType):
        return is_users(code.__globals__.get("__name__"))
    return isinstance(code, type) and is_users(code.__module__)


def name_of(code: Any) -> str:
    """Its name within any class. Where it was defined is left out, so that it may move."""
    name = code.__qualname__ if inspect.isroutine(code) or isinstance(code, type) else None
    name = name or getattr(code, "__name__", None) or type(code).__name__
    return str(name).rpartition("<locals>.")[2].replace("<lambda>", "lambda")


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    for each in dis.get_instructions(code):
        yield from _instructions(each.argval) if isinstance(each.argval, types.CodeType) else [each]


def outline(code: Any) -> str | None:
    """A hash of the names, numbers and operators in a function, in the order that they first come.

    Unlike its bytecode, that is the same under each Python, and wherever the function is defined.
    """
    function = inspect.unwrap(code) if callable(code) else None
    if not isinstance(function, types.FunctionType) or not is_own(function):
        return None
    words = []
    for each in _instructions(function.__code__):
        if each.opname in _OPERATIONS:
            words.append(each.argrepr.removeprefix("bool(").removesuffix(")"))
        elif (
            each.opcode in (*dis.hasname, *dis.hasfree) and "_CLOSURE" not in each.opname and "CELL" not in each.opname
        ):
            words.append(each.argval)
        elif isinstance(each.argval, int | float | str) and (each.opcode in dis.hasconst or "SMALL_INT" in each.opname):
            words.append(repr(each.argval))
    return hashlib.sha256(" ".join(dict.fromkeys(words)).encode()).hexdigest()[:16]


def variables_of(function: types.FunctionType) -> dict[str, Any]:
    """What a function reads from outside itself: its globals, its closure and its defaults."""
    reads = (each.argval for each in _instructions(function.__code__) if each.opname == "LOAD_GLOBAL")
    found = {name: function.__globals__[name] for name in reads if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if cell != types.CellType():
            found[name] = cell.cell_contents
    return found | {name: value for name in _DEFAULTS if (value := getattr(function, name))}


def unbound(function: types.FunctionType) -> tuple[types.FunctionType, Callable[[Mapping[str, Any]], None]]:
    """A copy of a function, and a way to set its variables without touching the original's."""
    code, old = function.__code__, function.__closure__ or ()
    cells = [cell if cell == types.CellType() else types.CellType(cell.cell_contents) for cell in old]
    copy = types.FunctionType(code, dict(function.__globals__), None, function.__defaults__, tuple(cells))
    copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, dict(function.__dict__)

    def bind(variables: Mapping[str, Any]) -> None:
        for name, value in variables.items():
            if name in _DEFAULTS:
                setattr(copy, name, value)
            elif name in code.co_freevars:
                cells[code.co_freevars.index(name)].cell_contents = value
            else:
                copy.__globals__[name] = value

    return copy, bind


def class_attributes(own: type) -> dict[str, Any]:
    """What the user's classes in a line of descent define. `__init__` is not called again, so it is left out."""
    members = {name: x for base in reversed(own.__mro__) if is_own(base) for name, x in vars(base).items()}
    return {name: x for name, x in members.items() if not name.startswith(("__", "_abc_"))}


def weights_of(code: Any) -> list[Any]:
    """The arrays of a pytree, such as a neural network."""
    return [] if eqx.is_array(code) else list(filter(eqx.is_array, jax.tree.leaves(code)))


def with_weights(code: Any, weights: list[Any], name: str) -> Any:
    shapes = [[each.shape for each in side] for side in (weights, weights_of(code))]
    if shapes[0] != shapes[1]:
        raise ValueError(f"The {name} that was saved has weights of the shapes {shapes[0]}, not {shapes[1]}.")
    saved = iter(weights)
    return jax.tree.map(lambda leaf: jax.device_put(next(saved)) if eqx.is_array(leaf) else leaf, code)
