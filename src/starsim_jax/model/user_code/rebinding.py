"""Copies of a user's functions and classes that read other values, with the originals left as they are."""

import types
from collections.abc import Callable, Container, Mapping
from typing import Any

import equinox as eqx
import jax

from .variables import HELD, is_own, wrapped_by

_ORIGINAL = "__original__"


def definition_of(code: Any) -> Any:
    """What the copies of a function or a class have in common."""
    if isinstance(code, type):
        return vars(code).get(_ORIGINAL, code)
    return code.__code__ if isinstance(code, types.FunctionType) and is_own(code) else id(code)


def unbound(
    function: types.FunctionType, shared: Container[str] = ()
) -> tuple[types.FunctionType, Callable[[Mapping[str, Any]], None]]:
    """A copy of a function, and a way to set its variables. Those of its closure that are `shared` stay so."""
    code = function.__code__
    closure = {
        name: cell if name in shared or cell == types.CellType() else types.CellType(cell.cell_contents)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
    }
    copy = types.FunctionType(code, dict(function.__globals__), None, function.__defaults__, tuple(closure.values()))
    copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, dict(function.__dict__)
    copy.__name__, copy.__qualname__ = function.__name__, function.__qualname__

    def bind(variables: Mapping[str, Any]) -> None:
        for full_name, given in variables.items():
            name, *path = full_name.split(".")
            value = given
            if path:
                module = closure[name].cell_contents if name in closure else copy.__globals__.get(name)
                value = _with_attribute(module, path, given)
            if name in HELD:
                setattr(copy, name, value)
            elif name in closure:
                closure[name].cell_contents = value
            else:
                copy.__globals__[name] = value

    return copy, bind


def _with_attribute(module: Any, path: list[str], value: Any) -> types.ModuleType:
    """A copy of a Python module in which an attribute, or that of a module within it, has another value."""
    made, (name, *rest) = types.ModuleType(""), path
    vars(made).update(vars(module or made))
    vars(made)[name] = _with_attribute(vars(made).get(name), rest, value) if rest else value
    return made


def compiler_of(wrapper: Any) -> Callable[..., Any] | None:
    """A decorator that compiles a function as this one was, if that is all that was done to it."""
    if wrapper.__wrapped__ is not wrapped_by(wrapper):
        return None
    if type(wrapper) in (type(jax.jit(abs)), type(eqx.filter_jit(abs))):
        # It cannot be asked for its static arguments, so all are taken to be that are not arrays.
        return eqx.filter_jit
    return getattr(wrapper, "compile_another", None)


def class_with(given: type, bases: list[type], members: Mapping[str, Any]) -> type:
    """A subclass that has these members, and these copies of the user's other classes that it extends."""
    own = definition_of(given)
    bases = [base for base in bases if definition_of(base) in own.__bases__]
    return type(own.__name__, (own, *bases), {"__module__": own.__module__, _ORIGINAL: own, **members})


def own_bases(own: type) -> list[type]:
    return [base for base in own.__bases__ if is_own(base) and base is not definition_of(own)]
