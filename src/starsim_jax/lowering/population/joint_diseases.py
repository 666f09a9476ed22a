"""Diseases tracked jointly, as one array of counts.

One disease, the host, keeps its compartments. Each other's state and stage are dimensions of the host's groups, so its
flows are moves between groups. Their number is the sum of the diseases' own, not the product.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Shaped

from ...model.dimensions import Dimension
from ...program.dynamics import acts_on, at_new_levels
from ...program.leaves import count_node, flow_node
from ...program.nodes import ONE, ZERO, Node, operation, static, substituted, total
from ...program.notes import NeedsAgentsError, Reason
from ...program.program import EVERYONE, DiseaseLayout, Flow, GroupBirths, Program, Pulse
from ..survey.sim_groups import SimGroups, refuse_too_many_joint


class _Guest:
    """A disease within the host's groups. A stage is a position among the compartments of one state."""

    def __init__(self, groups: SimGroups, program: Program, index: int) -> None:
        self.disease, self.rank = program.diseases[index], groups.rank
        self.state_axis, self.stage_axis = groups.added["mirror", index], groups.added["stage", index]
        sizes, blocks = [math.prod(block.stages) for block in self.disease.blocks], self.disease.blocks
        self.firsts = [
            sum(x for x, y in zip(sizes[:i], blocks, strict=False) if y.state == z.state) for i, z in enumerate(blocks)
        ]
        self.stages = max(first + size for first, size in zip(self.firsts, sizes, strict=True))
        if self.disease.environmental or blocks[0].share:
            text = f"{self.disease.name} is tracked jointly, but has a reservoir, or branches in its first state"
            raise NeedsAgentsError(Reason(f"disease: {self.disease.name}", text, "declare the diseases as one"))

    def _along(self, axis: int, values: Shaped[np.ndarray, "levels"]) -> Node:
        return static(values.astype(float).reshape([-1 if each == axis else 1 for each in range(self.rank)]))

    def in_state(self, state: int) -> Node:
        return self._along(self.state_axis, np.arange(len(self.disease.states)) == state)

    def at_stages(self, block: int, stages: Shaped[np.ndarray, "*stages"] | None = None) -> Node:
        """1 for those in some stages of a block, by default all, given that they are in its state."""
        mask, size = np.zeros(self.stages), math.prod(self.disease.blocks[block].stages)
        mask[self.firsts[block] : self.firsts[block] + size] = 1 if stages is None else stages.ravel()
        return ONE if mask.all() else self._along(self.stage_axis, mask)

    def entries(self, state: int) -> Iterator[tuple[Node, int]]:
        """The share that enters each branch of a state, and its first stage."""
        blocks = enumerate(self.disease.blocks)
        return ((block.share or ONE, self.firsts[i]) for i, block in blocks if block.state == state)

    def at_entry(self) -> Node:
        """How those who have just entered their states lie over the stages."""
        return total(
            self.in_state(state) * share * self._along(self.stage_axis, np.arange(self.stages) == first)
            for state in range(len(self.disease.states))
            for share, first in self.entries(state)
        )

    def moved(self, flow: Flow, host: int) -> Iterator[Flow]:
        disease, rate = self.disease, flow.rate
        if flow.source not in (None, EVERYONE):
            blocks = acts_on(flow, disease)
            last = [None if flow.chain is None else disease.blocks[i].is_at(flow.chain) for i in blocks]
            rate *= self.in_state(flow.source or 0) * total(map(self.at_stages, blocks, last))
        source, name = None if flow.source is None else EVERYONE, f"{disease.name}.{flow.name}"
        plain = replace(
            flow, disease_index=host, source=source, rate=rate, block=None, chain=None, name=name, infects=False
        )
        if source is None:
            plain = replace(plain, rate=rate * self._along(self.stage_axis, np.arange(self.stages) == 0))
        if flow.dest == EVERYONE and flow.chain is not None:
            yield replace(plain, shift=((self.stage_axis, self._restarted(flow, flow.chain)),))
            return
        if flow.dest in (None, EVERYONE):
            yield plain
            return
        for share, first in self.entries(flow.dest or 0):
            shift = (*flow.shift, (self.stage_axis, (first,) * self.stages))
            dest = 0 if source is None else EVERYONE
            yield replace(
                plain,
                dest=dest,
                rate=plain.rate * at_new_levels(share, flow.shift),
                shift=shift,
                name=f"{name} {first}",
            )

    def _restarted(self, flow: Flow, chain: int) -> tuple[int, ...]:
        """For each stage, the one at which this dwell time has just begun, and any other is as it was."""
        levels = np.arange(self.stages)
        for index in acts_on(flow, self.disease):
            shape = self.disease.blocks[index].stages
            own = self.firsts[index] + np.arange(math.prod(shape)).reshape(shape)
            levels[own] = own.take([0], chain)
        return tuple(levels.tolist())

    def onward(self, host: int) -> Iterator[Flow]:
        for index, block in enumerate(self.disease.blocks):
            for axis, chain in enumerate(block.chains):
                stride = math.prod(block.stages[axis + 1 :])
                levels = tuple(min(stage + stride, self.stages - 1) for stage in range(self.stages))
                rate = chain.stage_rate * self.in_state(block.state) * self.at_stages(index, ~block.is_at(axis))
                name = f"{self.disease.name}.stage of {chain.name} {block.branch}"
                yield Flow(host, EVERYONE, EVERYONE, rate, shift=((self.stage_axis, levels),), name=name)


def tracked_jointly(program: Program, groups: SimGroups) -> Program:
    assert groups.host is not None
    guests = {index: _Guest(groups, program, index) for index in sorted(groups.needs.joint - {groups.host})}
    refuse_too_many_joint(
        groups.scenario, groups.needs, (program.diseases[index].compartments for index in groups.needs.joint)
    )
    kept = [index for index in range(len(program.diseases)) if index not in guests]
    host, old = kept.index(groups.host), program.diseases[groups.host]
    stages = {guest.stage_axis: guest.stages for guest in guests.values()}
    shape = tuple(stages.get(axis, size) for axis, size in enumerate(old.shape))
    diseases = [_widened(old, shape, guests) if i == groups.host else program.diseases[i] for i in kept]
    people = [i for i in range(len(old.states)) if i not in old.environmental]
    replacements = {
        count_node(index, state, program.diseases[index].shape): count_node(new, state, disease.shape).sum(stages)
        for new, (index, disease) in enumerate(zip(kept, diseases, strict=True))
        for state in range(len(disease.states))
    }
    everyone = total(count_node(host, state, shape) for state in people).sum(stages)
    for index, guest in guests.items():
        replacements |= {
            count_node(index, x, old.shape): everyone * guest.in_state(x) for x in range(len(guest.disease.states))
        }
    flows, made = [x for guest in guests.values() for x in guest.onward(host)], []
    newcomers = static(np.eye(1, math.prod(stages.values())).reshape([stages.get(x, 1) for x in range(groups.rank)]))
    for index, flow in enumerate(program.flows):
        if flow.disease_index in guests:
            parts = [] if flow.is_common else list(guests[flow.disease_index].moved(flow, host))
        else:
            parts = [replace(flow, disease_index=kept.index(flow.disease_index))]
        parts = [
            replace(x, rate=x.rate * newcomers) if x.source is None and x.disease_index == host else x for x in parts
        ]
        made.append(range(len(flows), len(flows) + len(parts)))
        flows += parts
        amounts = (flow_node(i, diseases[flows[i].disease_index].shape).sum(stages) for i in made[-1])
        replacements[flow_node(index, program.diseases[flow.disease_index].shape)] = total(amounts)

    def pulse_of(pulse: Pulse) -> Pulse:
        pulse = replace(pulse, flows=tuple(i for flow in pulse.flows for i in made[flow]))
        if pulse.disease_index not in guests:
            return replace(pulse, disease_index=kept.index(pulse.disease_index))
        guest = guests[pulse.disease_index]
        chance = total(x * guest.in_state(state) for state, x in enumerate(pulse.chances) if x is not ZERO)
        tiers = pulse.tiers and total(
            operation("take", pulse.tiers, ZERO, data=x) * guest.in_state(x) for x in range(len(pulse.chances))
        )
        chances = tuple(chance if state in people else ZERO for state in range(len(old.states)))
        return replace(pulse, disease_index=host, chances=chances, tiers=tiers)

    def group_births(birth: GroupBirths) -> GroupBirths:
        weights = tuple(x * newcomers if index == host else x for index, x in enumerate(birth.weights))
        return replace(birth, weights=weights, flows=tuple(tuple(i for x in y for i in made[x]) for y in birth.flows))

    joint = replace(
        program,
        dimensions=tuple(
            Dimension(x.name, tuple(range(stages[i]))) if i in stages else x for i, x in enumerate(program.dimensions)
        ),
        diseases=tuple(diseases),
        flows=tuple(flows),
        pulses=tuple(map(pulse_of, program.pulses)),
        births=tuple(map(group_births, program.births)),
        updates=tuple((kept.index(index), state, value) for index, state, value in program.updates),
        movements=tuple(replace(each, flow=made[each.flow][0]) for each in program.movements),
    )
    return substituted(joint, replacements)


def _widened(host: DiseaseLayout, shape: tuple[int, ...], guests: dict[int, _Guest]) -> DiseaseLayout:
    at_entry, first = ONE, ONE
    for guest in guests.values():
        at_entry *= guest.at_entry()
    for axis in (guest.stage_axis for guest in guests.values()):
        first *= static(np.eye(1, shape[axis]).reshape([-1 if each == axis else 1 for each in range(len(shape))]))
    initial = tuple(
        x if x is ZERO else x * (first if i in host.environmental else at_entry) for i, x in enumerate(host.initial)
    )
    axes = tuple(sorted({*host.axes, *(guest.stage_axis for guest in guests.values())}))
    stages = tuple(guest.stage_axis for guest in guests.values() if guest.stages > 1)
    seeding = replace(host.seeding, axes=host.seeding.axes + stages)
    return replace(host, shape=shape, axes=axes, sizes=host.sizes * at_entry, initial=initial, seeding=seeding)
