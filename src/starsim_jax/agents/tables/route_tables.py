"""The records of routes, and of transmission along them."""

import math

import numpy as np

from ...program.agent_plan import ContactRoute, Contagion, Exit, PartnershipPlan
from ...program.nodes import ONE, ZERO, static
from .. import layout, records
from ..layout import NONE, NOWHERE
from .hazard_tables import HazardWriter, is_timed


class RouteWriter(HazardWriter):
    def _cells(self, axes: tuple[int, ...] = ()) -> np.ndarray:
        """For each group, its place and its levels of these dimensions, as one number."""
        places = [i for i, x in enumerate(self.program.dimensions) if x.is_place and i not in axes]
        cell_of = np.zeros(self.shape, int)
        for axis in (*places, *axes):
            cell_of = cell_of * self.shape[axis] + np.indices(self.shape)[axis]
        return cell_of.ravel()

    def _tie_capacity(self, partnerships: PartnershipPlan) -> int:
        return math.ceil(partnerships.each * self.settings.capacity + 64) * self.settings.spare

    def _partnerships(self, index: int, partnerships: PartnershipPlan, cells: int) -> int:
        capacity, allowance, label = self.settings.capacity, self._tie_capacity(partnerships), partnerships.lasts.label
        dist, bands, is_limited = partnerships.duration, partnerships.levels, partnerships.most is not static(math.inf)
        if partnerships.matched is not ZERO and not bands:
            # A narrow band in a small population would give people the same few partners again.
            bands = min(max(self.plan.agents // (100 * cells), 8), 128)
        return self._record(
            records.Partnerships,
            sides=self._list(x for side in partnerships.sides for x in self._factor("side", side).values()),
            most=self._formula(partnerships.most, label),
            is_limited=is_limited,
            duration=self._distribution(dist),
            mean=self._formula(partnerships.mean, dist.label if dist else label),
            is_memoryless=dist is not None and dist.family == "weibull" and dist.first is ONE,
            acts=self._distribution(partnerships.acts),
            match=self._formula(partnerships.match, f"match= for the {label}"),
            matched=self._value(partnerships.matched),
            lasts=self._formula(partnerships.lasts.own, label),
            capacity=allowance,
            first_at=self.kept(("first", index), capacity / 2, True),
            partners_at=self._column(partnerships.partners),
            ties_at=self.kept(("ties", index), allowance * records.Tie.dtype.itemsize / 8),
            header_at=self.kept(("header", index), 2, True),
            sought_at=self.kept(("sought", index), capacity * bool(partnerships.sides), True),
            former_at=self.kept(("former", index), capacity / 2 * (is_limited and bool(partnerships.sides)), True),
            turnover_at=self.kept(("turnover", index), records.Turnover.dtype.itemsize / 8, True),
            demand_in=self.scratch("wants", capacity),
            stubs_in=self.scratch(("stubs", index), allowance + 1),
            sums_in=self.scratch(("sides", index), 2 * layout.SIDE_WORDS * cells * (bands + 1)),
            cells_in=self.scratch("cells of wants", capacity / 2),
            bands=bands,
            is_ranked=bands > 0 and not partnerships.levels,
        )

    def _contact(self, index: int, contact: ContactRoute) -> int:
        cell_of, rows = self._cells(contact.axes), int(self.first_state[-1]) + 1
        cells = int(cell_of.max()) + 1
        values: dict[str, int] = dict(
            kind=layout.KINDS.index(contact.kind),
            ties=contact.ties,
            outward=contact.ties if contact.outward is None else contact.outward,
            is_weighted=contact.is_weighted,
            has_repeats=contact.has_repeats,
            cells=cells,
            cell_of=self._list(cell_of),
            partnerships=NONE
            if contact.partnerships is None
            else self._partnerships(index, contact.partnerships, cells),
        )
        if contact.kind in ("pool", "random"):
            is_listed, is_open = contact.kind == "random" or self.settings.log_rows, self.is_open
            listed = (self.settings.capacity + 1) * bool(is_listed)
            values |= dict(
                **self._factor("contacts", contact.contacts),
                **self._factor("source", contact.source),
                people=self._value(contact.people) if contact.people else NONE,
                matrix=self.circuit.matrix(contact.matrix).offset if contact.matrix else self._value(ONE),
                levels=math.prod(self.shape[axis] for axis in contact.axes),
                dist=self._distribution(contact.dist),
                is_lasting=not (
                    is_open or contact.dist or contact.contacts.value.varies or contact.contacts.own.varies
                ),
                built_at=self.kept(("built", index), 4, True),
                order_at=self.kept(("order", index), listed / 2),
                ends_at=self.kept(("ends", index), listed),
                position_at=self.kept(("position", index), listed / 2),
                starts_at=self.kept(("starts", index), rows * cells + 2),
                sums_in=self.scratch(("sums", index), self.groups + rows * cells),
            )
        if contact.kind == "pool" and self.has_events:
            values |= dict(
                roster_in=self.scratch(("roster", index), (3 * self.settings.capacity + cells + 3) / 2),
                header_in=self.scratch(("roster header", index), 4, True),
            )
        return self._record(records.Contact, ("contact", index), contact.name + contact.part, **values)

    def _contagion(self, number: int, exit: Exit, contagion: Contagion) -> int:
        contact, key = self.plan.routes[contagion.route], (number, contagion.route, contagion.disease_index)
        links, link_of, is_target = [], np.full(NOWHERE + 1, NONE), np.zeros(NOWHERE + 1, int)
        is_target[[i for _, i in self._targets(exit)]] = 1
        for source in sorted(contagion.sources, key=lambda each: each.state):
            blocks = self._blocks(contagion.disease_index, source.state)
            link_of[blocks] = link = self._record(
                records.Link,
                ("link", key, source.state),
                blocks=self._block_list((contagion.disease_index, i) for i in blocks),
                **self._factor("beta", source.beta),
                **self._factor("factor", source.transmissibility),
                ties_at=self.kept(("factors", *key, source.state), 2 * self._tie_capacity(contact.partnerships))
                if contagion.is_scripted and contact.partnerships
                else NONE,
                bounds_in=self.scratch(("bounds", key, source.state), 3 * self.groups),
                strength=self._spare("strength", key, source.state),
            )
            links.append(link)
        factors = [
            contagion.susceptibility,
            *(each for x in contagion.sources for each in (x.beta, x.transmissibility)),
        ]
        has_traits = any(factor.own is not ONE for factor in factors)
        queue_words = self.set_words * (contact.kind == "undirected")
        return self._record(
            records.Contagion,
            ("contagion", key),
            f"{exit.name} by {contact.name}{contact.part} from {self.program.diseases[contagion.disease_index].name}",
            exit=self._place("exit", number),
            route=contagion.route,
            kind=layout.KINDS.index(contact.kind),
            contact=self._place("contact", contagion.route),
            origin=self._place("disease", contagion.disease_index),
            targets=self._block_list(self._targets(exit)),
            is_target=self._array(is_target),
            links=self._list(links),
            link_of=self._array(link_of),
            is_source=self._array(np.isin(np.arange(NOWHERE + 1), [i for _, i in self._sources(contagion)])),
            is_personal=bool(has_traits or contact.is_weighted),
            **self._factor("factor", contagion.susceptibility),
            is_even=self.groups == 1 and not has_traits and not contact.is_weighted,
            queue_in=self.scratch(("queue", key), queue_words),
            announced_in=self.scratch(("announced", key), queue_words),
            spawns=exit.spawns,
            is_timed=is_timed(contagion.susceptibility),
            most_in=self.scratch(("most", key), 1, True),
            is_continuous=self._is_continuous(exit, contagion),
            is_live_in=self.scratch(("live", key), 1, True),
        )
