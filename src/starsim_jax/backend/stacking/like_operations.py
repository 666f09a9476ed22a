"""Finding the like operations of a jaxpr, and running each set of them as one.

Arguments of one type are of one kind. Operations are alike if they are the same primitive on operands of the same
kinds, and their results are then of one kind too. So none of a set depends on another of it, and the whole set can be
run where its first member stands.
"""

import collections
import functools
import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend import core

from ..arrays import Value
from ..fused.lanes import opened
from .control_flow import CONTROL_FLOW, can_rebuild
from .slots import MANY, Slot, stacked, type_of
from .wide_operations import ASSOCIATIVE, WIDE, reduced

# A call or a loop of fewer equations than this is left whole.
_SMALL_BODY = 100
# Each kind of call, and the parameter that is its jaxpr. No derivative is left to take, so a custom one is no more.
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr", "remat2": "jaxpr"}
# These give the same under `vmap` as one at a time. A branch does not, nor does a call to Python.
_STACKABLE = frozenset(
    """abs add add_any and argmax argmin broadcast_in_dim ceil clamp concatenate convert_element_type copy cos cumsum
    custom_jvp_call digamma div dot_general dynamic_slice dynamic_update_slice eq erf erf_inv erfc exp expm1 floor
    gather ge gt igamma igammac integer_pow iota is_finite jit le le_to lgamma log log1p logistic lt lt_to max min mul
    native ne neg not or pad pow pvary reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum rem reshape
    rev round rsqrt scan scatter scatter-add select_if_vmap select_n short_convolution sign sin slice split sqrt square
    squeeze stack stop_gradient stored sub tanh tile transpose unstack xor""".split()  # noqa: SIM905
)


@dataclass(eq=False, slots=True)
class _Operation:
    """An equation, on slots.

    Attributes:
        form: Equal for equations that differ only in their operands. None if it must be run on its own.
        is_chain: It stands for a whole chain of its associative primitive, and its operands are all the terms.
    """

    equation: Any
    operands: Sequence[Slot]
    results: list[Slot]
    form: Hashable
    is_chain: bool = False

    @property
    def name(self) -> str:
        name = self.equation.primitive.name
        return "add" if name == "add_any" else name


def _equations_in(equation: Any) -> Iterator[Any]:
    loop = equation.params.get("loop")
    for jaxpr in [loop.pruned(equation.params["keep"])] if loop else core.jaxprs_in_params(equation.params):
        for each in jaxpr.eqns:
            yield each
            yield from _equations_in(each)


def _is_wide(equation: Any) -> bool:
    return max(len(equation.invars), len(equation.outvars)) >= MANY


def _is_large(equation: Any) -> bool:
    return _is_wide(equation) or any(True for _ in itertools.islice(_equations_in(equation), _SMALL_BODY, None))


def _is_opened(equation: Any) -> bool:
    """Whether it is done by a rule of its own, whose results of one type are of one kind."""
    return _is_wide(equation) if equation.primitive.name in WIDE else can_rebuild(equation) and _is_large(equation)


class _Graph:
    """The operations of a jaxpr in order, with large calls inlined, and repeats of an operation left out."""

    def __init__(self) -> None:
        self.operations: list[_Operation] = []
        self._constants: dict[Hashable, Slot] = {}
        self._forms: dict[Hashable, int | None] = {}
        self._done: dict[Hashable, list[Slot]] = {}

    def add(self, closed: Any, arguments: Sequence[Slot]) -> list[Slot]:
        jaxpr, constants = opened(closed)
        slots = dict(zip(jaxpr.invars, arguments, strict=True))
        slots |= {x: self._constant(x.aval, value) for x, value in zip(jaxpr.constvars, constants, strict=True)}

        def read(atoms: Sequence[Any]) -> tuple[Slot, ...]:
            return tuple(self._constant(x.aval, x.val) if isinstance(x, core.Literal) else slots[x] for x in atoms)

        for equation in jaxpr.eqns:
            slots.update(zip(equation.outvars, self._results(equation, read(equation.invars)), strict=True))
        return list(read(jaxpr.outvars))

    def _constant(self, aval: Any, value: Value) -> Slot:
        is_array = isinstance(value, jax.Array)
        value = value if is_array else np.asarray(value, aval.dtype)
        key = type_of(aval), id(value) if is_array else value.tobytes()
        if key not in self._constants:
            self._constants[key] = Slot(value, kind=("constant", type_of(aval)))
        return self._constants[key]

    def _form(self, equation: Any) -> int | None:
        key = equation.primitive, equation.ctx, *equation.params.items()
        if key not in self._forms:
            every = itertools.chain([equation], _equations_in(equation))
            is_stackable = not equation.effects and all(each.primitive.name in _STACKABLE for each in every)
            self._forms[key] = len(self._forms) if is_stackable else None
        return self._forms[key]

    def _results(self, equation: Any, operands: tuple[Slot, ...]) -> list[Slot]:
        name = equation.primitive.name
        # A small `jit` has one jaxpr for all its calls, and costs less as one operation.
        if name in _CALLS and (name != "jit" or _is_large(equation)) and not equation.params.get("prevent_cse"):
            return self.add(equation.params[_CALLS[name]], operands)
        form = self._form(equation) if name in _STACKABLE and not _is_opened(equation) else None
        if form is not None and (form, operands) in self._done:
            return self._done[form, operands]
        results = [Slot() for _ in equation.outvars]
        self._done[form, operands] = results
        self.operations.append(_Operation(equation, operands, results, form))
        return results


def _with_chains_joined(operations: list[_Operation], outputs: Sequence[Slot]) -> list[_Operation]:
    """Each long sum or product becomes one operation, unless something else reads a part of it."""
    reads = collections.Counter(itertools.chain(outputs, *(each.operands for each in operations)))
    links = {x.results[0]: x for x in operations if x.name in ASSOCIATIVE and not any(x.equation.params.values())}
    dropped: set[_Operation] = set()
    for last in (x for x in reversed(links.values()) if x not in dropped):
        terms, inner, waiting = [], [], list(last.operands)[::-1]
        while waiting:
            link = links.get(slot := waiting.pop())
            if link is not None and link.name == last.name and reads[slot] == 1:
                inner.append(link)
                waiting += link.operands[::-1]
            else:
                terms.append(slot)
        if len(terms) >= MANY:
            last.operands, last.is_chain = terms, True
            dropped.update(inner)
    return [each for each in operations if each not in dropped]


def _like_sets(operations: list[_Operation]) -> list[list[_Operation]]:
    """The sets, in an order in which they can be run. Each result is given its kind."""
    sets: dict[Hashable, tuple[int, list[_Operation]]] = {}
    for each in operations:
        equation, form = each.equation, each.form
        if form is None:
            # These are run one at a time, but what follows them can still be alike. Effects keep their order.
            form = each if equation.effects else (each.name, *(type_of(x.aval) for x in equation.outvars))
        number, members = sets.setdefault((form, *(slot.kind for slot in each.operands)), (len(sets), []))
        members.append(each)
        is_by_type = each.form is None and _is_opened(equation)
        for position, (slot, variable) in enumerate(zip(each.results, equation.outvars, strict=True)):
            slot.kind = number, type_of(variable.aval) if is_by_type else position
    return [members for _, members in sets.values()]


def _evaluated(operation: _Operation, info: Any, *arrays: Value) -> list[Value]:
    if operation.is_chain:
        return [functools.reduce(ASSOCIATIVE[operation.name][0], arrays)]
    equation = operation.equation
    inputs, outputs = ([core.Var(x.aval) for x in each] for each in (equation.invars, equation.outvars))
    alone = core.Jaxpr([], inputs, outputs, [equation.replace(invars=inputs, outvars=outputs)], equation.effects, info)
    return jax.core.eval_jaxpr(alone, [], *arrays)


def _run_together(members: list[_Operation], info: Any) -> None:
    columns = list(zip(*(member.operands for member in members), strict=True))
    axes = [None if len(set(column)) == 1 else 0 for column in columns]
    arrays = [x[0].array() if axis is None else stacked(x) for x, axis in zip(columns, axes, strict=True)]
    stacks = jax.vmap(functools.partial(_evaluated, members[0], info), axes, axis_size=len(members))(*arrays)
    for row, member in enumerate(members):
        for slot, stack in zip(member.results, stacks, strict=True):
            slot.stack, slot.row = stack, row


def _run_alone(operation: _Operation, info: Any) -> None:
    equation, operands = operation.equation, operation.operands
    if operation.is_chain:
        found = [Slot(value=reduced(operation.name, operands))]
    elif operation.form is not None or not _is_opened(equation):
        found = [Slot(value=each) for each in _evaluated(operation, info, *(slot.array() for slot in operands))]
    elif operation.name in WIDE:
        found = WIDE[operation.name](equation, operands)
    else:
        found = CONTROL_FLOW[operation.name](run, equation, operands)
    for slot, result in zip(operation.results, found, strict=True):
        slot.take_from(result)


def run(closed: Any, arguments: Sequence[Slot]) -> list[Slot]:
    """The results of a jaxpr, with each large set of its like operations as one."""
    jaxpr, graph = opened(closed)[0], _Graph()
    for slot, variable in zip(arguments, jaxpr.invars, strict=True):
        slot.kind = "argument", type_of(variable.aval)
    outputs, info = graph.add(closed, arguments), jaxpr.debug_info.with_unknown_names()
    for members in _like_sets(_with_chains_joined(graph.operations, outputs)):
        if len(members) >= MANY and members[0].form is not None:
            _run_together(members, info)
        else:
            for member in members:
                _run_alone(member, info)
    return outputs
