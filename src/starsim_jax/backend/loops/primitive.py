"""The primitive itself: what a loop is, its shapes, and dropping the outputs that nobody reads."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import partial_eval as pe

from ..arrays import Value, varying_like

Flat = Callable[..., Any]
# (arguments, record, cotangents or None for zero, which arguments to differentiate) -> those arguments' cotangents
Pullback = Callable[[Sequence[Value], Sequence[Value], Sequence[Value], Sequence[int]], Sequence[Value]]

loop_p = Primitive("loop")
loop_p.multiple_results = True


@dataclass(frozen=True, eq=False)
class Loop:
    """A function of arrays. Its last `record()` outputs are what `pullback` needs from the forward pass.

    With `is_forward`, derivatives are worked out along with the values, and cannot be transposed; its last
    `tangents` arguments are their directions, and only its first `values` outputs do not depend on them. A loop with a
    `transpose` is linear in its last arguments. A batch of forward loops has the `lane` that it repeats, and for each
    of its leading axes the arguments that are `mapped` along it.
    """

    function: Flat
    inputs: tuple[jax.ShapeDtypeStruct, ...]
    pullback: Pullback | None = None
    record: Callable[[], int] = int
    is_forward: bool = False
    transpose: Callable[..., Sequence[Value]] | None = None
    known_outputs: tuple[jax.ShapeDtypeStruct, ...] | None = None
    tangents: int = 0
    values: int = 0
    lane: Loop | None = None
    mapped: tuple[tuple[int, ...], ...] = ()
    _pruned: dict[tuple[bool, ...], Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return "Loop"

    @functools.cached_property
    def traced(self) -> Any:
        return jax.make_jaxpr(lambda *args: list(self.function(*args)))(*self.inputs)

    @property
    def outputs(self) -> tuple[jax.ShapeDtypeStruct, ...]:
        return self.known_outputs or shapes_of(self.traced.out_avals)

    def evaluate(self, *args: Value) -> list[Value]:
        return jax.core.eval_jaxpr(self.traced.jaxpr, self.traced.consts, *args)

    def pruned(self, keep: tuple[bool, ...]) -> Any:
        if keep not in self._pruned:
            self._pruned[keep] = pe.dce_jaxpr(self.traced.jaxpr, keep, instantiate=True)[0]
        return self._pruned[keep]

    def __call__(self, *args: Value) -> list[Value]:
        return loop_p.bind(*varying_like(args, args), loop=self, keep=(True,) * len(self.outputs))


def shapes_of(values: Sequence[Any]) -> tuple[jax.ShapeDtypeStruct, ...]:
    return tuple(jax.ShapeDtypeStruct(value.shape, value.dtype) for value in values)


def kept(values: Sequence[Value], keep: Sequence[bool]) -> list[Value]:
    return [value for value, is_kept in zip(values, keep, strict=True) if is_kept]


def replaced(values: Sequence[Value], indices: Sequence[int], new: Sequence[Value]) -> list[Value]:
    changes = dict(zip(indices, new, strict=True))
    return [changes.get(index, value) for index, value in enumerate(values)]


def float_indices(values: Sequence[Any]) -> list[int]:
    return [index for index, value in enumerate(values) if jnp.issubdtype(value.dtype, jnp.floating)]


def as_loop(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call a function of pytrees through the loop primitive."""
    leaves, structure = list(map(jnp.asarray, jax.tree.leaves(args))), jax.tree.structure(args)
    outputs: list[Any] = []

    def flat(*values: Value) -> list[Value]:
        results, result_structure = jax.tree.flatten(function(*jax.tree.unflatten(structure, values)))
        outputs.append(result_structure)
        return results

    results = Loop(flat, shapes_of(leaves), **options)(*leaves)
    return outputs[0].unflatten(results)


def _abstract(*avals: Any, loop: Loop, keep: tuple[bool, ...]) -> list[Any]:
    unsharded = avals[0].sharding.update(spec=jax.P())
    return [
        avals[0].update(shape=output.shape, dtype=output.dtype, weak_type=False, sharding=unsharded)
        for output in kept(loop.outputs, keep)
    ]


def _drop_unread(used: list[bool], *rest: Any) -> tuple[list[bool], Any]:
    # The arguments of this rule differ between versions of JAX.
    equation = next(each for each in rest if isinstance(each, JaxprEqn))
    if not any(used):
        return [False] * len(equation.invars), None
    still_used = iter(used)
    keep = tuple(is_kept and next(still_used) for is_kept in equation.params["keep"])
    pruned = equation.replace(outvars=kept(equation.outvars, used), params={**equation.params, "keep": keep})
    return [True] * len(equation.invars), pruned


loop_p.def_impl(lambda *args, loop, keep: kept(loop.evaluate(*args), keep))
loop_p.def_abstract_eval(_abstract)
pe.dce_rules[loop_p] = _drop_unread
