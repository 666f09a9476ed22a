"""A user's JAX function as a node: traced once, with its numbers lifted out so that new ones compile nothing."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from ...backend.arrays import Value, is_traced
from ...errors import CapabilityError
from ...model.expressions import Expr, importable_name
from ...model.user_code.random_draws import without_draws
from ...program.nodes import Node, Varies, operation
from ..context import Context
from ..survey.slots import Slot
from .jumps import landing_on_jumps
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


@dataclass(frozen=True, eq=False)
class TracedCall(Expr):
    """One output of a traced function, whose `args` are the inputs that it uses."""

    function: Traced
    constants: list[Node]
    args: tuple[Expr, ...]
    index: int
    # A slot is compiled for each state and strain that reads it, but its jumps are searched for once.
    calls: dict[Any, Node] = field(default_factory=dict)

    def node(self, context: Context, slot: Slot, args: list[Node]) -> Node:
        if any(arg.shape != var.aval.shape for arg, var in zip(args, self.function.jaxpr.invars, strict=False)):
            raise CapabilityError(
                f"The function in the {slot} reads a value by strain or network. Multiply by it outside."
            )
        if (key := (slot, *args)) not in self.calls:
            self.calls[key] = _call(context, slot, self.function, [*args, *self.constants])
        return _output(self.calls[key], self.index)


def _call(context: Context, slot: Slot, function: Traced, args: list[Node]) -> Node:
    reason = (
        f"The function in the {slot} compares or rounds a value that is being differentiated, so the time of its "
        "jump would be missing from the gradient. For a date of change use ss.timeseries(..., step=True); otherwise "
        "use a continuous form, such as jnp.maximum or jax.nn.sigmoid."
    )
    in_pieces = landing_on_jumps(context, slot, function, args)
    for i in function.compared({i for i, arg in enumerate(args) if arg.varies >= Varies.SMOOTHLY}):
        is_fixed = args[i].op == "constant" and not context.is_traced(args[i])
        if args[i].op != "time" and not is_fixed:
            args[i] = operation("refuse_gradient", args[i], data=reason)
    return operation("call", *map(in_pieces, args), data=function, shape=())


def _output(call: Node, index: int) -> Node:
    return operation("output", call, data=index, shape=call.data.jaxpr.outvars[index].aval.shape)


def _trace_applied(function: Callable[..., Any], shapes: tuple[tuple[int, ...], ...]) -> tuple[Traced, list[Value]]:
    name = importable_name(function)
    return trace(lambda *x: [jnp.asarray(function(*x), float)], shapes, (name, shapes) if name else None)


def _traced_again(name: str, shapes: tuple[tuple[int, ...], ...]) -> Traced:
    return _trace_applied(pkgutil.resolve_name(name), shapes)[0]


def applied(context: Context, slot: Slot, function: Callable[..., Any], args: list[Node]) -> Node:
    """The node of `ss.apply(function, *args)`."""
    try:
        made, shapes = context.scenario.snapshot.as_made(function), tuple(arg.shape for arg in args)
        traced, constants = without_draws(lambda: _trace_applied(made, shapes), lambda each: each[1], made, slot)
    except jax.errors.JAXTypeError as error:
        raise CapabilityError(
            f"JAX cannot trace the function given to ss.apply in the {slot}. Write it with jax.numpy, and with "
            "jnp.where in place of if."
        ) from error
    used = [args[i] for i in traced.used]
    return _output(_call(context, slot, traced, used + list(map(context.constant, constants))), 0)
