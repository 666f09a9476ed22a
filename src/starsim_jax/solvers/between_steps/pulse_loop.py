"""A step's pulses, made in their order: one by one or, where many are alike, in one loop over those that are due."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Int

from ...backend.arrays import Value, varying_like
from ...backend.stacking import MANY, positions_by
from ...program.nodes import ZERO, Environment, Node, evaluate
from ...program.program import Program, Pulse
from ...program.shapes import ByCompartment, ByGroup, StepNumber
from ...program.time_leaves import step_index
from ..stochastic.random_moves import Sampler
from .pulse_steps import PulseValues, apply_pulse


class DuePulse(NamedTuple):
    """A pulse, with its values and its draws in one step."""

    pulse: Pulse
    values: PulseValues
    sampler: Sampler | None


class _Progress(NamedTuple):
    """The state of the loop. `events` has, for each kind of pulse and each of its flows, a row for each member."""

    counts: list[ByCompartment]
    events: list[list[Value]]
    log_chance: Value


def apply_pulses(
    program: Program, due: Sequence[DuePulse], env: Environment, counts: Sequence[ByCompartment], step: StepNumber
) -> tuple[list[ByCompartment], dict[int, ByGroup]]:
    """Each disease's counts after the pulses, and how many took each flow."""
    counts, events = list(counts), dict[int, ByGroup]()
    if len(due) >= MANY:
        kinds, is_made = positions_by(due, functools.partial(_kind_of, program)), _steps_made(program, due)
        # A turn of the loop takes twice as long as a pulse on its own, so a few that are mostly due stay out of it.
        if 2 * len(kinds) <= len(due) and (is_made.mean() <= 0.5 or len(due) >= 2 * MANY):
            return _in_one_loop(program, due, kinds, _turns(is_made, kinds), env, counts, step)
    for pulse, values, sampler in due:
        index = pulse.disease_index
        counts[index], taken = apply_pulse(program, pulse, values, env, counts[index], sampler)
        events |= taken
    return counts, events


def _kind_of(program: Program, due: DuePulse) -> Hashable:
    """All that `apply_pulse` reads of a pulse, besides its values."""
    pulse, flows = due.pulse, (replace(program.flows[i], name="", rate=ZERO) for i in due.pulse.flows)
    limit = None if pulse.limit is None else (pulse.limit.shape, pulse.tiers)
    return pulse.disease_index, limit, jax.tree.structure(due.values), *flows


def _steps_above_zero(program: Program, node: Node) -> Bool[np.ndarray, " steps"]:
    """False in the steps in which a schedule is a factor of the node, and makes it zero."""
    if node.op == "take" and node.data == 0 and node.args[1] is step_index(program.timeline):
        table = node.args[0]
        if table.op == "static" and table.shape == (program.timeline.steps,):
            return evaluate(table, {}) != 0
    is_product = node.operation.is_product and node.operation.is_elementwise
    factors = (_steps_above_zero(program, factor) for factor in (node.args if is_product else ()))
    return functools.reduce(np.logical_and, factors, np.full(program.timeline.steps, node is not ZERO))


def _steps_made(program: Program, due: Sequence[DuePulse]) -> Bool[np.ndarray, "steps pulses"]:
    return np.array([np.any([_steps_above_zero(program, x) for x in set(each.pulse.chances)], 0) for each in due]).T


def _turns(is_made: Bool[np.ndarray, "steps pulses"], kinds: list[list[int]]) -> Int[np.ndarray, "steps turns 2"]:
    """For each step and turn of the loop, the kind of pulse that is made and which member. One more kind is idle."""
    idle = is_made.shape[1]
    places = np.full((idle + 1, 2), (len(kinds), 0), np.int32)
    for kind, members in enumerate(kinds):
        places[members] = [(kind, member) for member in range(len(members))]
    first = np.argsort(~is_made, 1, kind="stable")[:, : max(is_made.sum(1).max(), 1)]
    return places[np.where(np.take_along_axis(is_made, first, 1), first, idle)]


def _stacked(*values: Value) -> Value:
    if all(isinstance(value, np.ndarray) for value in values):
        return jnp.asarray(np.stack(values))
    shape = np.broadcast_shapes(*map(jnp.shape, values))
    return jnp.stack([jnp.broadcast_to(value, shape) for value in values])


def _in_one_loop(
    program: Program,
    due: Sequence[DuePulse],
    kinds: list[list[int]],
    table: Int[np.ndarray, "steps turns 2"],
    env: Environment,
    counts: list[ByCompartment],
    step: StepNumber,
) -> tuple[list[ByCompartment], dict[int, ByGroup]]:
    def branch(kind: int) -> Any:
        members = [due[position] for position in kinds[kind]]
        (pulse, _, like), index = members[0], members[0].pulse.disease_index
        values = jax.tree.map(_stacked, *(each.values for each in members))
        parts = like and jnp.asarray(np.array([each.sampler.stream.part for each in members if each.sampler]))

        def make(now: _Progress, member: Value) -> _Progress:
            own, part = jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, member, keepdims=False), (values, parts))
            sampler, counts, events = (
                like and Sampler(like.mode, like.stream._replace(part=part)),
                [*now.counts],
                [*now.events],
            )
            counts[index], taken = apply_pulse(program, pulse, own, dict(env), counts[index], sampler)
            events[kind] = [
                lax.dynamic_update_index_in_dim(rows, taken[flow], member, 0) if flow in taken else rows
                for flow, rows in zip(pulse.flows, events[kind], strict=True)
            ]
            return _Progress(counts, events, now.log_chance + (sampler.log_chance if sampler else 0.0))

        return make

    def none_yet(members: list[int]) -> list[Value]:
        pulse = due[members[0]].pulse
        return [jnp.zeros((len(members), *program.diseases[pulse.disease_index].shape)) for _ in pulse.flows]

    branches = [*map(branch, range(len(kinds))), lambda now, _: now]
    # A constant that is a vector is an argument of the compiled program, which other dates then share.
    turns = lax.dynamic_index_in_dim(lax.reshape(table.ravel(), table.shape), step, keepdims=False)
    start = varying_like(_Progress(counts, list(map(none_yet, kinds)), jnp.zeros(())), (counts, list(env.values())))
    end = lax.scan(lambda now, turn: (lax.switch(turn[0], branches, now, turn[1]), None), start, turns)[0]
    if (sampler := due[0].sampler) is not None:
        sampler.log_chance += end.log_chance
    events = {
        due[position].pulse.flows[rank]: row
        for members, by_flow in zip(kinds, end.events, strict=True)
        for rank, rows in enumerate(by_flow)
        for position, row in zip(members, jnp.unstack(rows), strict=True)
    }
    return end.counts, events
