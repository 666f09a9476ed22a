"""A user's JAX function, traced once, with its numbers lifted out so that new ones compile nothing."""

import pkgutil
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from ...backend.arrays import Value, is_traced
from ...model.expressions import importable_name
from .switches import is_library, may_jump

UNTRACEABLE = (TypeError, jax.errors.JAXIndexError)

Origin = tuple[str, tuple[tuple[int, ...], ...]]


class Traced:
    """A jaxpr, equal to any other with the same text. Its arguments are the inputs in `used`, then the constants.

    A jaxpr does not pickle, so one with an `origin`, its function's name and its inputs' shapes, is traced again.
    """

    def __init__(self, jaxpr: Any, used: tuple[int, ...], origin: Origin | None = None) -> None:
        self.jaxpr, self.used, self.origin = jaxpr, used, origin
        self._key = (str(jaxpr), tuple(_hidden_constants(jaxpr)), origin)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (_traced_again, self.origin) if self.origin else super().__reduce_ex__(protocol)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Traced) and self._key == other._key

    def __call__(self, *args: Value) -> list[Value]:
        typed = [jnp.asarray(arg, var.aval.dtype) for arg, var in zip(args, self.jaxpr.invars, strict=True)]
        return jax.core.eval_jaxpr(self.jaxpr, [], *typed)

    def compared(self, moving: set[int]) -> set[int]:
        """The arguments that are compared or rounded together with one that moves during the run."""
        sources: dict[Any, set[int]] = {var: {index} for index, var in enumerate(self.jaxpr.invars)}
        found: set[int] = set()
        for equation in self.jaxpr.eqns:
            read = set().union(*(sources[var] for var in equation.invars if not isinstance(var, core.Literal)))
            sources |= dict.fromkeys(equation.outvars, read)
            if read & moving and may_jump(equation):
                found |= read
        return found


def _hidden_constants(jaxpr: Any) -> Iterator[Any]:
    """What the text of a jaxpr leaves out: arrays that a function jitted inside it closes over, and own rules."""
    for equation in jaxpr.eqns:
        for parameter in equation.params.values():
            for inner in parameter if isinstance(parameter, tuple) else (parameter,):
                yield from (id(x) if is_traced(x) else np.asarray(x).tobytes() for x in getattr(inner, "consts", ()))
        for inner in core.jaxprs_in_params(equation.params):
            if equation.primitive.name.startswith("custom_") and not is_library(inner):
                yield id(inner)
            yield from _hidden_constants(inner)


def trace(
    function: Callable[..., list[Value]], shapes: Sequence[tuple[int, ...]], origin: Origin | None = None
) -> tuple[Traced, list[Value]]:
    """A function of arrays with these shapes, and the values of its constants."""
    closed = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(shape, jnp.result_type(float)) for shape in shapes))
    jaxpr = closed.jaxpr
    constants = dict(zip(jaxpr.constvars, closed.consts, strict=True))

    def lifted(atom: Any) -> Any:
        aval = atom.aval
        if isinstance(atom, core.Literal) and (aval.shape or jnp.issubdtype(aval.dtype, jnp.floating)):
            constants[var := core.Var(aval)] = np.asarray(atom.val, aval.dtype)
            return var
        return atom

    equations = [equation.replace(invars=list(map(lifted, equation.invars))) for equation in jaxpr.eqns]
    outputs = list(map(lifted, jaxpr.outvars))
    read = {id(var) for var in (*outputs, *(var for equation in equations for var in equation.invars))}
    used = tuple(index for index, var in enumerate(jaxpr.invars) if id(var) in read)
    inputs = [jaxpr.invars[index] for index in used] + list(constants)
    opened = core.Jaxpr([], inputs, outputs, equations, jaxpr.effects, jaxpr.debug_info.with_unknown_names())
    return Traced(opened, used, origin), [
        value if is_traced(value) else np.asarray(value) for value in constants.values()
    ]


def trace_applied(function: Callable[..., Any], shapes: tuple[tuple[int, ...], ...]) -> tuple[Traced, list[Value]]:
    name = importable_name(function)
    return trace(lambda *x: [jnp.asarray(function(*x), float)], shapes, (name, shapes) if name else None)


def _traced_again(name: str, shapes: tuple[tuple[int, ...], ...]) -> Traced:
    return trace_applied(pkgutil.resolve_name(name), shapes)[0]
