"""Capacities per unit time among whole people in compartments, counted down as each place is taken."""

from dataclasses import dataclass

from .nodes import Node
from .program import Program, Pulse


@dataclass(frozen=True)
class Arrivals:
    """The parts of one flow that bring people to a capacity by the same path.

    Attributes:
        served: The parts in which they take a place.
        others: The parts in which they do not.
        weights: In proportion to these, those who find no capacity take the `others`.
    """

    served: tuple[int, ...]
    others: tuple[int, ...]
    weights: tuple[Node, ...]


@dataclass(frozen=True, kw_only=True)
class RationedPulse(Pulse):
    """A pulse whose unused capacity goes to those who arrive within the step, for as long as it lasts.

    Attributes:
        has_capacity: A factor in the rates of the parts, by the groups that share a limit. It is 1 as it stands, so a
            solver must replace it, or turn away those for whom there was no capacity.
        arrivals: All the ways of coming to it.
    """

    has_capacity: Node
    arrivals: tuple[Arrivals, ...]

    @property
    def served(self) -> list[int]:
        """The flows in which each person takes a place."""
        return [flow for each in self.arrivals for flow in each.served]

    def shared_axes(self, rank: int) -> tuple[int, ...]:
        """The axes of the groups along which people share one limit."""
        return tuple(axis for axis in range(rank) if self.has_capacity.shape[axis : axis + 1] <= (1,))


def rationed_pulses(program: Program) -> dict[int, RationedPulse]:
    """The rationed pulses, by their numbers among all pulses: the order in which a person meets them."""
    return {number: pulse for number, pulse in enumerate(program.pulses) if isinstance(pulse, RationedPulse)}
