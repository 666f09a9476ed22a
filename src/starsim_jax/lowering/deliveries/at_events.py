"""Deliveries made at the event itself: a flow that makes people due or eligible is split by what is then done to them.

It is a pass over a finished program, so no solver knows of it. The deliveries' pulses remain, for those who are
eligible when a delivery starts, and for moves that are not flows.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ...errors import refuse
from ...model.products import Vaccine
from ...program.agent_nodes import has_no_mean
from ...program.capacities import Arrivals, RationedPulse
from ...program.dynamics import acts_on, shifted_groups
from ...program.leaves import count_node, flow_node
from ...program.nodes import ONE, ZERO, Node, evaluate, leaf, operation, static, substituted, total, walk
from ...program.program import EVERYONE, Flow, Program, Pulse, Shift
from ..context import Context
from ..expressions.schedule_nodes import at_step_start
from ..survey.added_dimensions import MissingError, Needs
from .nonzero_groups import Support, after_shift, moved_by

# More parts of one flow would take too long to compile, and more paths too long to follow and merge.
_MOST_PARTS, _MOST_PATHS = 32, 1024
# Under the ODE, arrivals skip a queue while this share of its capacity is spare, and ever fewer of them do as it fills.
_SPARE = 0.1


class _Path(NamedTuple):
    """One thing that can happen to those who take a flow.

    Attributes:
        state: Where they now are, or None if they have left the population.
        dest: The same, as a flow names it.
        shift: Their moves between levels so far.
        share: Their share of the flow, by the group that they started in.
        taken: Each flow of a pulse that they took, with the shift before it.
        met: The pulses that they have had their chance of.
        rationed: Each of those whose capacity is counted, with how many flows they had taken before it.
    """

    state: int | None
    dest: int | None
    shift: Shift
    share: Node = ONE
    taken: tuple[tuple[int, Shift], ...] = ()
    met: frozenset[int] = frozenset()
    rationed: tuple[tuple[int, int], ...] = ()


class _Taking(NamedTuple):
    """A `share` of a flow goes on, after a `shift`, to take the flow of a pulse that is at `position`."""

    position: int
    shift: Shift
    share: Node


class _Demand(NamedTuple):
    """The people on a path, times `chance`, want the pulse with a capacity that they have come to."""

    flow: int
    origin: int | None
    path: _Path
    chance: Node


def deliver_at_events(context: Context, program: Program) -> Program:
    """The program that a solver runs. Agents keep their flows whole, and are delivered to one at a time."""
    if not any(pulse.follows for pulse in program.pulses):
        return program
    return _held(program if program.agents else _Splitter(context, program, is_for_R0=False).program_with_parts())


def with_deliveries_for_R0(context: Context, program: Program) -> Program:
    """The deliveries are in its flows for Rt. R0, which is before any intervention, turns them off."""
    if not any(pulse.follows for pulse in program.pulses):
        return program
    return _Splitter(context, program, is_for_R0=True).program_with_parts()


def _held(program: Program) -> Program:
    """At a time point, a pulse has the values of that time."""
    timeline, own = program.timeline, {flow for pulse in program.pulses for flow in pulse.flows}

    def held(pulse: Pulse) -> Pulse:
        live = (*pulse.chances, *(program.flows[i].rate for i in pulse.flows)) if program.agents else ()
        return replace(pulse, chances=at_step_start(timeline, pulse.chances), live=live)

    return replace(
        program,
        flows=tuple(at_step_start(timeline, x) if i in own else x for i, x in enumerate(program.flows)),
        pulses=tuple(held(x) if x.follows else x for x in program.pulses),
    )


def _then(shift: Shift, later: Shift) -> Shift:
    both = dict(shift)
    for axis, levels in later:
        both[axis] = tuple(levels[level] for level in both.get(axis, range(len(levels))))
    return tuple(sorted(both.items()))


def _without(shift: Shift, axes: Iterable[int]) -> Shift:
    return tuple(each for each in shift if each[0] not in axes)


def _delivery(pulse: Pulse) -> str:
    return pulse.name.rpartition(".")[0] or pulse.name


class _Splitter:
    def __init__(self, context: Context, program: Program, is_for_R0: bool) -> None:
        self.context, self.program, self.is_for_R0, self.support = context, program, is_for_R0, Support()
        self.flows, self.pulses = list(program.flows), dict(enumerate(program.pulses))
        self.prompt = {i: x for i, x in self.pulses.items() if x.follows and x.follow_up is None}
        # For each pulse with a capacity, and each state, the share of those who come to it that it serves at once.
        self.served: dict[int, list[Node]] = {}
        # Whole people are all served until a capacity is used up, so the solver counts it.
        self.capacity_left = {
            i: leaf("has_capacity", i, x.limit.shape)
            for i, x in self.prompt.items()
            if x.limit is not None and context.scenario.is_random and not is_for_R0
        }
        self.demands: dict[int, list[_Demand]] = defaultdict(list)
        self.gauges: dict[Flow, int] = {}
        self.is_complete, self.is_crowded = True, False
        # How many pulses a path may meet, and what the paths of each flow from each source take.
        self.most_met, self.takings = 0, dict[tuple[int, int | None], list[_Taking]]()
        keys = {axis: key[0] for key, axis in context.groups.added.items() if isinstance(key, tuple)}
        self.due, self.offers = ({axis for axis in keys if keys[axis] == kind} for kind in ("due", "offer"))
        read = (
            x for pulse in self.prompt.values() for x in (*pulse.chances, *(self.flows[i].rate for i in pulse.flows))
        )
        self.is_constant = not any(node.varies for node in read)
        self.occupied = [self._occupied(disease_index) for disease_index in range(len(program.diseases))]
        # The pulse of each flow that has one. Such a flow is split only by earlier pulses: later ones have their turn.
        self.pulse_of = {flow: i for i, x in self.pulses.items() if x.follow_up is None for flow in x.flows}

    def _occupied(self, index: int) -> list[Bool[np.ndarray, "*groups"]]:
        """For each state, the groups that people can stay in, as far as the deliveries' own dimensions decide it."""
        disease, added = self.program.diseases[index], self.context.groups.added
        own = [
            axis
            for key, axis in added.items()
            if isinstance(key, Vaccine) or (isinstance(key, tuple) and key[0] in ("offer", "due", "ever"))
        ]
        others = tuple(axis for axis in range(len(disease.shape)) if axis not in own)
        chances = {i: total(pulse.chances) for pulse in self.pulses.values() for i in pulse.flows}
        moves = [
            (self.support(flow.rate * chances.get(i, ONE)) != 0, shifted_groups(disease.shape, flow.shift))
            for i, flow in enumerate(self.flows)
            if flow.disease_index == index and any(axis in own for axis, _ in flow.shift)
        ]
        reached, before = (np.indices(disease.shape)[own] == 0).all(0), -1
        while before < (before := reached.sum()):
            for is_open, targets in moves:
                arrived = np.bincount(targets, (reached & is_open).ravel(), reached.size).reshape(disease.shape)
                reached = reached | arrived.any(others, keepdims=True)
        found = [reached] * len(disease.states)
        for pulse in (x for x in self.prompt.values() if x.disease_index == index and x.limit is None):
            found = [cells & (self.support(chance) != 1) for cells, chance in zip(found, pulse.chances, strict=True)]
        return found

    def _is_divisible(self, index: int) -> bool:
        """Whether a flow's outcomes can be counted as shares of it, so that those which end alike need only one part.

        Whole people must each draw theirs, and a move made at a time point is counted with the values of its step.
        """
        is_steady = self.flows[index].timing == "hazard" or self.is_constant
        return self.is_for_R0 or (is_steady and not self.context.scenario.is_random)

    def _merged(self, paths: Iterable[_Path], whole: Node) -> list[_Path]:
        """One path for all that end alike. Together they have the share `whole`."""
        found: dict[tuple[object, ...], _Path] = {}
        for path in paths:
            key = (path.state, path.dest, path.shift, path.met)
            if other := found.get(key):
                path = other._replace(share=other.share + path.share, taken=other.taken + path.taken)
            found[key] = path._replace(taken=tuple(dict.fromkeys(path.taken)))
        return [x._replace(share=whole) if len(found) == 1 else x for x in found.values()]

    def _can_fold(self, index: int, number: int, path: _Path) -> bool:
        flow, pulse = self.flows[index], self.pulses[number]
        disease, ends = self.program.diseases[flow.disease_index], [self.flows[i] for i in pulse.flows]
        is_begun = any(_delivery(self.pulses[other]) == _delivery(pulse) for other in path.met)
        if has_no_mean(*pulse.chances, *(end.rate for end in ends)) or (
            len(path.met) >= self.most_met and not is_begun
        ):
            return False
        # In a branching process, the uninfected are amounts, and a case is a whole person.
        if flow.source == EVERYONE or flow.state in disease.continuous:
            is_continuous = path.state in disease.continuous
            if is_continuous and any(end.dest not in (None, EVERYONE, *disease.continuous) for end in ends):
                return False
        if number in self.capacity_left:
            # A place is counted as a whole person takes it, under the limit of the group that they set out from.
            is_amount = disease.is_continuous(flow) or (
                flow.source == EVERYONE and disease.continuous != disease.environmental
            )
            limits = self.capacity_left[number].shape
            if is_amount or any(limits[axis : axis + 1] > (1,) for axis, _ in path.shift):
                return False
        is_in_order = not any(self.pulses[other].limit for other in path.met if other > number)
        return pulse.limit is None or (flow.timing == "hazard" and is_in_order)

    def _paths(self, index: int, origin: int | None, path: _Path) -> Iterator[_Path]:
        """Go on to the first pulse whose chance this path has raised, until there is none."""
        flow, support = self.flows[index], self.support
        cells = support(flow.rate * path.share) != 0
        own, again = self.pulse_of.get(index, len(self.pulses)), dict[int, np.ndarray]()
        if origin is not None:
            is_there = self.occupied[flow.disease_index][origin]
            cells = cells & (support(self.pulses[own].chances[origin]) != 0 if own in self.pulses else is_there)
        for number, pulse in self.prompt.items():
            if path.state is None or pulse.disease_index != flow.disease_index or number > own:
                continue
            chance = after_shift(pulse.chances[path.state], path.shift)
            before = support(ZERO if origin is None or number == own else pulse.chances[origin])
            if not (cells & (support(chance) != 0) & (support(chance) != before)).any():
                continue
            if number in path.met or number == own:
                # After an event's own pulse, a later one clears the mark of being due.
                again |= {} if number == own and pulse.follows == "event" else {number: support(chance)}
            elif self._can_fold(index, number, path):
                yield from self._branches(index, origin, path._replace(met=path.met | {number}), number, chance)
                return
            else:
                self.is_complete = False
                left = {i for i, other in self.prompt.items() if _delivery(other) == _delivery(pulse)}
                path = path._replace(met=path.met | left)
        for number, chances in again.items():
            self._note_return(index, number, path, cells, chances)
        yield path

    def _note_return(
        self,
        index: int,
        number: int,
        path: _Path,
        cells: Bool[np.ndarray, "*groups"],
        chance: Float[np.ndarray, "*groups"],
    ) -> None:
        """Those whom one delivery makes eligible again for another have their second turn at the next step."""
        pulse, taken = self.pulses[number], [index, *(position for position, _ in path.taken)]
        if not any(position in pulse.flows for position in taken):
            return
        self.is_complete = False
        share = path.share * self.flows[index].rate if index in self.pulse_of else path.share
        if pulse.limit is None and (cells & (chance == 1) & (self.support(share) == 1)).any():
            names = dict.fromkeys(_delivery(x) for x in self.prompt.values() if set(x.flows) & set(taken))
            text = f"{' and '.join(names)} would set each other off without end. Give one of them rounds, in when=."
            refuse(ValueError(text))

    def _branches(self, index: int, origin: int | None, path: _Path, number: int, chance: Node) -> Iterator[_Path]:
        """Those whom a pulse passes over, and then those who take each of its flows."""
        pulse, chance = self.pulses[number], self.support.simplified(chance)
        assert path.state is not None
        rationed = path.rationed
        if number in self.capacity_left:
            chance *= self.capacity_left[number]
            rationed += ((number, len(path.taken)),)
        elif pulse.limit is not None:
            self.demands[number].append(_Demand(index, origin, path, chance))
            served = self.served[number][path.state] if number in self.served else leaf("served", number)
            chance *= after_shift(served, path.shift)
        branches = [path._replace(share=path.share * (ONE - chance), rationed=rationed)]
        for position, end in ((i, self.flows[i]) for i in pulse.flows):
            if end.source in (path.state, EVERYONE):
                is_moved = end.dest != EVERYONE
                branches.append(
                    _Path(
                        end.dest if is_moved else path.state,
                        end.dest if is_moved else path.dest,
                        _then(path.shift, end.shift),
                        path.share * chance * after_shift(end.rate, path.shift),
                        (*path.taken, (position, path.shift)),
                        path.met,
                        rationed,
                    )
                )
        branches = [x for x in branches if self.support(self.flows[index].rate * x.share).any()]
        self.takings[index, origin] += [_Taking(*x.taken[-1], x.share) for x in branches if x.taken != path.taken]
        for branch in self._merged(branches, path.share) if self._is_divisible(index) else branches:
            yield from self._paths(index, origin, branch)

    def _outcomes(self, index: int, origin: int | None) -> list[_Path]:
        """The paths of a flow from one source. If they are too many, its last deliveries wait for the next step."""
        flow, before = self.flows[index], {number: list(each) for number, each in self.demands.items()}
        start = _Path(origin if flow.dest == EVERYONE else flow.dest, flow.dest, flow.shift)
        cleared = self.due - {axis for axis, levels in flow.shift if not any(levels)}

        def ended(path: _Path) -> _Path:
            """To be marked as due, and cleared at once, is no move."""
            marks = {axis for axis, levels in path.shift if not any(levels)} & cleared
            return path._replace(shift=_without(path.shift, marks), met=frozenset())

        for most_met in range(len(self.prompt), -1, -1):
            self.most_met, self.takings[index, origin] = most_met, []
            self.demands = defaultdict(list, {number: list(each) for number, each in before.items()})
            every = [ended(path) for path in islice(self._paths(index, origin, start), _MOST_PATHS)]
            paths = self._merged(every, ONE) if self._is_divisible(index) else every
            if len(every) < _MOST_PATHS and len(paths) <= _MOST_PARTS:
                break
            self.is_crowded |= start.state in self.program.diseases[flow.disease_index].infected
        return paths

    def _parts(self, index: int) -> list[tuple[int | None, _Path]]:
        """The source of each part of a flow, and its path; or nothing, if no delivery follows the flow."""
        flow, disease = self.flows[index], self.program.diseases[self.flows[index].disease_index]
        is_movable = flow.timing != "pulse" or index in self.pulse_of
        if flow.dest is None or flow.spread or not is_movable:
            return []
        people = [state for state in range(len(disease.states)) if state not in disease.environmental]
        found = {x: self._outcomes(index, x) for x in (people if flow.source == EVERYONE else [flow.source])}
        if not any(path.taken for paths in found.values() for path in paths):
            return []
        if len({(*(path[1:] for path in paths), *self.takings[index, x]) for x, paths in found.items()}) == 1:
            origin, paths = next(iter(found.items()))
            self.takings[index, flow.source] = self.takings[index, origin]
            return [(flow.source, path) for path in paths]
        return [(origin, path) for origin, paths in found.items() for path in paths]

    def _all_parts(self) -> dict[int, list[tuple[int | None, _Path]]]:
        """A capacity's share depends on all who come to it, so the flows are gone through again for each."""
        while True:
            self.demands.clear()
            parts = {index: each for index in range(len(self.program.flows)) if (each := self._parts(index))}
            number = min(self.demands.keys() - self.served.keys(), default=None)
            if number is None:
                return parts
            self.served[number] = self._served(self.pulses[number], self.demands[number])

    def _amount(self, flow: Flow, origin: int | None) -> Node:
        """The people per unit time who take a flow from one state, before it is split."""
        disease = self.program.diseases[flow.disease_index]
        if origin is None:
            return flow.rate * static(np.ones(disease.shape))
        people = count_node(flow.disease_index, origin, disease.shape)
        if flow.block is None and flow.chain is None:
            return flow.rate * people
        if self.is_for_R0:
            # Results keep no stages, so people are taken to be spread evenly over them.
            block = disease.blocks[acts_on(flow, disease)[0]]
            people *= ONE if flow.block is None else block.share or ONE
            return flow.rate * people * static(1.0 if flow.chain is None else 1 / block.stages[flow.chain])
        gauge = Flow(
            flow.disease_index, origin, None, ONE, flow.block, flow.chain, name=".gauge", timing="pulse", is_gauge=True
        )
        if gauge not in self.gauges:
            self.gauges[gauge] = len(self.flows)
            self.flows.append(gauge)
        return flow.rate * flow_node(self.gauges[gauge], disease.shape)

    def _served(self, pulse: Pulse, demands: list[_Demand]) -> list[Node]:
        """For each state, the share of those who come to a pulse for whom it has capacity at that moment."""
        assert pulse.capacity is not None and pulse.tiers is not None
        disease, per_step = self.program.diseases[pulse.disease_index], static(1 / self.context.timeline.dt)
        within = [axis for axis in range(len(disease.shape)) if pulse.capacity.shape[axis : axis + 1] <= (1,)]

        def demand(masks: list[Node]) -> Node:
            found = ZERO
            for flow, origin, path, chance in demands:
                people = self._amount(self.flows[flow], origin) * path.share * chance
                people *= after_shift(masks[path.state or 0], path.shift)
                found += moved_by(people, tuple(x for x in path.shift if x[0] not in within)).sum(within)
            # In the next-generation matrix, one more case does not change how full it is.
            return substituted(found, {x: x.args[0] for x in walk([found]) if x.op == "carrier" and self.is_for_R0})

        def share(capacity: Node, wanted: Node) -> Node:
            capacity = operation("maximum", capacity, ZERO)
            return capacity.share_of(operation("maximum", capacity, wanted))

        capacity, states = pulse.capacity, range(len(disease.states))
        if pulse.follows == "entry":
            # The queue comes first, and is served at each step.
            counts = (
                x * count_node(pulse.disease_index, i, disease.shape)
                for i, x in enumerate(pulse.chances)
                if x is not ZERO
            )
            load = demand([ONE for _ in states]) + total(counts).sum(within) * per_step
            return [share(capacity - load, capacity * static(_SPARE)) for _ in states]
        tiers = np.broadcast_to(evaluate(pulse.tiers, {}), (len(states), *disease.shape))
        served = [ZERO for _ in states]
        for tier in np.unique(tiers):
            masks = [self.support.simplified(static(1.0 * (each == tier))) for each in tiers]
            wanted = demand(masks)
            served = [so_far + mask * share(capacity, wanted) for so_far, mask in zip(served, masks, strict=True)]
            capacity -= wanted
        return served

    def _name(self, flow: Flow, source: int | None, path: _Path) -> str:
        states = self.program.diseases[flow.disease_index].states
        labels = [] if source == flow.source else [states[source or 0]]
        labels += [self.flows[position].name for position, _ in path.taken]
        return f"{flow.name}{', ' if ' to ' in flow.name else ' to '}{', '.join(labels)}"

    def _misses_arrivals(self) -> bool:
        """Whether people can become due by being born after an event, or by a move to a place that is drawn."""
        program = self.program
        places = {x.axis for x in program.movements} | {x.spread.axis for x in program.flows if x.spread}
        chances = [x for pulse in self.prompt.values() if pulse.follows == "entry" for x in pulse.chances]
        is_by_place = any(x.shape and x.shape[axis] > 1 for x in chances for axis in places)
        return is_by_place or bool(program.births and self.prompt)

    def _counted(
        self, index: int, parts: list[tuple[int | None, _Path]], nodes: list[Node]
    ) -> Iterator[tuple[int, Shift, Node, Node]]:
        """Each flow of a pulse that a flow's parts take, the shift before it, and the people and their share who do."""
        if not self._is_divisible(index):
            yield from ((*x, node, ONE) for (_, path), node in zip(parts, nodes, strict=True) for x in path.taken)
            return
        for source in dict.fromkeys(source for source, _ in parts):
            people = total(node for (each, _), node in zip(parts, nodes, strict=True) if each == source)
            yield from ((x.position, x.shift, people, x.share) for x in self.takings[index, source])

    def _arrivals(self, number: int, parts: Iterable[tuple[int, int | None, _Path]]) -> Iterator[Arrivals]:
        """The ways of coming to a rationed pulse, among one flow's parts, each with its position and its source."""
        ways = defaultdict[object, list[tuple[int, bool, Node]]](list)
        # Up to this ration a way's parts have a factor in common, which must not be 0. Later ones start open.
        capacity_left = {
            x: static(np.full(x.shape, 0.5 if i <= number else 1.0)) for i, x in self.capacity_left.items()
        }
        for position, source, path in parts:
            if (before := dict(path.rationed).get(number)) is not None:
                is_served = any(flow in self.pulses[number].flows for flow, _ in path.taken[before : before + 1])
                ways[source, path.taken[:before]].append((position, is_served, substituted(path.share, capacity_left)))
        for way in ways.values():
            others = {position: weight for position, is_served, weight in way if not is_served}
            if served := tuple(position for position, is_served, _ in way if is_served):
                yield Arrivals(served, tuple(others), tuple(others.values()))

    def _rationed(self, number: int, pulse: Pulse, arrivals: list[Arrivals]) -> Pulse:
        """A queue is served between each two steps if they pair up, and so its capacity lasts for both."""
        if number not in self.capacity_left or (pulse.follows == "entry" and not arrivals):
            return pulse
        is_paired = pulse.follows == "entry" and self.context.timeline.inner % 2 == 0
        # Its data keeps it apart from every other node that is 1.
        has_capacity = operation(
            "multiply", static(np.ones(self.capacity_left[number].shape)), ONE, data=self.capacity_left[number].data
        )
        pulse = replace(pulse, period=2) if is_paired else pulse
        return RationedPulse(**vars(pulse), has_capacity=has_capacity, arrivals=tuple(arrivals))

    def program_with_parts(self) -> Program:
        program, amounts = self.program, defaultdict[tuple[int, Shift], list[tuple[Node, Node]]](list)
        is_on = operation("intervention", ONE, data="deliveries") if self.is_for_R0 else ONE
        added, wholes = defaultdict[int, list[int]](list), dict[Node, Node]()
        arrivals = defaultdict[int, list[Arrivals]](list)
        for index, parts in self._all_parts().items():
            flow, shape = self.flows[index], program.diseases[self.flows[index].disease_index].shape
            made = [(replace(flow, rate=flow.rate * (ONE - is_on)), _Path(None, None, ()))] * self.is_for_R0
            for source, path in parts:
                part = replace(flow, source=source, dest=path.dest, rate=flow.rate * path.share * is_on)
                shift = () if path.dest is None else path.shift
                made.append((replace(part, shift=shift, name=self._name(flow, source, path)), path))
            # Those to whom nothing is done keep the flow's name, and so its random draws.
            self.flows[index] = replace(made[0][0], name=flow.name)
            added[index] += range(len(self.flows), len(self.flows) + len(made) - 1)
            self.flows += [part for part, _ in made[1:]]
            nodes = [flow_node(position, shape) for position in (index, *added[index])]
            wholes[nodes[0]] = total(nodes)
            for number in self.capacity_left:
                placed = zip((index, *added[index]), parts, strict=True)
                arrivals[number] += self._arrivals(number, ((position, *part) for position, part in placed))
            for position, shift, people, share in self._counted(index, parts, nodes[-len(parts) :]):
                # No result is by the marks of who is due or has been asked.
                amounts[position, _without(shift, self.due | self.offers)].append((people, share))
        totals = dict(wholes)
        for (position, shift), terms in amounts.items():
            node = flow_node(position, program.diseases[self.flows[position].disease_index].shape)
            taking = total(people * substituted(share, wholes) for people, share in terms)
            totals[node] = totals.get(node, node) + moved_by(taking, shift)
        pulses = tuple(replace(x, flows=tuple(j for i in x.flows for j in (i, *added[i]))) for x in program.pulses)
        pulses = tuple(self._rationed(i, x, arrivals[i]) for i, x in enumerate(pulses))
        totals |= {self.capacity_left[i]: x.has_capacity for i, x in enumerate(pulses) if isinstance(x, RationedPulse)}
        is_waited_for = not self.is_complete or self._misses_arrivals()
        needs = self.context.groups.needs
        wanted = Needs(short_steps=is_waited_for, shortest_steps=self.is_crowded)
        if not self.is_for_R0 and needs | wanted != needs:
            raise MissingError(wanted)
        if all(x.follows == "event" for x in pulses) and not (is_waited_for or self.is_for_R0 or self.capacity_left):
            # Nobody is left due at a time point, so the solver need not stop there.
            pulses = ()
        flows, counters = substituted((tuple(self.flows), program.counters), totals)
        return replace(program, flows=flows, counters=counters, pulses=pulses)
