"""Running a jaxpr in the lanes of a kernel."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend import core

from ..arrays import Value
from . import layouts
from .lane_registers import OPERATIONS, Emitter, Register, UnfusableError, is_any, realised, rounded
from .layouts import MOVES, REDUCTIONS, Registers, array_of, elementwise

_CALLS = ("jit", "closed_call", "custom_jvp_call", "remat2", "checkpoint", "eval_jaxpr")
_WITH_EMITTER = {"cumsum": layouts.running_sum, "dynamic_slice": layouts.window}
# Other primitives, as `rule(lanes, *arrays, **parameters)`, which gives a list of arrays.
RULES: dict[str, Callable[..., list[Registers]]] = {"stored": lambda _, value: [value]}


def constants_of(value: Any, dtype: Any) -> Registers:
    array = np.asarray(value, dtype)
    return array_of(array.flat, array.shape)


def opened(jaxpr: Any) -> tuple[Any, Sequence[Any]]:
    """A jaxpr, closed or not, and its constants."""
    return getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())


def scan_layout(equation: Any) -> tuple[int, int]:
    """The numbers of a scan's constants and carries. Versions of JAX hold them in different ways."""
    body = opened(equation.params["jaxpr"])[0]
    whole, carries = (
        sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))
        for outer, inner in ((equation.invars, body.invars), (equation.outvars, body.outvars))
    )
    return whole - carries, carries


def flattened(arrays: Sequence[Registers]) -> list[Value]:
    return [realised(each) for array in arrays for each in array.flat]


def shaped(registers: Sequence[Register], like: Sequence[Any]) -> list[Registers]:
    remaining = iter(registers)
    return [array_of(itertools.islice(remaining, each.size), each.shape) for each in like]


class Lanes:
    """An interpreter of jaxprs, which emits their operations into a kernel. A lane is one GPU thread's run.

    Only the `active` lanes matter. The others run the same code, but keep no loop going.
    """

    def __init__(self, emit: Emitter, active: Register = np.True_) -> None:
        self.emit, self.active = emit, active

    def _where(self, mask: Register) -> "Lanes":
        return Lanes(self.emit, mask if self.active is np.True_ else self.emit("and", self.active, mask))

    def run(self, jaxpr: Any, *inputs: Registers) -> list[Registers]:
        jaxpr, constants = opened(jaxpr)
        known = {x: constants_of(value, x.aval.dtype) for x, value in zip(jaxpr.constvars, constants, strict=True)}
        known |= dict(zip(jaxpr.invars, inputs, strict=True))

        def read(atom: Any) -> Registers:
            dtype = atom.aval.dtype
            return constants_of(atom.val, dtype) if isinstance(atom, core.Literal) else known[atom]

        for equation in jaxpr.eqns:
            if any(jax.dtypes.issubdtype(x.aval.dtype, jax.dtypes.extended) for x in equation.outvars):
                raise UnfusableError("it holds a JAX key")
            if equation.primitive.name not in MOVES and not all(x.aval.size for x in equation.invars):
                raise UnfusableError("it computes with an empty array")
            outputs = self._applied(equation, *map(read, equation.invars))
            known |= dict(zip(equation.outvars, outputs if isinstance(outputs, list) else [outputs], strict=True))
        return list(map(read, jaxpr.outvars))

    def each(self, function: Callable[..., Value], *arrays: tuple[Registers, Any]) -> Registers:
        """A JAX function of single numbers, for each element of some arrays, which come with their types."""
        jaxpr = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct((), dtype) for _, dtype in arrays))
        return elementwise(
            lambda *x: self.run(jaxpr, *(array_of([y], ()) for y in x))[0].flat[0], *(x for x, _ in arrays)
        )

    def _applied(self, equation: Any, *arrays: Registers) -> Any:
        name, options, emit = equation.primitive.name, equation.params, self.emit
        if name in OPERATIONS:
            return elementwise(functools.partial(emit, name), *arrays)
        if name in MOVES:
            return MOVES[name](*arrays, **options)
        if name in REDUCTIONS:
            return layouts.reduced(emit, REDUCTIONS[name], arrays[0], options["axes"])
        if name in _WITH_EMITTER:
            return _WITH_EMITTER[name](emit, *arrays, **options)  # type: ignore[operator]
        if name in _CALLS:
            return self.run(options.get("jaxpr") or options["call_jaxpr"], *arrays)
        if name in RULES:
            return RULES[name](self, *arrays, **options)
        dtype: Any = equation.outvars[0].aval.dtype if equation.outvars else None
        match name:
            case "convert_element_type":
                return elementwise(lambda x: emit.converted(x, dtype), *arrays)
            case "dot_general":
                sides = (elementwise(lambda x: emit.converted(x, dtype), each) for each in arrays)
                return layouts.product(emit, *sides, **options)
            case "integer_pow":
                return elementwise(functools.partial(emit.emitted, lambda x: lax.integer_pow(x, options["y"])), *arrays)
            case "round":
                is_to_even = options["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN
                return elementwise(functools.partial(emit.emitted, lambda x: rounded(x, is_to_even)), *arrays)
            case "gather":
                fill = np.asarray(options["fill_value"] or 0, dtype)[()]
                return layouts.gather(emit, *arrays, **options | {"fill_value": fill})
            case "while":
                return self._while(*arrays, **options)
            case "cond":
                return self._cond(equation, *arrays)
            case "scan":
                return self._scan(equation, *arrays)
        raise UnfusableError(f"it holds the operation {name}, which a fused kernel lacks")

    def _while(self, *arrays: Registers, cond_nconsts: int, cond_jaxpr: Any, body_nconsts: int, body_jaxpr: Any) -> Any:
        """The warp goes round while any lane does, and a lane that has finished keeps its values."""
        tested, fixed = arrays[:cond_nconsts], arrays[cond_nconsts : cond_nconsts + body_nconsts]
        start = arrays[cond_nconsts + body_nconsts :]

        def is_going(lanes: Lanes, carry: Sequence[Registers]) -> Value:
            return realised(lanes._where(lanes.run(cond_jaxpr, *tested, *carry)[0].flat[0]).active)

        def turn(state: tuple[Value, list[Value]]) -> tuple[Value, list[Value]]:
            lanes, before = Lanes(self.emit, state[0]), shaped(state[1], start)
            changed = zip(before, lanes.run(body_jaxpr, *fixed, *before), strict=True)
            after = [elementwise(functools.partial(self.emit, "select_n", state[0]), *pair) for pair in changed]
            return is_going(lanes, after), flattened(after)

        return shaped(lax.while_loop(lambda x: is_any(x[0]), turn, (is_going(self, start), flattened(start)))[1], start)

    def _cond(self, equation: Any, index: Registers, *arrays: Registers) -> list[Registers]:
        """A branch that no lane takes is skipped."""
        avals = [each.aval for each in equation.outvars]
        found = flattened([constants_of(np.zeros(each.shape), each.dtype) for each in avals])
        for number, branch in enumerate(equation.params["branches"]):
            lanes = self._where(self.emit("eq", index.flat[0], np.int32(number)))

            def taken(others: list[Value], lanes: Lanes = lanes, branch: Any = branch) -> list[Value]:
                own = flattened(lanes.run(branch, *arrays))
                return [lax.select(realised(lanes.active), new, old) for new, old in zip(own, others, strict=True)]

            found = lax.cond(is_any(realised(lanes.active)), taken, lambda others: others, found)
        return shaped(found, avals)

    def _scan(self, equation: Any, *arrays: Registers) -> list[Registers]:
        """One that only repeats stays a loop. Any other is written out."""
        (constants, carries), body, length = scan_layout(equation), equation.params["jaxpr"], equation.params["length"]
        fixed, carry, rows = arrays[:constants], list(arrays[constants:][:carries]), arrays[constants + carries :]
        if not rows and len(equation.outvars) == carries:

            def turn(_: Value, state: list[Value]) -> list[Value]:
                return flattened(self.run(body, *fixed, *shaped(state, carry)))

            return shaped(lax.fori_loop(np.int32(0), np.int32(length), turn, flattened(carry)), carry)
        outputs, way = list[list[Registers]](), -1 if equation.params["reverse"] else 1
        for index in range(length)[::way]:
            self.emit.spend(1)
            found = self.run(body, *fixed, *carry, *(each[index, ...] for each in rows))
            carry, outputs = found[:carries], [*outputs, found[carries:]]
        return [*carry, *map(np.stack, zip(*outputs[::way], strict=True))]
