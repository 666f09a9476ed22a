"""A JAX primitive for a function that is one long loop, such as a run.

As a primitive, it keeps control of how the loop is transformed:
- it is compiled as one kernel where it can be (`kernels.py`), without the outputs that nobody reads;
- under `vmap` on a CPU, the runs go one after another, each with its own steps, instead of all taking the most;
- on a GPU, a run and its tangents are one lane of a fused kernel, where they are small enough (`fused/`);
- it has forward derivatives, and reverse ones from a `pullback`, although `while_loop` has none.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import ad, batching, mlir
from jax.interpreters import partial_eval as pe

from ..arrays import Value, is_traced, varying_like
from ..errors import CapabilityError
from ..fused.choice import can_fuse, is_accelerated
from ..fused.kernel import in_lanes
from .kernels import as_one_kernel, fits_one_kernel

Flat = Callable[..., Sequence[Value]]
# (arguments, record, cotangents or None for zero, which arguments to differentiate) -> those arguments' cotangents
Pullback = Callable[[Sequence[Value], Sequence[Value], Sequence[Value], Sequence[int]], Sequence[Value]]
# Up to this many tangents share one pass, where that pass is still one kernel.
_SHARED_TANGENTS = 16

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
        return self.known_outputs or _shapes(self.traced.out_avals)

    def evaluate(self, *args: Value) -> list[Value]:
        return jax.core.eval_jaxpr(self.traced.jaxpr, self.traced.consts, *args)

    def pruned(self, keep: tuple[bool, ...]) -> Any:
        if keep not in self._pruned:
            self._pruned[keep] = pe.dce_jaxpr(self.traced.jaxpr, keep, instantiate=True)[0]
        return self._pruned[keep]

    def __call__(self, *args: Value) -> list[Value]:
        return loop_p.bind(*varying_like(args, args), loop=self, keep=(True,) * len(self.outputs))


def _shapes(values: Sequence[Any]) -> tuple[jax.ShapeDtypeStruct, ...]:
    return tuple(jax.ShapeDtypeStruct(value.shape, value.dtype) for value in values)


def _kept(values: Sequence[Value], keep: Sequence[bool]) -> list[Value]:
    return [value for value, is_kept in zip(values, keep, strict=True) if is_kept]


def replaced(values: Sequence[Value], indices: Sequence[int], new: Sequence[Value]) -> list[Value]:
    changes = dict(zip(indices, new, strict=True))
    return [changes.get(index, value) for index, value in enumerate(values)]


def _float_indices(values: Sequence[Any]) -> list[int]:
    return [index for index, value in enumerate(values) if jnp.issubdtype(value.dtype, jnp.floating)]


def _call(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """`function` of pytrees, as a loop."""
    leaves, structure = list(map(jnp.asarray, jax.tree.leaves(args))), jax.tree.structure(args)
    outputs: list[Any] = []

    def flat(*values: Value) -> list[Value]:
        results, result_structure = jax.tree.flatten(function(*jax.tree.unflatten(structure, values)))
        outputs.append(result_structure)
        return results

    results = Loop(flat, _shapes(leaves), **options)(*leaves)
    return outputs[0].unflatten(results)


def one_loop(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)` as one loop. It must not close over tracers, and has forward derivatives only."""
    return _call(function, *args, is_forward=True)


def unrolling() -> int:
    """For a scan with no loop inside it. As array code on a GPU it is bound by launches, of which this saves many."""
    return 5 if is_accelerated() else 1


def scan_in_lanes(step: Callable[[Any, Any], Any], start: Any, rows: Any, unroll: int = 1) -> Any:
    """`lax.scan`, which on an accelerator is one loop, and so may be fused. It has forward derivatives only."""
    if not is_accelerated():
        return jax.lax.scan(step, start, rows)
    closed, shapes = jax.make_jaxpr(functools.partial(jax.lax.scan, step, unroll=unroll), return_shape=True)(
        start, rows
    )
    traced = [index for index, each in enumerate(closed.consts) if is_traced(each)]
    known = replaced(closed.consts, traced, [None] * len(traced))

    def scan(constants: list[Value], leaves: list[Value]) -> list[Value]:
        return jax.core.eval_jaxpr(closed.jaxpr, replaced(known, traced, constants), *leaves)

    outputs = one_loop(scan, [closed.consts[index] for index in traced], jax.tree.leaves((start, rows)))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def reversible_loop(function: Callable[[Any], Any], pullback: Callable[..., Any], problem: Any) -> Any:
    """The solution from `function(problem) -> (solution, record)`.

    `pullback(problem, record, cotangent, wanted)` gives the problem's cotangent. `cotangent` has None for a zero, and
    `wanted` is the problem with None for each array that is not being differentiated, as the answer must have.
    """
    structure = jax.tree.structure(problem)
    outputs: list[Any] = []

    def recording(problem: Any) -> Any:
        solution, record = function(problem)
        outputs.extend(map(jax.tree.structure, (solution, record)))
        return solution, record

    def flat_pullback(args: Sequence[Value], record: Sequence[Value], cotangents: Sequence[Value], moving: Any) -> Any:
        wanted = jax.tree.unflatten(structure, [arg if index in moving else None for index, arg in enumerate(args)])
        cotangent = outputs[0].unflatten(cotangents)
        return jax.tree.leaves(
            pullback(jax.tree.unflatten(structure, args), outputs[1].unflatten(record), cotangent, wanted)
        )

    return _call(recording, problem, pullback=flat_pullback, record=lambda: outputs[1].num_leaves)[0]


def _abstract(*avals: Any, loop: Loop, keep: tuple[bool, ...]) -> list[Any]:
    unsharded = avals[0].sharding.update(spec=jax.P())
    return [
        avals[0].update(shape=output.shape, dtype=output.dtype, weak_type=False, sharding=unsharded)
        for output in _kept(loop.outputs, keep)
    ]


def _is_partitioned(context: Any) -> bool:
    """Whether XLA may split the loop between devices, which it cannot do inside one kernel."""
    devices = context.module_context.axis_context
    if hasattr(devices, "manual_axes"):
        return set(devices.manual_axes) != set(devices.mesh.axis_names)
    return getattr(devices, "num_devices", 1) > 1


def _fused(loop: Loop, keep: tuple[bool, ...], *args: Value) -> list[Value]:
    """However many batches are nested, their runs are one row of lanes."""
    lane, depth = loop.lane or loop, len(loop.mapped)
    sizes = _kept(loop.outputs, keep)[0].shape[:depth]

    def in_a_row(index: int, value: Value) -> Value:
        value = jnp.expand_dims(value, [axis for axis, mapped in enumerate(loop.mapped) if index not in mapped])
        return jnp.broadcast_to(value, sizes + value.shape[depth:]).reshape((math.prod(sizes), *value.shape[depth:]))

    is_mapped = [any(index in mapped for mapped in loop.mapped) for index in range(len(args))]
    values = [in_a_row(index, value) if is_mapped[index] else value for index, value in enumerate(args)]
    outputs = in_lanes(lane.pruned(keep), lane.traced.consts, values, is_mapped, math.prod(sizes))
    return [each.reshape(sizes + each.shape[1:]) for each in outputs]


def _lowering(is_cpu: bool, context: Any, *args: Any, loop: Loop, keep: tuple[bool, ...]) -> Any:
    if loop.is_forward and can_fuse(context):
        avals = (
            [jax.core.ShapedArray(x.shape, x.dtype) for x in each] for each in (context.avals_in, context.avals_out)
        )
        # The samplers in a kernel work in float64, whatever the precision of the model.
        with jax.enable_x64(True):
            fused = mlir.lower_fun(functools.partial(_fused, loop, keep), multiple_results=True)
            return fused(context.replace(avals_in=next(avals), avals_out=next(avals)), *args)
    jaxpr = loop.pruned(keep)
    function = functools.partial(jax.core.eval_jaxpr, jaxpr, loop.traced.consts)
    is_whole = is_cpu and not _is_partitioned(context) and fits_one_kernel(jaxpr)
    whole = functools.partial(as_one_kernel, function) if is_whole else function
    plain = context.replace(avals_in=[var.aval for var in jaxpr.invars], avals_out=[var.aval for var in jaxpr.outvars])
    return mlir.lower_fun(lambda *values: whole(*values), multiple_results=True)(plain, *args)


def _drop_unread(used: list[bool], *rest: Any) -> tuple[list[bool], Any]:
    # The arguments of this rule differ between versions of JAX.
    equation = next(each for each in rest if isinstance(each, JaxprEqn))
    if not any(used):
        return [False] * len(equation.invars), None
    still_used = iter(used)
    keep = tuple(is_kept and next(still_used) for is_kept in equation.params["keep"])
    pruned = equation.replace(outvars=_kept(equation.outvars, used), params={**equation.params, "keep": keep})
    return [True] * len(equation.invars), pruned


def _jvp(args: Sequence[Value], tangents: Sequence[Value], *, loop: Loop, keep: tuple[bool, ...]) -> Any:
    moving = [index for index, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    directions, floats, count = [tangents[index] for index in moving], _float_indices(loop.outputs), len(args)

    def with_tangents(*values: Value) -> list[Value]:
        def of_moving(*changed: Value) -> tuple[list[Value], list[Value]]:
            outputs = loop.evaluate(*replaced(values[:count], moving, changed))
            return [outputs[index] for index in floats], outputs

        start, directions = tuple(values[index] for index in moving), values[len(values) - len(moving) :]
        _, slopes, outputs = jax.jvp(of_moving, start, directions, has_aux=True)
        return [*outputs, *slopes]

    size = len(loop.outputs)
    if loop.lane is not None and is_accelerated():
        both = _jvp_by_lane(loop, moving, args, directions)
        outputs, slopes = both[:size], both[size:]
    elif loop.is_forward:
        shapes = _shapes([*args, *directions])
        both = Loop(with_tangents, shapes, is_forward=True, tangents=len(moving), values=size)(*args, *directions)
        outputs, slopes = both[:size], both[size:]
    else:
        outputs = loop(*args)
        operands = [*args, *outputs[size - loop.record() :], *directions]
        slopes = Loop(
            lambda *values: with_tangents(*values)[size:],
            _shapes(operands),
            transpose=functools.partial(_pull_back, loop, moving) if loop.pullback else None,
            known_outputs=tuple(loop.outputs[index] for index in floats),
        )(*operands)
    zeros = [ad.Zero(jax.typeof(output).to_tangent_aval()) for output in outputs]
    return _kept(outputs, keep), _kept(replaced(zeros, floats, slopes), keep)


def _jvp_by_lane(loop: Loop, moving: list[int], args: Sequence[Value], directions: Sequence[Value]) -> list[Value]:
    """The derivative of a batch as a batch of derivatives, whose runs are then still lanes."""
    lane = loop.lane
    assert lane is not None

    def function(values: Sequence[Value], tangents: Sequence[Value]) -> list[Value]:
        every = replaced([ad.Zero(jax.typeof(each).to_tangent_aval()) for each in values], moving, tangents)
        outputs, slopes = _jvp(values, every, loop=lane, keep=(True,) * len(lane.outputs))
        return [*outputs, *(slopes[index] for index in _float_indices(lane.outputs))]

    for mapped in reversed(loop.mapped):
        axes = [0 if index in mapped else None for index in range(len(args))]
        function = jax.vmap(function, (axes, [axes[index] for index in moving]))
    return function(list(args), list(directions))


def _pull_back(loop: Loop, moving: list[int], operands: Sequence[Value], slopes: Sequence[Value]) -> list[Value]:
    pullback = loop.pullback
    assert pullback is not None
    count, solved = len(loop.inputs), len(loop.outputs) - loop.record()
    cotangents = replaced([None] * len(loop.outputs), _float_indices(loop.outputs), slopes)
    if any(cotangent is not None for cotangent in cotangents[solved:]):
        raise _reverse_over_reverse()
    args, record = list(operands[:count]), list(operands[count : count + loop.record()])
    pulled = _call(lambda a, r, c: pullback(a, r, c, moving), args, record, cotangents[:solved])
    return [None] * (count + loop.record()) + list(pulled)


def _transpose(cotangents: Sequence[Value], *operands: Value, loop: Loop, keep: tuple[bool, ...]) -> Sequence[Value]:
    if loop.transpose is None:
        raise _reverse_over_reverse()
    given = iter(None if isinstance(cotangent, ad.Zero) else cotangent for cotangent in cotangents)
    slopes = [next(given) if is_kept else None for is_kept in keep]
    if all(slope is None for slope in slopes):
        return [None] * len(operands)
    pulled = loop.transpose(operands, slopes)
    return [each if ad.is_undefined_primal(operand) else None for each, operand in zip(pulled, operands, strict=True)]


def _reverse_over_reverse() -> CapabilityError:
    return CapabilityError(
        "Reverse-mode differentiation of a run's derivative (reverse over reverse) is not supported for this many "
        "values. Use jax.hessian, or jax.jacfwd or jax.jvp as the outer derivative."
    )


def _each_lane(function: Callable[..., Any], batched: Any, shared: Any) -> Any:
    """`function(lane of batched, shared)` for every lane."""
    if not is_accelerated():
        return jax.lax.map(lambda lane: function(lane, shared), batched)
    return jax.vmap(function, (0, None))(batched, shared)


def _batch(args: Sequence[Value], axes: Sequence[int | None], *, loop: Loop, keep: tuple[bool, ...]) -> Any:
    mapped = [index for index, axis in enumerate(axes) if axis is not None]
    args = replaced(args, mapped, [jnp.moveaxis(args[index], axes[index] or 0, 0) for index in mapped])
    lanes = len(args[mapped[0]])

    def function(*values: Value) -> list[Value]:
        return _each_lane(
            lambda x, rest: loop.evaluate(*replaced(rest, mapped, x)), [values[i] for i in mapped], values
        )

    def pullback(values: Sequence[Value], record: Sequence[Value], cotangents: Sequence[Value], moving: Any) -> Any:
        def one(lane: Any, rest: Sequence[Value]) -> Sequence[Value]:
            assert loop.pullback is not None
            return loop.pullback(replaced(rest, mapped, lane[0]), lane[1], lane[2], moving)

        pulled = _each_lane(one, ([values[index] for index in mapped], record, cotangents), values)
        return [each if index in mapped else each.sum(0) for index, each in zip(moving, pulled, strict=True)]

    def transpose(operands: Sequence[Value], slopes: Sequence[Value]) -> list[Value]:
        assert loop.transpose is not None
        known = [None if ad.is_undefined_primal(operand) else operand for operand in operands]
        pulled = jax.vmap(loop.transpose, (in_axes, 0))(known, slopes)
        return [each if each is None or index in mapped else each.sum(0) for index, each in enumerate(pulled)]

    in_axes = [None if axis is None else 0 for axis in axes]
    outputs = tuple(jax.ShapeDtypeStruct((lanes, *output.shape), output.dtype) for output in loop.outputs)
    rules = loop.pullback and pullback, loop.record, loop.is_forward, loop.transpose and transpose
    batch = Loop(function, _shapes(args), *rules, known_outputs=outputs)
    is_of_tangents = loop.is_forward and min(mapped) >= len(args) - loop.tangents
    if loop.is_forward and is_accelerated():
        nested: dict[str, Any] = dict(lane=loop.lane or loop, mapped=(tuple(mapped), *loop.mapped))
        results = replace(batch, tangents=loop.tangents, values=loop.values, _pruned={}, **nested)(*args)
        # Each direction has a lane of its own. They all find the same values, which what follows should meet once.
        out_axes = [None if is_of_tangents and index < loop.values else 0 for index in range(len(results))]
        return _kept([x[0] if axis is None else x for x, axis in zip(results, out_axes, strict=True)], keep), _kept(
            out_axes, keep
        )
    if is_of_tangents and lanes <= _SHARED_TANGENTS:
        shared = Loop(jax.vmap(loop.evaluate, in_axes), batch.inputs, is_forward=True)
        batch = shared if fits_one_kernel(shared.traced.jaxpr) or not fits_one_kernel(loop.traced.jaxpr) else batch
    results = _kept(batch(*args), keep)
    return results, [0] * len(results)


loop_p.def_impl(lambda *args, loop, keep: _kept(loop.evaluate(*args), keep))
loop_p.def_abstract_eval(_abstract)
mlir.register_lowering(loop_p, functools.partial(_lowering, False))
mlir.register_lowering(loop_p, functools.partial(_lowering, True), platform="cpu")
pe.dce_rules[loop_p] = _drop_unread
ad.primitive_jvps[loop_p] = _jvp
ad.primitive_transposes[loop_p] = _transpose
batching.primitive_batchers[loop_p] = _batch
