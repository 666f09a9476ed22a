"""The flows of a program as array code: how fast each compartment is changing."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..backend.arrays import Value, clipped_at_zero
from .leaves import count_node, flow_node
from .nodes import Environment, Node, evaluate, operation
from .operations import OPERATIONS
from .program import EVERYONE, Block, DiseaseLayout, Flow, Program, Shift
from .shapes import ByCompartment, ByGroup, ByStage


class Change(NamedTuple):
    """How the counts change: each disease's derivative, and a bound on its hazard out of any one compartment."""

    derivatives: tuple[ByCompartment, ...]
    fastest: tuple[Float[Array, ""], ...]


def sum_of(values: Iterable[Value]) -> Value:
    """A sum that adds no zeros to the graph; None if there is nothing to add."""
    present = [value for value in values if value is not None]
    return functools.reduce(operator.add, present) if present else None


def blocks_of(disease: DiseaseLayout, counts: ByCompartment) -> list[ByStage]:
    """The counts of each block, with the shape (*stages, *groups)."""
    # The transpose of a split is a concatenation, where that of slices is a sum of padded copies.
    parts = lax.split(counts, [rows.stop - rows.start for rows in disease.rows])
    return [part.reshape(block.stages + disease.shape) for block, part in zip(disease.blocks, parts, strict=True)]


def stacked(disease: DiseaseLayout, blocks: Sequence[ByStage | None]) -> ByCompartment:
    """The inverse of `blocks_of`. None stands for zeros."""
    rows = [
        jnp.broadcast_to(0.0 if value is None else value, block.stages + disease.shape).reshape((-1, *disease.shape))
        for block, value in zip(disease.blocks, blocks, strict=True)
    ]
    return jnp.concatenate(rows).astype(float)


def over_stages(disease: DiseaseLayout, value: ByStage) -> ByGroup:
    """A block's people, summed over its stages."""
    return value.sum(tuple(range(value.ndim - len(disease.shape)))) if value.ndim > len(disease.shape) else value


def by_state(disease: DiseaseLayout, blocks: Sequence[ByStage]) -> list[ByGroup]:
    """The people in each state, from those in each block."""
    return [
        sum_of(
            over_stages(disease, value) for block, value in zip(disease.blocks, blocks, strict=True) if block.state == i
        )
        for i in range(len(disease.states))
    ]


def people_by_state(program: Program, counts: Sequence[ByCompartment]) -> tuple[tuple[ByGroup, ...], ...]:
    """For each disease, the people in each of its states."""
    return tuple(tuple(by_state(x, blocks_of(x, each))) for x, each in zip(program.diseases, counts, strict=True))


def people_in(disease: DiseaseLayout, counts: ByCompartment) -> ByGroup:
    """The people in each group, without the states that are not people."""
    return (counts * ~disease.rows_in(disease.environmental)).sum(0)


def by_place(program: Program, value: ByGroup) -> ByGroup:
    """A value summed over every dimension but places. The summed axes stay, with length 1."""
    axes = tuple(axis for axis, dimension in enumerate(program.dimensions) if not dimension.is_place)
    return jnp.sum(value, axes, keepdims=True) if jnp.ndim(value) else value


def as_counts(program: Program, people: Sequence[Sequence[Value]]) -> Environment:
    """Values for each disease and state, by the node of that state's count."""
    return {
        count_node(index, state, disease.shape): value
        for index, disease in enumerate(program.diseases)
        for state, value in enumerate(people[index])
    }


def state_counts(program: Program, counts: Sequence[ByCompartment]) -> Environment:
    """The people in each state, by the node of its count."""
    return as_counts(program, people_by_state(program, counts))


def entering(disease: DiseaseLayout, block: Block, people: Value, env: Environment) -> Value:
    """People who enter a state, in the compartments of one of its blocks."""
    if people is None:
        return None
    if block.share is not None:
        people = people * evaluate(block.share, env)
    for axis in range(len(block.chains)):
        people = people * first_stage(disease, block, axis, env)
    return people


def first_stage(disease: DiseaseLayout, block: Block, axis: int, env: Environment) -> ByStage:
    """Where people start one of a block's dwell times, shaped to multiply its counts."""
    chain = block.chains[axis]
    stage = np.arange(chain.stages).reshape((-1,) + (1,) * (len(block.chains) + len(disease.shape) - axis - 1))
    if chain.weights is None:
        return stage == (0 if chain.first is None else evaluate(chain.first, env))
    groups = chain.weights.shape[1:]
    return evaluate(chain.weights, env).reshape(stage.shape[: stage.ndim - len(groups)] + groups)


def moved_up(value: Value, axis: int, steps: int = 1) -> Value:
    padding = [(steps, -steps, 0) if each == axis else (0, 0, 0) for each in range(value.ndim)]
    return lax.pad(value, jnp.zeros((), value.dtype), padding)


def shifted(disease: DiseaseLayout, flow: Flow, people: Value) -> Value:
    """People, whose last axes are the groups, after a flow's moves between levels."""
    for axis, levels in flow.shift:
        axis, targets = axis - len(disease.shape), np.array(levels)
        along = np.arange(len(levels)).reshape((-1,) + (1,) * (-axis - 1))
        moves = targets.reshape(along.shape) - along
        if len(set(levels)) <= len(set(moves.flat)):
            people = sum_of(
                _only(people, moves + along == x).sum(axis, keepdims=True) * (along == x) for x in set(levels)
            )
        else:
            people = sum_of(moved_up(_only(people, moves == x), people.ndim + axis, int(x)) for x in set(moves.flat))
    return people


def at_new_levels(node: Node, shift: Shift) -> Node:
    """For each group, a value in the group that a shift takes it to."""
    for axis, levels in shift:
        if node.shape and node.shape[axis] > 1:
            node = operation("at_levels", node, data=(axis, levels))
    return node


def _only(people: Value, mask: np.ndarray) -> Value:
    return people if mask.all() else people * mask


def shifted_groups(shape: tuple[int, ...], shift: Shift) -> np.ndarray:
    """The group that the people of each group move to."""
    levels = np.indices(shape)
    for axis, targets in shift:
        levels[axis] = np.array(targets)[levels[axis]]
    return np.ravel_multi_index(tuple(levels), shape).ravel() if shape else np.zeros(1, int)


def spread_groups(shape: tuple[int, ...], flow: Flow) -> np.ndarray:
    """For each group, where its place's shares start, and then the group that each of them leads to."""
    assert flow.spread is not None
    axis, targets = flow.spread.axis, evaluate(flow.spread.targets, {})
    places = np.indices(shape)[axis].reshape(-1, 1)
    dests = shifted_groups(shape, flow.shift)[:, None] + (targets[places[:, 0]] - places) * math.prod(shape[axis + 1 :])
    return np.concatenate([places * targets.shape[1], dests], 1)


def _regrouped(disease: DiseaseLayout, flow: Flow, rate: Value, people: Value, env: Environment) -> Value:
    """The people per unit time who arrive in each group, by a flow that keeps them in their compartment."""
    if (spread := flow.spread) is None:
        return shifted(disease, flow, rate * people)
    weights, leaving = evaluate(spread.arriving, env), evaluate(spread.factor, env) * people
    if spread.links is None:
        return OPERATIONS["contract"]((spread.axis + 1,), weights, leaving)
    return OPERATIONS["couple"]((spread.axis + 1, spread.links), weights, leaving)


def acts_on(flow: Flow, disease: DiseaseLayout) -> list[int]:
    """The blocks that a flow takes people from."""
    sources = set(range(len(disease.states))) - disease.environmental if flow.source == EVERYONE else {flow.source}
    return [i for i, block in enumerate(disease.blocks) if block.state in sources and flow.block in (None, i)]


def amount_of(disease: DiseaseLayout, flow: Flow, rate: ByGroup, blocks: Sequence[ByStage]) -> ByGroup:
    """The people per unit time in a flow, by group."""
    if flow.source is None:
        return jnp.broadcast_to(rate, disease.shape)
    sources = [blocks[i] for i in acts_on(flow, disease)]
    if flow.chain is not None:
        sources = [lax.index_in_dim(source, flow.stage, flow.chain, keepdims=False) for source in sources]
    return rate * sum_of(over_stages(disease, source) for source in sources)


def add_flows(program: Program, env: Environment, counts: Sequence[ByCompartment], blocks: Any = None) -> None:
    """Put the people per unit time in each flow into `env`, which must hold the states' counts.

    A caller that has the counts' `blocks` passes them, so that a reverse derivative joins them only once.
    """
    blocks = blocks or list(map(blocks_of, program.diseases, counts))
    # Any rate may read a gauge, and a flow that one disease shares with another reads the first's own.
    for index, flow in sorted(enumerate(program.flows), key=lambda item: (not item[1].is_gauge, item[1].is_common)):
        disease = program.diseases[flow.disease_index]
        env[flow_node(index, disease.shape)] = (
            jnp.zeros(disease.shape)
            if flow.timing == "pulse" and not flow.is_gauge
            else amount_of(disease, flow, evaluate(flow.rate, env), blocks[flow.disease_index])
        )


def amount_in(program: Program, env: Environment, flows: Iterable[int]) -> Float[Value, "*groups"]:
    """The people per unit time in some flows, by place. `add_flows` must have put them in `env`."""
    nodes = (flow_node(i, program.diseases[program.flows[i].disease_index].shape) for i in flows)
    return sum((by_place(program, env[node]) for node in nodes), 0.0)


def _block_change(
    disease: DiseaseLayout, index: int, flows: list[tuple[Flow, ByGroup]], people: ByStage, env: Environment
) -> Any:
    """A block's derivative apart from arrivals, and its hazard of leaving."""
    block = disease.blocks[index]
    stage_rates = {
        axis: evaluate(chain.stage_rate, env) for axis, chain in enumerate(block.chains) if not chain.conveyor
    }
    own = [(flow, rate) for flow, rate in flows if flow.source == block.state and index in acts_on(flow, disease)]
    hazard = sum_of([*(rate for flow, rate in own if flow.chain is None), *stage_rates.values()])
    gains = [stage_rate * moved_up(people, axis) for axis, stage_rate in stage_rates.items()]
    for flow, rate in (each for each in own if each[0].dest == EVERYONE):
        if flow.chain is None:
            gains.append(shifted(disease, flow, rate * people))
        else:
            ending = lax.index_in_dim(people, flow.stage, flow.chain)
            gains.append(rate * ending * first_stage(disease, block, flow.chain, env))
    for flow, rate in (each for each in own if each[0].timing != "hazard"):
        assert flow.chain is not None
        stages = np.arange(people.shape[flow.chain]).reshape((-1,) + (1,) * (people.ndim - flow.chain - 1))
        debited = stages == (len(stages) - 1 if flow.timing == "release" else 0)
        gains.append(-rate * lax.index_in_dim(people, flow.stage, flow.chain) * debited)
    return sum_of([*gains, None if hazard is None else -(hazard * people)]), hazard


def disease_change(
    disease: DiseaseLayout, own: Iterable[Flow], env: Environment, counts: ByCompartment, blocks: Any = None
) -> tuple[ByCompartment, Float[Value, ""]]:
    """The change in a disease's counts by some of its flows, and the fastest hazard. At fixed rates, it is affine."""
    blocks = blocks or blocks_of(disease, counts)
    flows = [(flow, evaluate(flow.rate, env)) for flow in own if flow.timing != "pulse"]
    arrivals = [
        sum_of(shifted(disease, x, amount_of(disease, x, rate, blocks)) for x, rate in flows if x.dest == state)
        for state in range(len(disease.states))
    ]
    changes = [_block_change(disease, i, flows, people, env) for i, people in enumerate(blocks)]
    gains = [entering(disease, block, arrivals[block.state], env) for block in disease.blocks]
    derivative = stacked(disease, [sum_of([gain, own]) for gain, (own, _) in zip(gains, changes, strict=True)])
    hazards: list[Value] = [jnp.max(hazard) for _, hazard in changes if hazard is not None]
    fastest = functools.reduce(jnp.maximum, hazards or [0.0])
    people = counts * ~disease.rows_in(disease.environmental) if disease.environmental else counts
    for flow, rate in flows:
        if flow.source == EVERYONE:
            derivative -= rate * people
            derivative = derivative if flow.dest is None else derivative + _regrouped(disease, flow, rate, people, env)
    of_everyone = sum_of(rate for flow, rate in flows if flow.source == EVERYONE)
    return derivative, fastest if of_everyone is None else fastest + jnp.max(of_everyone)


def flows_in(program: Program, disease_index: int) -> list[Flow]:
    return [flow for flow in program.flows if flow.disease_index == disease_index]


def change(program: Program, env: Environment, counts: Sequence[ByCompartment]) -> Change:
    """How the counts are changing. The states' counts and the flows are added to `env`."""
    blocks = list(map(blocks_of, program.diseases, counts))
    people = list(map(by_state, program.diseases, blocks))
    # The correction to a conveyor's release can start an empty state below zero, which no rate should read.
    env |= as_counts(program, jax.tree.map(clipped_at_zero, people) if program.has_conveyors else people)
    add_flows(program, env, counts, blocks)
    changes = (
        disease_change(program.diseases[i], flows_in(program, i), env, x, blocks[i]) for i, x in enumerate(counts)
    )
    derivatives, fastest = zip(*changes, strict=True)
    return Change(derivatives, fastest)


def placed(disease: DiseaseLayout, people: Sequence[ByGroup | None], env: Environment) -> ByCompartment:
    """The counts of a disease whose people, given by state, have all just entered it."""
    return stacked(disease, [entering(disease, block, people[block.state], env) for block in disease.blocks])
