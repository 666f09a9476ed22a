"""The records of where events end, of what they set off, and of deliveries and births."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ...program.agent_nodes import NOW, read_now
from ...program.agent_plan import AgentBirths, AgentDestination, FollowUp
from ...program.circuit import cells_of
from ...program.dynamics import acts_on, shifted_groups
from ...program.leaves import flow_node
from ...program.nodes import ONE, ZERO, Node, walk
from ...program.plan_parts import end_of, factor_of
from ...program.program import Pulse, Shift
from .. import layout, records
from ..layout import NONE
from .route_tables import RouteWriter

# How many traced contacts can wait for a delivery, for each agent.
_CONTACTS_WAITING = 8


class EventWriter(RouteWriter):
    def _called(self, name: str) -> int:
        return self.kept(("called", name), self.set_words, True)

    def _chains(self, index: int) -> list[list[int]]:
        """Each way on from a report, as the later reports with their shares. The first way goes no further."""
        return [[]] + [
            [self._place("report", later), self._value(share), *rest]
            for later, report in enumerate(self.plan.reports)
            for source, share in report.sources
            if source == index
            for rest in self._chains(later)
        ]

    def _end(self, end: AgentDestination, label: str) -> int:
        reports = [
            each
            for index, report in enumerate(self.plan.reports)
            for flow, weight in _merged(report.flows).items()
            if flow == end.flow
            for chain in self._chains(index)
            for each in (
                self._place("report", index),
                *self._factor("weight", factor_of(report.name, weight)).values(),
                self._list(chain),
            )
        ]
        updates = [self._column_update(update) for flow, update in self.plan.agent_columns.updates if flow == end.flow]
        calls = [self._called(name) for flow, name in self.plan.agent_columns.calls if flow == end.flow]
        flow = None if end.flow is None else self.program.flows[end.flow]
        lists = dict(reports=reports, updates=updates, calls=calls)
        return self._record(
            records.Destination,
            **self._factor("share", factor_of(f"shares of {label}", end.share)),
            state=end.state,
            counter=NONE if end.flow is None else self._counter(flow_node(end.flow, self.shape)),
            groups=self._groups(flow.shift if flow else end.shift),
            taken=self._groups(flow.taken if flow else ()),
            **({field: self._list(items) for field, items in lists.items()} if any(lists.values()) else {}),
        )

    def _groups(self, shift: Shift) -> int:
        return self._list(shifted_groups(self.shape, shift)) if shift else NONE

    @property
    def _is_attended(self) -> bool:
        """Whether agents are booked and delivered to at their own times, within a step."""
        return "wholestep" not in self.plan.steps and any(x.follows or x.follow_up for x in self.program.pulses)

    def _calendar(self, key: Any, capacity: int) -> int:
        size, words = self.kept((key, "size"), 1, True), (capacity + 1) * records.Entry.dtype.itemsize / 8
        return self._record(
            records.Calendar, capacity=capacity, size_at=size, entries_at=self.kept((key, "entries"), words)
        )

    def _write_prompts(self) -> dict[str, int]:
        """The pulses that are made within a step, and the comparisons in their conditions that time alone changes."""
        prompts, capacity = [x for x in self.program.pulses if x.follows], self.settings.capacity
        conditions = (node for x in prompts if x.follows == "entry" for node in x.live[: len(x.chances)])
        crossings = [
            node
            for node in walk(conditions, lambda node: not node.operation.is_column and node.op != "mother")
            if node.op in ("at_least", "bin", "mother") and NOW in read_now(node)
        ]
        follows_changes = any(x.follow_up is None for x in prompts)
        return dict(
            is_attended=self._is_attended,
            prompts=self._list([self._pulse(pulse, is_live=True) for pulse in prompts]),
            crossings=self._list([self._formula(node, "who= of a delivery") for node in crossings]),
            wakings=self._calendar("wakings", 2 * (capacity + 64) * self.settings.spare * bool(crossings)),
            changed_in=self.scratch("changed", self.set_words, True) if follows_changes else NONE,
            attended_in=self.scratch("attended", (capacity / 2 + 1) * follows_changes),
            woken_in=self.scratch("woken", capacity * bool(crossings), True),
        )

    def _follow_up(self, follow_up: FollowUp, is_prompt: bool) -> int:
        key, capacity = ("summons", follow_up.name), self.settings.capacity
        is_late = any(x.partnerships for x in self.plan.routes if x.name in follow_up.traced)
        is_late |= follow_up.delay is not None or (self._is_attended and not is_prompt)
        allowance = (capacity + 64) * self.settings.spare * is_late * (_CONTACTS_WAITING if follow_up.traced else 1)
        return self._record(
            records.FollowUp,
            name=f"summons to {follow_up.name}",
            called_at=self._called(follow_up.name),
            routes=self._list(
                self._place("contact", i) for i, x in enumerate(self.plan.routes) if x.name in follow_up.traced
            ),
            delay=self._distribution(follow_up.delay),
            calendar=self._calendar(key, allowance),
            due_in=self.scratch("due", self.set_words, True),
            met_in=self.scratch("met", self.set_words, True),
            times_in=self.scratch("times", capacity / 2),
        )

    def _limits(self, pulse: Pulse) -> dict[str, int]:
        disease = self.program.diseases[pulse.disease_index]
        assert pulse.limit is not None
        cells, tiers, pools = cells_of(disease, pulse)
        label = f"priority of {pulse.name.rstrip('.')}"
        ranks = [self._formula(pulse.ranks[block.state], label) for block in disease.blocks if pulse.ranks]
        return dict(
            limit=self._value(pulse.limit),
            rounding=layout.ROUNDINGS.index(pulse.rounding),
            cells=self._list(cells[[block.state for block in disease.blocks]].ravel()),
            tiers=tiers,
            pools=self._list(pools),
            sums_in=self.scratch(("pulse", pulse.name), 2 * tiers * len(pools)),
            credits_at=self.kept(("pulse", pulse.name), 2 * len(pools), True),
            period=pulse.period,
            ranks=self._list(ranks) if ranks else NONE,
            joined=self._formula(pulse.joined or ONE, label),
        )

    def _reaching(self, pulse: Pulse, ends: list[list[int]], infects: bool) -> int:
        """`ends` are by block."""
        disease, label = self.program.diseases[pulse.disease_index], f"chance of {pulse.name.rstrip('.')}"
        chances = [
            ZERO if block.state in disease.continuous else pulse.chances[block.state] for block in disease.blocks
        ]
        factors = [self._factor("chance", factor_of(label, chance)) for chance in chances]
        return self._record(
            records.Pulse,
            name=pulse.name,
            disease=self._place("disease", pulse.disease_index),
            chances=self._list(NONE if x is ZERO else y["chance"] for x, y in zip(chances, factors, strict=True)),
            chances_own=self._list(each["chance_own"] for each in factors),
            ends=self._list(map(self._list, ends)),
            infects=infects,
            follow_up=NONE if pulse.follow_up is None else self._follow_up(pulse.follow_up, bool(pulse.follows)),
            is_prompt=bool(pulse.follows),
            **({"sums_in": 0} if pulse.limit is None else self._limits(pulse)),
        )

    def _pulse(self, pulse: Pulse, is_live: bool = False) -> int:
        disease, flows = self.program.diseases[pulse.disease_index], {i: self.program.flows[i] for i in pulse.flows}
        if is_live:
            chances, shares = pulse.live[: len(pulse.chances)], pulse.live[len(pulse.chances) :]
            flows = {i: replace(flows[i], rate=share) for i, share in zip(flows, shares, strict=True)}
            pulse = replace(pulse, chances=chances)
        ends = {i: self._end(end_of(flow, flow.rate, i), flow.event) for i, flow in flows.items()}
        by_block = [
            [ends[i] for i, x in flows.items() if code in acts_on(x, disease)] for code in range(len(disease.blocks))
        ]
        infects = any(x.dest in disease.infected and x.source not in disease.infected for x in flows.values())
        return self._reaching(pulse, by_block, infects)

    def _orders(self, index: int) -> int:
        disease = self.program.diseases[index]
        ends = [[self._end(end, disease.name) for end in each] for each in self.plan.orders[index]]
        pulse = Pulse(orders_name(disease.name), index, (ONE,) * len(disease.states), ())
        return self._reaching(
            replace(pulse, follow_up=FollowUp(pulse.name)), [ends[x.state] for x in disease.blocks], True
        )

    def _births(self, birth: AgentBirths, inflow: int) -> int:
        return self._record(
            records.Births,
            name=birth.name,
            called_at=self._called(birth.name),
            number=self._formula(birth.number.own, birth.number.label),
            number_at=self._column(birth.number.own),
            inflow=inflow,
            weights=self._value(birth.weights),
            place_of=self._list(self._cells()),
            nursing=self._list(
                self._place("contact", i) for i, x in enumerate(self.plan.routes) if x.kind == "maternal"
            ),
        )


def orders_name(disease: str) -> str:
    return f"orders for {disease}"


def _merged(flows: Iterable[tuple[int, Node]]) -> dict[int, Node]:
    weights: dict[int, Node] = {}
    for flow, weight in flows:
        weights[flow] = weights[flow] + weight if flow in weights else weight
    return weights
