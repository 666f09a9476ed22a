"""What a program adds for agents: each transition as one person meets it. Like the program, it holds no values."""

from dataclasses import dataclass
from typing import Literal

from .nodes import ONE, ZERO, Node

# Where an exit can end, besides in a state: outside the population; where the agent was, with its stay unbroken; or
# in the same branch, with its dwell time begun again.
GONE, SAME, AGAIN = -1, -2, -3


@dataclass(frozen=True)
class AgentDistribution:
    """A distribution that agents draw from.

    `scale` times a draw from the family of this name, whose two numbers `agents/agent_draws.py` lists.
    """

    family: str
    first: Node
    second: Node
    scale: Node
    label: str
    is_signed: bool = False


@dataclass(frozen=True)
class Factor:
    """A value by group, times one that is an agent's `own`. `label` names it in an error."""

    value: Node
    own: Node = ONE
    label: str = ""


@dataclass(frozen=True)
class ColumnUpdate:
    """Sets an agent's entry in a column to a value or, with none, draws a trait again."""

    column: Node
    value: Node | None
    label: str


@dataclass(frozen=True)
class FollowUp:
    """A follow-up or contact tracing: who is due a delivery after an event, and when.

    Those who reach a destination that calls this `name`, or their contacts in the `traced` networks, are due after a
    `delay`.
    """

    name: str
    delay: AgentDistribution | None = None
    traced: tuple[str, ...] = ()


@dataclass(frozen=True)
class PartnershipPlan:
    """Ties that last. Those on each of one or two `sides` want that many partners, and can have `most`.

    The share `matched` are alike in `match`: a rank, or one of some `levels`. A tie ends after its `duration`, or
    once `lasts` fails for its second agent. The capacity is about `each` ties an agent.
    """

    partners: Node
    each: float
    lasts: Factor
    sides: tuple[Factor, ...] = ()
    most: Node = ONE
    duration: AgentDistribution | None = None
    mean: Node = ONE
    acts: AgentDistribution | None = None
    match: Node = ONE
    matched: Node = ZERO
    levels: int = 0


@dataclass(frozen=True)
class ContactRoute:
    """A route. A pool's hazard is `contacts` times the infectious share among `source`, mixed by `matrix`.

    A random network gives each agent `contacts` ties, or a draw from `dist`. A static one is number `ties` of the
    sim's. In a branching process, the `people` who are met are not agents. `outward` is the number of a directed
    network's lists turned round, if they are needed. `part` tells apart the routes of one network.
    """

    name: str
    kind: Literal["pool", "random", "undirected", "directed", "partners", "maternal"]
    contacts: Factor
    source: Factor
    axes: tuple[int, ...] = ()
    matrix: Node | None = None
    dist: AgentDistribution | None = None
    ties: int = 0
    is_weighted: bool = False
    has_repeats: bool = False
    people: Node | None = None
    outward: int | None = None
    partnerships: PartnershipPlan | None = None
    part: str = ""


@dataclass(frozen=True)
class InfectionSource:
    """The agents in one state transmit at `beta`, which is by the target's group but has their own factor."""

    state: int
    beta: Factor
    transmissibility: Factor


@dataclass(frozen=True)
class Contagion:
    """Transmission along one route from the `sources`, which are states of the disease `disease_index`.

    If it `is_scripted`, Python supplies a factor for each tie.
    """

    route: int
    disease_index: int
    susceptibility: Factor
    sources: tuple[InfectionSource, ...]
    is_scripted: bool = False


@dataclass(frozen=True)
class AgentDestination:
    """A share of those who take an exit go to `state`, and are counted in `flow`."""

    share: Node
    state: int
    flow: int | None
    shift: tuple[tuple[int, tuple[int, ...]], ...] = ()


@dataclass(frozen=True)
class Exit:
    """A transition out of a state, or one of its branches: at a rate, by contagion, or after a dwell time.

    With no `source` it is an inflow, and its rate a total. `infects` says whether it makes a new case.
    One that `spawns` makes a new agent for each infection, so its susceptibility is that of a whole group.
    """

    name: str
    disease_index: int
    source: int | None
    branch: str
    ends: tuple[AgentDestination, ...]
    rate: Factor | None = None
    contagions: tuple[Contagion, ...] = ()
    dwell: AgentDistribution | None = None
    infects: bool = False
    is_birth: bool = False
    spawns: bool = False
    transition: str = ""
    # What the other strains leave of its hazard, which may fall within a step.
    gate: Node = ONE
    # Whether Python says, for each step, who takes it.
    is_scripted: bool = False
    # If its dwell time's mean can change, the draw is in units of that, and passes at this `own` rate.
    progress_rate: Factor | None = None


@dataclass(frozen=True)
class AgentBirths:
    """Births to the agents who have an event.

    Those who reach a destination that calls this `name` each have `number` children, who enter by the exit `inflow` and
    are grouped by `weights`.
    """

    name: str
    number: Factor
    inflow: Exit
    weights: Node


@dataclass(frozen=True)
class AgentColumns:
    """What keeps agents' columns up: `updates` and `calls` by flow, and `entries` by disease and state.

    `columns` are kept whether or not anything declared reads them. `dwells` has the column, if any, of each disease's
    drawn dwell times, and `born` is that of exact ages.
    """

    updates: tuple[tuple[int, ColumnUpdate], ...]
    calls: tuple[tuple[int, str], ...]
    entries: tuple[tuple[int, int, ColumnUpdate], ...]
    columns: tuple[Node, ...]
    dwells: tuple[Node | None, ...]
    born: Node | None


@dataclass(frozen=True)
class Report:
    """An outcome: the events in `flows`, each with its weight, thinned, delayed and perhaps held.

    `sources` are earlier reports, each with the share of its events that go on to this one. Each of `delays` comes
    after the one before, as does each of `stays`.
    """

    name: str
    flows: tuple[tuple[int, Node], ...]
    sources: tuple[tuple[int, Node], ...]
    delays: tuple[AgentDistribution, ...]
    stays: tuple[AgentDistribution, ...]
    scale: Node


@dataclass(frozen=True)
class AgentPlan:
    """Everything that the agents' kernel needs beyond the program's flows.

    `life` are the flows of deaths and transfers, and `chosen` the agents who start in a (disease, state).

    Unless it `is_shuffled`, every agent starts in the first group. `steps` is how each disease moves its agents, and
    entering a (disease, state) in `evictions` ends the courses of others. A sim with code has `orders`: for each
    disease and state, the ends that Python can send its agents to.
    """

    agents: int
    total_pop: Node
    routes: tuple[ContactRoute, ...]
    exits: tuple[Exit, ...]
    life: tuple[int, ...]
    reports: tuple[Report, ...]
    chosen: tuple[tuple[int, int, tuple[int, ...]], ...]
    ages: bool
    has_log: bool
    is_shuffled: bool
    steps: tuple[str, ...]
    agent_columns: AgentColumns
    births: tuple[AgentBirths, ...] = ()
    censuses: tuple[Factor, ...] = ()
    evictions: tuple[tuple[int, int, tuple[int, ...]], ...] = ()
    coupled: tuple[int, ...] = ()
    orders: tuple[tuple[tuple[AgentDestination, ...], ...], ...] = ()

    def is_continuous(self, exit: Exit, contagion: Contagion) -> bool:
        """Whether neither the disease that is caught, nor the one that it is caught from, takes whole steps."""
        return "wholestep" not in (self.steps[exit.disease_index], self.steps[contagion.disease_index])
