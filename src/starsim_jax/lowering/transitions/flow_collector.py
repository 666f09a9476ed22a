"""The flows of a sim as they are added, by its transitions and by every feature."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from ...errors import CapabilityError
from ...model.deliveries import Result
from ...model.transitions import Event, State
from ...program.agent_plan import ColumnUpdate
from ...program.leaves import flow_node
from ...program.nodes import ONE, ZERO, Node, walk
from ...program.program import Flow
from ..context import Context
from ..expressions.compiler import Compiler
from ..population.cohort_aging import NEWBORN
from ..population.group_sizes import arriving_by_census
from ..survey.added_dimensions import COHORT, owners_of
from ..survey.slots import Slot
from .destinations import Destination, Key, marked


class FlowCollector:
    """The flows so far, and the events that they are counted as.

    Attributes:
        flows: The flows. Nodes refer to one by its position here.
        births: The positions of the inflows that are births.
        counted: For each event, the node of the people per unit time in it.
        counted_in: The disease that each event is counted in, and the dimensions that its result has.
        common: For agents, one copy of each flow that acts on people whatever their disease.
        updates: For agents, the columns that each flow, or each flow of an event, sets.
        calls: For agents, the follow-ups that each sets off.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self.flows: list[Flow] = []
        self.births: set[int] = set()
        self.counted: dict[Key, Node] = {}
        self.counted_in: dict[Key, tuple[int, tuple[int, ...]]] = {}
        self.common: list[int] = []
        self.updates: list[tuple[int | Event, ColumnUpdate]] = []
        self.calls: list[tuple[int | Event, str]] = []

    def declare(self, key: Key, disease_index: int, states: Iterable[State] | None = None) -> None:
        """An event's result has the dimensions that any of these states has; by default, those that everyone has."""
        groups = self.context.groups
        axes = groups.shown(disease_index, self.context.scenario.diseases[disease_index].people)
        if states is not None:
            axes = tuple(sorted({axis for state in states for axis in groups.shown(disease_index, [state])}))
        self.counted[key], self.counted_in[key] = ZERO, (disease_index, axes)

    def add(self, flow: Flow, keys: Iterable[Key] = ()) -> int:
        amount = flow_node(len(self.flows), self.context.shape(flow.disease_index))
        for axis, levels in flow.taken:
            amount = amount.sum([axis]) * self.context.groups.one_hot(axis, levels[0])
        for key in keys:
            self.counted[key] += amount
        # Random draws are addressed by name.
        while any((other.disease_index, other.name) == (flow.disease_index, flow.name) for other in self.flows):
            flow = replace(flow, name=f"{flow.name}'")
        self.flows.append(flow)
        return len(self.flows) - 1

    def add_end(self, flow: Flow, end: Destination, is_counted: bool = True) -> int:
        name = f"{flow.name} to {end.label}" if end.label else flow.name
        part = replace(flow, rate=flow.rate * end.share, dest=end.dest, shift=end.shift, taken=end.taken, name=name)
        self.updates += [(len(self.flows), update) for update in end.updates]
        self.calls += [(len(self.flows), name) for name in end.calls]
        return self.add(part, end.keys if is_counted else ())

    def add_common(
        self,
        slot: Slot,
        diseases: Iterable[int],
        make: Callable[[Compiler], Flow],
        key: Key | None = None,
        event: Event | None = None,
    ) -> None:
        """Add a flow to each of these diseases. It is counted in that of its key if it can be, or else the first."""
        context, groups, diseases = self.context, self.context.groups, list(diseases)
        home = next((i for i in diseases if key and context.scenario.diseases[i].name == key[0]), diseases[0])
        home = groups.host if groups.host is not None and home in groups.needs.joint else home
        if key is not None:
            self.declare(key, home)
        for disease_index in diseases:
            compiler = Compiler(context, disease_index, slot)
            flow = replace(make(compiler), is_common=True)
            end = Destination(ONE, flow.dest, "", (key,) if key and not event else (), flow.shift)
            index = self.add_end(
                flow, marked(compiler, end, event, key) if event and key else end, disease_index == home
            )
            self.common += [index] if disease_index == home else []

    def keys_of(self, event: Event) -> list[Key]:
        """Where an event is counted: once for each strain with a course of its own."""
        scenario, delivery = self.context.scenario, event.delivery if isinstance(event, Result) else event
        name = owners_of(scenario, self.context.groups.deliveries, event)[0]
        if delivery in scenario.names:
            return [(scenario.names[delivery], "reached" if delivery is event else event.name or "")]
        return [(x.name, key) for x in scenario.diseases if (key := x.name_of(event))] or [("", name)]

    def flows_of(self, cause: int | Event) -> list[int]:
        if isinstance(cause, int):
            return [cause]
        counted = [self.counted[key] for event in cause.parts for key in self.keys_of(event)]
        return [node.data for node in walk(counted) if node.op == "flow"]

    def spread(self, disease_index: int, rate: Node, who: Node, is_birth: bool) -> Node:
        """A total inflow, shared out as the population is along each dimension that the rate is not given by."""
        context, groups, shape = self.context, self.context.groups, _shape_without_noise(rate)
        axes = [
            x
            for x in groups.axes[disease_index]
            if not shape or shape[x] == 1 or x < len(groups.added) or x in groups.tied
        ]
        weights = who * arriving_by_census(context, disease_index, is_birth)
        weights *= NEWBORN if is_birth and COHORT in groups.added else ONE
        for axis in axes:
            weights *= groups.one_hot(axis, 0) if is_birth and groups.dimensions[axis].is_age else context.weights[axis]
        return rate * (weights if weights is ONE else weights.share_of(weights.sum(axes)))

    def spread_environmental(self, disease_index: int, rate: Node) -> Node:
        groups, shape = self.context.groups, _shape_without_noise(rate)
        for axis in (axis for axis in groups.places if not shape or shape[axis] == 1):
            rate *= self.context.weights[axis]
        return rate * groups.first_group(axis for axis in groups.axes[disease_index] if axis not in groups.places)


def _shape_without_noise(rate: Node) -> tuple[int, ...]:
    """Each place draws its own noise, which does not make a total into a value for each place."""
    noise = next((node for node in walk([rate]) if node.op == "noise" and node.shape), None)
    if noise is None or noise is rate:
        return rate.shape if noise is None else ()
    shapes, declared = [arg.shape for arg in rate.args], list(map(_shape_without_noise, rate.args))
    if list(map(math.prod, shapes)) == list(map(math.prod, declared)):
        return rate.shape
    is_in_line = not rate.operation.is_users_code and all(len(x) in (0, len(rate.shape)) for x in shapes)
    if not (is_in_line and rate.shape == np.broadcast_shapes(*shapes)):
        raise CapabilityError(
            f"The ss.noise in the {noise.data} passes through a function or a list, so it is not clear whether the "
            "inflow is a total or a value for each group. Multiply by the noise outside the function."
        )
    return np.broadcast_shapes(*declared)
