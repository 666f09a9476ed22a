"""The records of hazards, by which agents move in continuous time."""

from collections.abc import Iterator
from typing import Any

from ...program.agent_formulas import elementary, upper_bound
from ...program.agent_nodes import NOW, is_personal
from ...program.agent_plan import Contagion, Exit, Factor
from ...program.nodes import ONE, Node
from ...program.plan_parts import factor_of
from ...program.program import nodes_in
from .. import layout, records
from ..layout import NONE
from .table_writer import TableWriter


def _parts(node: Node) -> Iterator[Node]:
    """What an elementary formula reads as it is worked out, down to the values by group."""
    yield node
    if is_personal(node) and not node.operation.is_column:
        for arg in node.args[:1] if node.operation.reads_table else node.args:
            yield from _parts(arg)


def is_timed(factor: Factor) -> bool:
    """Whether an agent's own factor can change while nothing happens to that agent."""
    return any(x is NOW or x.op == "mother" for x in _parts(elementary(factor.own, factor.label)))


def is_unbounded(factor: Factor) -> bool:
    return factor.own is not ONE and upper_bound(elementary(factor.own, factor.label)) is None


class HazardWriter(TableWriter):
    def _start_again(self) -> None:
        super()._start_again()
        self.hazards: dict[int, list[tuple[int, int]]] = {}
        self.watched: dict[Node, tuple[int, int]] = {}
        self.unbounded: list[int] = []

    def _is_continuous(self, exit: Exit, contagion: Contagion) -> bool:
        """The 'single' law is one for whole steps."""
        return self.plan.is_continuous(exit, contagion) and not self.settings.is_single

    def _watch(self, factor: Factor) -> bool:
        """List the changing values that an agent's own factor reads, and return whether there are any."""
        plain = elementary(factor.own, factor.label)
        read = [x for x in (*_parts(plain), upper_bound(plain) or ONE) if x.varies and not is_personal(x)]
        for node in read:
            self.watched[node] = self._value(node, is_checked=False), self._spare("watched", node)
        return bool(read)

    def _hazard(
        self, name: str, blocks: list[tuple[int, int]], rate: int, factor: Factor, varies: bool, **fields: Any
    ) -> int:
        """One that applies to everyone has no `blocks`."""
        offset = self._record(
            records.Hazard,
            name=name,
            blocks=self._block_list(blocks) if blocks else NONE,
            rate=rate,
            own=self._formula(factor.own, factor.label),
            bound=self._spare("bound", len(self.hazards)),
            seed_in=self.scratch(("seed", len(self.hazards)), 1),
            varies=self._watch(factor) or varies,
            is_timed=is_timed(factor),
            **fields,
        )
        self.hazards[offset] = blocks
        return offset

    def _exit_hazard(self, number: int, exit: Exit, rate: Factor) -> None:
        self._hazard(
            exit.name,
            self._targets(exit),
            self._value(rate.value, self._counts(exit.disease_index, exit.source or 0)),
            rate,
            bool(rate.value.varies),
            kind=layout.BY_SCRIPT if exit.is_scripted else layout.BY_RATE,
            cause=self._place("exit", number),
        )

    def _contact_hazards(self, number: int, exit: Exit, contagion: Contagion) -> None:
        contact, key = self.plan.routes[contagion.route], (number, contagion.route, contagion.disease_index)
        origin, is_pool = self.program.diseases[contagion.disease_index], contact.kind == "pool"
        varies = self._watch(contagion.susceptibility) or (is_pool and self.is_open)
        if is_unbounded(contagion.susceptibility):
            self.unbounded.append(self._place("contagion", key))
        for source in sorted(contagion.sources, key=lambda each: origin.states[each.state]):
            factors = [source.beta, source.transmissibility, *[contact.source] * is_pool]
            own, label = ONE, ""
            for factor in (each for each in factors if each.own is not ONE):
                own, label = own * factor.own, label or factor.label
            values = [
                *(x.value for x in (*factors, contagion.susceptibility)),
                *nodes_in((contact.matrix, contact.people)),
            ]
            self._hazard(
                f"{exit.name} by {contact.name}{contact.part} from {origin.name}.{origin.states[source.state]}",
                [(contagion.disease_index, code) for code in self._blocks(contagion.disease_index, source.state)],
                self._spare("contacts", key, source.state),
                Factor(ONE, own, label),
                varies or any(each.varies for each in values),
                kind=layout.BY_CONTACT if is_pool else layout.BY_TIE,
                cause=self._place("contagion", key),
                link=self._place("link", key, source.state),
            )

    def _write_hazards(self) -> dict[str, int]:
        """Returns the plan's fields for them."""
        for number, exit in enumerate(self.plan.exits):
            if exit.source is not None and exit.rate and self.plan.steps[exit.disease_index] != "wholestep":
                self._exit_hazard(number, exit, exit.rate)
            if exit.progress_rate:
                self._watch(exit.progress_rate)
            for contagion in exit.contagions:
                if self._is_continuous(exit, contagion):
                    self._contact_hazards(number, exit, contagion)
        life = []
        for index in self.plan.life if self.settings.is_midstep else ():
            flow = self.program.flows[index]
            rate = factor_of(f"rate of {flow.event}", flow.rate)
            fields = dict(kind=layout.BY_LIFE, cause=self._place("life", index))
            life.append(self._hazard(flow.name, [], self._value(rate.value), rate, bool(rate.value.varies), **fields))
        return dict(
            hazards=self._list(self.hazards),
            life_hazards=self._list(life),
            watched=self._list(x for pair in self.watched.values() for x in pair),
            unbounded=self._list(self.unbounded),
        )
