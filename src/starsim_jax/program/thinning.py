"""How a random solver draws an outcome from the events that it has counted."""

from dataclasses import dataclass

from .nodes import ONE, Node, operation


def fraction_of(weight: Node) -> Node:
    return weight - operation("floor", weight)


@dataclass(frozen=True)
class Thinning:
    """Events, each of which counts its weight's whole part, and once more with the chance of the rest.

    Attributes:
        certain: The whole parts, added up over the events.
        chances: The chances, added up.
        squares: Their squares, added up, which with `chances` give the variance.
    """

    certain: Node
    chances: Node
    squares: Node

    @classmethod
    def of(cls, events: Node, weight: Node) -> "Thinning":
        chance = fraction_of(weight)
        return cls(events * operation("floor", weight), events * chance, events * chance * chance)


@dataclass(frozen=True)
class Drawing:
    """What is drawn of one outcome.

    Attributes:
        terms: The events of each of its transitions in a step, in terms of counters.
        scale: What thins it again, after a delay.
        chances: Those of its draws that could be exactly 0 or 1, as 0 for both. There no run shows a gradient.
    """

    terms: tuple[Thinning, ...]
    scale: Node = ONE
    chances: tuple[Node, ...] = ()
