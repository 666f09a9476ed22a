"""What a program adds for agents: each transition as one person meets it. Like the program, it holds no values."""

from dataclasses import dataclass
from typing import Literal

from .nodes import Node

# Where an exit can end, besides in a state: outside the population, or where the agent was, with its stay unbroken.
GONE, SAME = -1, -2


@dataclass(frozen=True)
class Law:
    """`scale` times a draw from the family of this name, whose two numbers `agents/laws.py` lists."""

    family: str
    first: Node
    second: Node
    scale: Node


@dataclass(frozen=True)
class Trait:
    """A value that each agent draws once, and keeps."""

    name: str
    law: Law


@dataclass(frozen=True)
class Factor:
    """A value by group, times some of an agent's traits."""

    value: Node
    traits: tuple[Trait, ...] = ()


@dataclass(frozen=True)
class Contact:
    """A route. A pool's hazard is `contacts` times the infectious share among `source`, mixed by `matrix`.

    A random network gives each agent `contacts` ties, or a draw from `law`. A static one is number `ties` of the sim's.
    In a branching process, the `people` who are met are not agents.
    """

    name: str
    kind: Literal["pool", "random", "undirected", "directed"]
    contacts: Node
    source: Node
    axes: tuple[int, ...] = ()
    matrix: Node | None = None
    law: Law | None = None
    ties: int = 0
    is_weighted: bool = False
    has_repeats: bool = False
    people: Node | None = None


@dataclass(frozen=True)
class Source:
    """The agents in one state transmit at `beta`, which is by the target's group but has their own traits."""

    state: int
    beta: Factor
    transmissibility: Factor


@dataclass(frozen=True)
class Contagion:
    """Transmission along one route from the `sources`, which are states of the disease `course`."""

    route: int
    course: int
    susceptibility: Factor
    sources: tuple[Source, ...]


@dataclass(frozen=True)
class End:
    """A share of those who take an exit go to `state`, and are counted in `flow`."""

    share: Node
    state: int
    flow: int | None


@dataclass(frozen=True)
class Exit:
    """A transition out of a state, or one of its branches: at a rate, by contagion, or after a dwell time.

    With no `source` it is an inflow, and its rate a total. `infects` says whether it makes a new case.
    One that `spawns` makes a new agent for each infection, so its susceptibility is that of a whole group.
    """

    name: str
    course: int
    source: int | None
    branch: str
    ends: tuple[End, ...]
    rate: Factor | None = None
    contagions: tuple[Contagion, ...] = ()
    dwell: Law | None = None
    infects: bool = False
    is_birth: bool = False
    spawns: bool = False


@dataclass(frozen=True)
class Report:
    """An outcome: the events in `flows`, each with its weight, thinned, delayed and perhaps held."""

    name: str
    flows: tuple[tuple[int, Node], ...]
    delay: Law | None
    stay: Law | None
    scale: Node


@dataclass(frozen=True)
class AgentPlan:
    """`life` are the flows of deaths and transfers, and `chosen` the agents who start in a (disease, state).

    Unless it `is_shuffled`, every agent starts in the first group.
    """

    agents: int
    total_pop: Node
    routes: tuple[Contact, ...]
    exits: tuple[Exit, ...]
    life: tuple[int, ...]
    reports: tuple[Report, ...]
    chosen: tuple[tuple[int, int, tuple[int, ...]], ...]
    ages: bool
    has_log: bool
    is_shuffled: bool
