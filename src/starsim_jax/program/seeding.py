"""What whole people must keep of a start that is given in fractions."""

from dataclasses import dataclass

from .nodes import ONE, Node


@dataclass(frozen=True)
class SeedTotals:
    """People at the start whose number is kept, rounded, while their groups are drawn.

    Attributes:
        axis: The dimension of which they are a level, or None if they are a state.
        level: That level or state.
        by: The dimensions by which their number was given. Each of those numbers is kept too.
        are_infected: Whether they are, in which case rounding leaves at least one.
        disease: The disease whose state they are in, or '' if they are those of a strain.
    """

    axis: int | None
    level: int
    by: tuple[int, ...] = ()
    are_infected: bool = False
    disease: str = ""


@dataclass(frozen=True)
class Seeding:
    """The `seeds` of one array of counts, and the `axes` whose levels go with states: strains, or another disease.

    Agents for whom `is_free` is 0 are seeded only if too few others are left.
    """

    axes: tuple[int, ...] = ()
    seeds: tuple[SeedTotals, ...] = ()
    is_free: Node = ONE
