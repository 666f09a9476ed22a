"""Calling the exact solver's kernel: its arguments, its results, and the derivative of its log chance."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...backend.arrays import Value, without_gradient
from ...backend.native import tape
from ...backend.native.call import Kernel
from ...backend.native.generator import address
from ...options import require_memory
from ...program.program import Program
from ...program.shapes import ByCompartment, Key
from ..stochastic.random_moves import rounding_slack
from .coefficients import by_unit, packed
from .gillespie_tables import Assembly

_FIRST_ONLY = "Under solver='gillespie', only first derivatives can be taken. Use solver='tau' for higher ones."


@dataclass(frozen=True)
class GillespieCall:
    """What is fixed about one native call: `slots` spans of constant coefficients, of which `records` end a row."""

    program: Program
    assembly: Assembly
    slots: int
    records: int

    @property
    def units(self) -> int:
        return 1 if self.assembly.place is None else len(self.program.dimensions[self.assembly.place])

    @property
    def tile(self) -> int:
        """The units whose outputs lie together. A unit runs from start to stop, so its writes must stay close."""
        return min(self.units, 32)

    def by_group(self, values: Value, shape: tuple[int, ...]) -> Value:
        if (place := self.assembly.place) is None:
            return values.reshape((-1, *shape))
        return jnp.moveaxis(values.reshape((-1, shape[place], *shape[:place], *shape[place + 1 :])), 1, place + 1)


class Taken(NamedTuple):
    """What a call of the exact solver's kernel returns.

    Attributes:
        counts: Each disease's counts at the end.
        series: For each record, the people in each (disease, state) and the events in each flow.
        events: How many events were taken.
        failure: 0, or why it stopped early.
        log_chance: The log probability of each slot's events, of which only the derivative means anything.
    """

    counts: list[ByCompartment]
    series: list[Float[Array, "records *groups"]]
    events: Float[Array, ""]
    failure: Float[Array, ""]
    log_chance: Float[Array, " slots"]


def _outputs(call: GillespieCall) -> np.ndarray:
    registers = list(call.assembly.outputs.values())
    starts = call.tile * np.cumsum([0, *(each.size for each in registers)])
    return np.array(
        [(x.offset, x.size, start, x.size, starts[-1]) for x, start in zip(registers, starts, strict=False)], np.int32
    )


def _series(call: GillespieCall, tiles: Float[Array, "tiles records outputs"]) -> list[Float[Array, "records *groups"]]:
    """Split the kernel's output, (tiles, records, every output of a tile's units), into an array for each output."""
    program, series = call.program, []
    parts = jnp.split(tiles, _outputs(call)[1:, tape.POSITION], 2)
    for (name, register), part in zip(call.assembly.outputs.items(), parts, strict=True):
        disease = program.diseases[name[0] if isinstance(name, tuple) else program.flows[name].disease_index]
        values = jnp.swapaxes(part, 0, 1).reshape(part.shape[1], -1)[:, : call.units * register.size]
        series.append(call.by_group(values, disease.shape))
    return series


def _native(
    call: GillespieCall, is_scored: bool, key: Key, slots: Any, allowed: Value, tables: Any, counts: Any
) -> Any:
    program, assembly, units, outputs = call.program, call.assembly, call.units, _outputs(call)
    rows = [jnp.swapaxes(by_unit(each, assembly.place), 0, 1) for each in counts]
    people = jnp.concatenate([each.reshape(units, -1) for each in rows], 1)
    loaded, registers = (int(assembly.header[each]) for each in (tape.LOADED, tape.REGISTERS))
    tiles = (-(-units // call.tile), call.records, int(outputs[0, tape.PER_SLOT]))
    shapes = [people.shape, tiles, (2,), (registers * (1 + is_scored),), (call.slots, units, loaded * is_scored)]
    what, supplied = f"A run of {call.slots:,} steps or parts of steps in {units:,} places", sum(x.size for x in tables)
    require_memory(supplied + sum(map(math.prod, shapes)), what, "Use a larger dt or fewer groups")
    coefficients, loads = packed(assembly.coefficients, tables)
    kernel = Kernel("gillespie", tuple(jax.ShapeDtypeStruct(shape, people.dtype) for shape in shapes))
    after, series, (events, failure), _, scores = kernel(
        key,
        address(" ".join(program.diseases[index].name for index in assembly.diseases)),
        np.array([is_scored, call.tile], np.int32),
        jnp.array([allowed, rounding_slack(program)], float),
        *slots,
        coefficients,
        people,
        *(assembly.header, assembly.code, assembly.channels, assembly.table, loads, outputs),
    )
    after = jnp.split(after, np.cumsum([x.size // units for x in counts])[:-1], 1)
    after = [
        call.by_group(jnp.swapaxes(new.reshape(given.shape), 0, 1), old.shape[1:])
        for new, given, old in zip(after, rows, counts, strict=True)
    ]
    # Under vmap, JAX needs a value to be batched wherever its derivative is.
    return Taken(after, _series(call, series), events, failure, jnp.full(call.slots, 0 * events)), scores


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def take_events(call: GillespieCall, *args: Any) -> Taken:
    """The events, from the key, the slots' marks and lengths, the events allowed, the coefficients and the counts.

    Only their log chance has a derivative, which the kernel works out if it is asked for.
    """
    return _native(call, False, *args)[0]


@take_events.defjvp
def _scored(call: GillespieCall, primals: Any, tangents: Any) -> tuple[Taken, Taken]:
    taken, scores = _native(call, True, *jax.tree.map(without_gradient(_FIRST_ONLY), primals))
    output_tangent = jnp.zeros(call.slots)
    for each, tangent in zip(call.assembly.coefficients, tangents[3], strict=True):
        output_tangent += (scores[..., each.register : each.register + each.size] * tangent).sum((1, 2))
    return taken, jax.tree.map(jnp.zeros_like, taken)._replace(log_chance=output_tangent)
