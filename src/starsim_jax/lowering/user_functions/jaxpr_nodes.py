"""A call of a user's JAX function, as a node."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax

from ...errors import CapabilityError
from ...model.expressions import Expr
from ...model.user_code.random_draws import without_draws
from ...program.nodes import Node, Varies, operation
from ...program.notes import Lookup
from ..context import Context
from ..survey.slots import Slot
from .jaxprs import Traced, trace_applied
from .jumps import holds_arrays, landing_on_jumps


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
    if any(x.varies == Varies.SMOOTHLY for x in args) and holds_arrays(args):
        context.remarks.lookups.append(Lookup(f"function in the {slot}", function, (*args,)))
    in_pieces = landing_on_jumps(context, slot, function, args)
    for i in function.compared({i for i, arg in enumerate(args) if arg.varies >= Varies.SMOOTHLY}):
        is_fixed = args[i].op == "constant" and not context.is_traced(args[i])
        if args[i].op != "time" and not is_fixed:
            args[i] = operation("refuse_gradient", args[i], data=reason)
    return operation("call", *map(in_pieces, args), data=function, shape=())


def _output(call: Node, index: int) -> Node:
    return operation("output", call, data=index, shape=call.data.jaxpr.outvars[index].aval.shape)


def applied(context: Context, slot: Slot, function: Callable[..., Any], args: list[Node]) -> Node:
    """The node of `ss.apply(function, *args)`."""
    try:
        made, shapes = context.scenario.snapshot.as_made(function), tuple(arg.shape for arg in args)
        traced, constants = without_draws(lambda: trace_applied(made, shapes), lambda each: each[1], made, slot)
    except jax.errors.JAXTypeError as error:
        raise CapabilityError(
            f"JAX cannot trace the function given to ss.apply in the {slot}. Write it with jax.numpy, and with "
            "jnp.where in place of if."
        ) from error
    used = [args[i] for i in traced.used]
    return _output(_call(context, slot, traced, used + list(map(context.constant, constants))), 0)
