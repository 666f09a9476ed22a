"""The records of routes, and of transmission along them."""

import math

import numpy as np

from ..program.agent_plan import GONE, Contact, Contagion, Exit
from ..program.nodes import ONE
from . import layout
from .layout import NONE, NOWHERE
from .writing import Writer


class RouteWriter(Writer):
    def _contact(self, index: int, contact: Contact) -> int:
        capacity, scratch = self.settings.capacity, self.scratch
        values: dict[str, int] = {
            "ties": contact.ties,
            "is_weighted": contact.is_weighted,
            "has_repeats": contact.has_repeats,
        }
        if contact.kind in ("pool", "random"):
            places = [i for i, x in enumerate(self.program.dimensions) if x.is_place and i not in contact.axes]
            axes, cell_of = [*places, *contact.axes], np.zeros(self.shape, int)
            for axis in axes:
                cell_of = cell_of * self.shape[axis] + np.indices(self.shape)[axis]
            cells, rows = int(cell_of.max()) + 1, int(self.first_state[-1]) + 1
            is_open = (
                self.plan.life
                or self.plan.ages
                or any(flow.shift or flow.timing == "pulse" for flow in self.program.flows)
                or any(x.source is None or GONE in (y.state for y in x.ends) for x in self.plan.exits)
            )
            listed = capacity + 1 if contact.kind == "random" or self.settings.log_rows else 0
            values |= dict(
                contacts=self._value(contact.contacts),
                source=self._value(contact.source),
                people=self._value(contact.people) if contact.people else NONE,
                matrix=self.circuit.matrix(contact.matrix).offset if contact.matrix else self._value(ONE),
                levels=math.prod(self.shape[axis] for axis in contact.axes),
                cells=cells,
                cell_of=self._list(cell_of.ravel()),
                law=self._law(contact.law),
                is_lasting=not (is_open or contact.law or contact.contacts.varies),
                built_in=scratch(("built", index), 1, True),
                order_in=scratch(("order", index), listed / 2),
                ends_in=scratch(("ends", index), listed),
                position_in=scratch(("position", index), listed / 2),
                starts_in=scratch(("starts", index), rows * cells + 2),
                sums_in=scratch(("sums", index), self.groups + rows * cells),
            )
        return self._record(layout.CONTACT, ("contact", index), contact.name, **values)

    def _contagion(self, number: int, exit: Exit, contagion: Contagion) -> int:
        contact, key = self.plan.routes[contagion.route], (number, contagion.route, contagion.course)
        links, link_of, is_target = [], np.full(NOWHERE + 1, NONE), np.zeros(NOWHERE + 1, int)
        is_target[[i for _, i in self._targets(exit)]] = 1
        for source in sorted(contagion.sources, key=lambda each: each.state):
            blocks = self._blocks(contagion.course, source.state)
            link_of[blocks] = link = self._record(
                layout.LINK,
                blocks=self._block_list((contagion.course, i) for i in blocks),
                beta=self._value(source.beta.value),
                beta_traits=self._traits(source.beta.traits),
                factor=self._value(source.transmissibility.value),
                traits=self._traits(source.transmissibility.traits),
                strength=self._spare("strength", key, source.state),
            )
            links.append(link)
        has_traits = contagion.susceptibility.traits or any(
            x.beta.traits or x.transmissibility.traits for x in contagion.sources
        )
        queue_words = self.set_words * (contact.kind == "undirected")
        return self._record(
            layout.CONTAGION,
            ("contagion", key),
            f"{exit.name} by {contact.name} from {self.program.courses[contagion.course].name}",
            exit=self._place("exit", number),
            route=contagion.route,
            kind=layout.KINDS.index(contact.kind),
            contact=self._place("contact", contagion.route),
            origin=self._place("disease", contagion.course),
            targets=self._block_list(self._targets(exit)),
            is_target=self._array(is_target),
            links=self._list(links),
            link_of=self._array(link_of),
            is_source=self._array(np.isin(np.arange(NOWHERE + 1), [i for _, i in self._sources(contagion)])),
            is_personal=bool(has_traits or contact.is_weighted),
            factor=self._value(contagion.susceptibility.value),
            traits=self._traits(contagion.susceptibility.traits),
            is_even=self.groups == 1 and not has_traits and not contact.is_weighted,
            queue_in=self.scratch(("queue", key), queue_words),
            announced_in=self.scratch(("announced", key), queue_words),
            spawns=exit.spawns,
            is_live_in=self.scratch(("live", key), 1, True),
        )
