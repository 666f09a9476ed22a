"""What a delivery's product does to the people that it reaches."""

from collections.abc import Iterable
from typing import Any

from ..model.deliveries import Seeds
from ..model.products import Diagnostic, Treatment, Vaccine
from ..model.transitions import State
from . import strains
from .additions import Service
from .compiler import Compiler
from .conditions import both, holding
from .ends import UNMOVED, End, Key, all_to, entering, is_moved, levels_after, marked
from .nodes import ONE, Node
from .program import EVERYONE
from .slots import state_dests, transitions_of


class Effects:
    """For one delivery in one disease. Each compiler that it is given stands in a person's state."""

    def __init__(self, compiler: Compiler, service: Service) -> None:
        self.service, self.delivery, self.disease = service, service.delivery, compiler.disease
        self.context, self.groups = compiler.context, compiler.context.groups
        self.infection = self.context.infections[compiler.course]
        self.key: Key = (service.module, service.owner or "reached")

    def can_take(self, compiler: Compiler) -> Node:
        product = self.delivery.product
        if isinstance(product, Vaccine):
            return self.groups.one_hot(self.groups.added[product], 0)
        if not isinstance(product, dict):
            return ONE
        levels = levels_after(compiler, product)
        gate = is_moved(self.context, levels)
        for axis in levels:
            gate = both(gate, holding(compiler, axis))
        return gate

    def _counted(self, compiler: Compiler, end: End, result: str | None = None) -> End:
        end = marked(compiler, end, self.service.event, self.key)
        return end if result is None else marked(compiler, end, self.delivery.results[result], (self.key[0], result))

    def _split(self, compiler: Compiler, share: Node, results: Iterable[tuple[str, str | None]]) -> list[End]:
        """Those reached, as the share with the first label and result, and the rest with the second."""
        pairs = zip((share, ONE - share), results, strict=True)
        return [self._counted(compiler, End(part, EVERYONE, label), result) for part, (label, result) in pairs]

    def ends(self, compiler: Compiler) -> list[End]:
        """What becomes of those in one state who are reached. There is nothing for a state that it cannot apply to."""
        product, state = self.delivery.product, compiler.standing
        reached = self._counted(compiler, UNMOVED._replace(label="reached"))
        if isinstance(product, Vaccine):
            axis, name = self.groups.added[product], self.context.scenario.vaccines[product]
            if product.leaky:
                return [reached.then(all_to(self.context, axis, 1))]
            ends = self._split(
                compiler, compiler.at("", "efficacy", name).share(), ((x, None) for x in product.levels[1:])
            )
            return [end.then(all_to(self.context, axis, level)) for level, end in enumerate(ends, 1)]
        if isinstance(product, Diagnostic):
            if not (product.detects or self.infection.infected):
                raise ValueError(f"{compiler.disease.name} has no infected states, so say what the test detects=.")
            is_detected = state in (product.detects or self.infection.infected)
            right = compiler.at("", "sensitivity" if is_detected else "specificity").share()
            positive = right if is_detected else ONE - right
            return self._split(compiler, positive, ((x, x) for x in self.delivery.results))
        if isinstance(product, Seeds):
            return self._seeded(compiler, reached, product) if state in self._susceptible() else []
        if isinstance(product, dict):
            return [reached.then(levels_after(compiler, product))]
        dest = next((move.destination for move in self.delivery.moves if move.source is state), None)
        if not isinstance(product, Treatment):
            return [] if dest is None else entering(compiler, reached._replace(label=str(dest)), dest)
        if not product.moves and state in self.infection.infected:
            dest = self._recovery()
        if dest is None:
            return [reached]
        cured, failed = self._split(
            compiler, compiler.at("", "cure").share(), ((str(dest), "cured"), ("failure", None))
        )
        return [*entering(compiler, cured, dest), failed]

    def _recovery(self) -> State:
        exits = [x for x in transitions_of(self.disease).values() if x.source in self.infection.infected]
        found = {dest for each in exits for dest in state_dests(each) if dest.people} - self.infection.infected
        # The one way out may be death, declared as a state.
        if len(found) != 1 or not all(x in self.infection.naive or x.name.upper().startswith("R") for x in found):
            raise ValueError(
                f"It is not clear where those cured by {self.service.label} go. Say: ss.Treatment(cure=I >> R)."
            )
        return found.pop()

    def _susceptible(self) -> set[Any]:
        transitions = transitions_of(self.disease)
        sources = {transitions[name].source for name in self.infection.transitions} & self.infection.uninfected
        return sources or {self.disease.states[0]}

    def _seeded(self, compiler: Compiler, end: End, seeds: Seeds) -> list[End]:
        disease, axis = compiler.disease, strains.strain_axis(compiler)
        if seeds.state is None and not self.infection.infectious:
            raise ValueError(f"{disease.name} has no infection, so say which state {self.service.label} fills: state=.")
        dest = self.infection.infectious[0] if seeds.state is None else disease.state(seeds.state, "ss.seed")
        if not dest.people or (seeds.strain is not None and not disease.strains):
            raise ValueError(f"{self.service.label} must seed a state of people, and a strain that {disease.name} has.")
        if seeds.strain is not None and axis is not None:
            end = end.then(all_to(self.context, axis, strains.index_of(compiler, seeds.strain)))
        return entering(compiler, end._replace(label=dest.name), dest)
