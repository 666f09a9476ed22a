"""The flat program: compartments, the flows between them, and the results read from them.

It holds structure and no values, and is hashable by value, so that it can be static under `jit`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from ..backend.arrays import Value
from ..model.dimensions import Dimension
from ..model.timeline import Timeline
from ..model.units import Unit
from .agent_plan import AgentPlan, FollowUp
from .leaves import parameter_node, scale_node
from .names import resolve
from .nodes import ONE, Environment, Node, static, walk
from .seeding import Seeding
from .sparse_matrices import Links
from .thinning import Drawing

EVERYONE = -1

# For some axes of the groups, the level that each level goes to.
Shift: TypeAlias = tuple[tuple[int, tuple[int, ...]], ...]


@dataclass(frozen=True)
class Delay:
    """A delay's distribution, `scale` times `family(**args)`, spread over `lags` steps.

    `kernels` are those of `results/delay_kernels.py`, if they have been worked out ahead. In a renewal process, it
    also reports the events of so many `earlier` steps, before the start.
    """

    family: Any
    names: tuple[str, ...]
    args: tuple[Node, ...]
    scale: Node
    lags: int
    kernels: tuple[Node, Node] | None = None
    earlier: int = 0


@dataclass(frozen=True)
class Conveyor:
    """A dwell time in whole steps. At the end of each, slot j sends its share `leaving[j]` to those who are due.

    Its stages are the slots, the due, and one more. An ODE releases the due at a constant rate, which it takes from
    that last stage, so that the two add up to those still there. `at_once` is the share who stay under half a step.
    """

    leaving: Node
    dist: Delay
    mean: Node
    at_once: Node | None = None


@dataclass(frozen=True)
class PeriodicConveyor(Conveyor):
    """A conveyor of a renewal process, which moves once in so many `steps`. Those who are due then leave at once."""

    steps: int = 1

    def ends_period(self, timeline: Timeline, step: Value) -> Value:
        return (step + 1 - timeline.unrecorded) % self.steps == 0


@dataclass(frozen=True)
class ErlangChain:
    """The stages of one dwell time. People enter at the stage `first`, and move on at `stage_rate` or with a
    `conveyor`.

    For R0 alone, they may instead enter every stage, with `weights` of either sign.
    """

    name: str
    stages: int
    stage_rate: Node
    first: Node | None = None
    conveyor: Conveyor | None = None
    weights: Node | None = None

    @property
    def exit_rate(self) -> Node:
        """One over the mean time that it takes to pass through all the stages, or along the conveyor."""
        return ONE / self.conveyor.mean if self.conveyor else self.stage_rate / static(float(self.stages))


@dataclass(frozen=True)
class Block:
    """The compartments of one state, or of one of its branches: an axis of stages for each dwell that races in it."""

    state: int
    chains: tuple[ErlangChain, ...] = ()
    share: Node | None = None
    branch: str = ""

    @property
    def conveyor_axis(self) -> int | None:
        """Which of its chains is a conveyor. At most one is."""
        return next((axis for axis, chain in enumerate(self.chains) if chain.conveyor), None)

    @property
    def conveyor(self) -> Conveyor | None:
        return next((chain.conveyor for chain in self.chains if chain.conveyor), None)

    @property
    def stages(self) -> tuple[int, ...]:
        return tuple(chain.stages for chain in self.chains)

    @property
    def size(self) -> int:
        return math.prod(self.stages)

    def is_at(self, chain: int, stage: int = -1) -> np.ndarray:
        """Which compartments are in one stage of one of the dwell times, by default the last."""
        return np.indices(self.stages)[chain] == stage % self.stages[chain]


@dataclass(frozen=True)
class DiseaseLayout:
    """One disease's compartments. Its counts are an array of shape (compartments, *shape).

    `infectious` are the states of people that its infections read, and `infections` the results that count new cases.
    `sizes` are the groups at the start, and `healthy` the same with everyone in the first state. `environmental` are
    the states that are not people, which lie in the first group of each place. No solver draws the `continuous` states.
    """

    name: str
    states: tuple[str, ...]
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    blocks: tuple[Block, ...]
    infected: frozenset[int]
    infectious: frozenset[int]
    sizes: Node
    initial: tuple[Node, ...]
    healthy: Node
    R0: Node | None = None
    infections: tuple[tuple[str, str], ...] = ()
    environmental: frozenset[int] = frozenset()
    continuous: frozenset[int] = frozenset()
    family: str = ""
    is_disease: bool = True
    # The states whose people start spread over their dwell time.
    midway: frozenset[int] = frozenset()
    # The parameters of contacts and beta whose changes `R0` may undo.
    rescaled: tuple[str, ...] = ()
    seeding: Seeding = Seeding()  # noqa: RUF009

    def rows_in(self, states: Container[int]) -> np.ndarray:
        """Which compartments are of these states, shaped to multiply the counts."""
        is_in = np.repeat([block.state in states for block in self.blocks], [block.size for block in self.blocks])
        return is_in.reshape((-1,) + (1,) * len(self.shape))

    def is_continuous(self, flow: Flow) -> bool:
        """Whether a flow is wholly among the continuous states."""
        return flow.state in self.continuous and not flow.spares_source

    @property
    def rows(self) -> list[slice]:
        """Where each block lies among the compartments."""
        sizes = [block.size for block in self.blocks]
        return [slice(sum(sizes[:i]), sum(sizes[: i + 1])) for i in range(len(sizes))]

    @property
    def compartments(self) -> int:
        return self.rows[-1].stop


@dataclass(frozen=True)
class Migration:
    """Where movers go along the `axis` of places: `factor` times the matrix `arriving`, whose rows are destinations.

    For draws, `shares` holds the same by origin, for the places in `targets`.
    """

    axis: int
    factor: Node
    arriving: Node
    links: Links | None
    targets: Node
    shares: Node


@dataclass(frozen=True)
class Flow:
    """A movement of people at `rate`, which is per person unless there is no `source`.

    `source` and `dest` are states, None for outside the population, or `EVERYONE`: as a source every state of people,
    and as a destination the compartment that they are in. A flow acts on every block of its source, or on `block`
    alone; with a `chain` it takes people from the end of that dwell. `shift` and `spread` move them between groups, and
    results count them at the levels in `taken`. `name` is its event's, followed by ' to ' and its destination.

    By its `timing`, it is a hazard; a conveyor's release, or its early exit from the first slot; or a part of a pulse
    or a register, whose `rate` is a share. Every disease has its own copy of a flow that `is_common`.
    """

    disease_index: int
    source: int | None
    dest: int | None
    rate: Node
    block: int | None = None
    chain: int | None = None
    shift: Shift = ()
    infects: bool = False
    name: str = ""
    timing: Literal["hazard", "release", "early", "pulse"] = "hazard"
    taken: Shift = ()
    spread: Migration | None = None
    is_common: bool = False
    # In a branching process, an infection that leaves its source as it was.
    spares_source: bool = False
    # It moves nobody, but its amount can be read by a rate.
    is_gauge: bool = False

    @property
    def event(self) -> str:
        return self.name.partition(" to ")[0].strip(".'")

    @property
    def state(self) -> int:
        """The state that it leaves or, for an inflow, enters."""
        return (self.dest or 0) if self.source is None else self.source

    @property
    def stage(self) -> int:
        """The stage of its chain that sets how many it takes."""
        return {"release": -2, "early": 0}.get(self.timing, -1)


@dataclass(frozen=True)
class Pulse:
    """A move of many people at one instant, such as a round of vaccination.

    At the start of a step, each person is reached with their state's chance, and takes one of the `flows`.

    No more than `limit` are, in each of its groups, with the lowest `tiers` first. A limit is rounded down; or up at
    random; or, if it is paced, so that its running total is rounded down.

    For agents, it may go only to those that a `follow_up` makes due. Under a limit, those with the highest of their
    state's `ranks` come first, and then those who `joined` the queue earliest. One that `is_opening` seeds the run.

    One that `follows` an event, or a person's entry into its condition, is made at that moment too, as far as its
    `capacity` per unit time allows. For agents, `live` has its chances and then its flows' shares as they are within a
    step, and the capacity left under its limit lasts for a `period` of steps.
    """

    name: str
    disease_index: int
    chances: tuple[Node, ...]
    flows: tuple[int, ...]
    limit: Node | None = None
    tiers: Node | None = None
    rounding: Literal["down", "paced", "random"] = "down"
    follow_up: FollowUp | None = None
    ranks: tuple[Node, ...] = ()
    joined: Node | None = None
    is_opening: bool = False
    follows: Literal["", "event", "entry"] = ""
    capacity: Node | None = None
    live: tuple[Node, ...] = ()
    period: int = 1


@dataclass(frozen=True)
class GroupBirths:
    """Births to those in compartments who had an event.

    At the end of a step, the `mothers` in each group, which read its counters, have `each` children apiece.

    In every disease they take groups by its `weights`, which need no draw along the `certain` axes, and then one of
    its `flows`.
    """

    name: str
    mothers: Node
    each: Node
    weights: tuple[Node, ...]
    certain: tuple[int, ...]
    flows: tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class MovementRecords:
    """A register of dated moves between places.

    At the end of a step, each row of `moves` takes people at random: from a place, to a place, how many.

    With `takes`, a row also has a kind, and takes only the people whom `takes[kind]` marks, by state and group.
    """

    flow: int
    axis: int
    moves: Node
    takes: Node | None = None


@dataclass(frozen=True)
class TriggerSwitch:
    """The leaf `node` is 1 from a time point at which `count` is above `on`, until one at which it is below `off`."""

    node: Node
    count: Node
    on: Node
    off: Node | None


@dataclass(frozen=True)
class Until:
    """A run stops once `reached` holds. That may read `CASES`: the `infected` at the start, and `infections` since."""

    reached: Node
    infected: Node
    infections: Node


@dataclass(frozen=True)
class Cases:
    """The people infected with one disease, and the marked counts through which they transmit."""

    infected: Node
    carriers: tuple[Node, ...]


@dataclass(frozen=True)
class Outcome:
    """Counted flows, reported after `delay` and, with `stay`, held that long.

    `moments` are counters of the flow's Legendre moments within each step: only the first, its total, unless
    it is delayed. With `is_level`, it is a number of people at a time, not of events in a step. With a
    `drawing`, whole people's events are thinned and delayed at random. Otherwise, a `weight` that never changes is
    left out of the counters, so that outcomes of the same events share them.

    A sum of delays is applied one after another: the `first_delays` and then `delay`, and likewise for a stay. In a
    chain, each of `sources` is an earlier outcome, which `is_followed`, with the share of its events that join the
    flows. `moment_count` is the number of moments, even if there are only sources and so no counters.

    `periods` are a number of steps, and a step after which one such period ends. Only their totals are to be read.
    """

    moments: tuple[int, ...]
    shape: tuple[int, ...]
    delay: Delay | None = None
    stay: Delay | None = None
    is_level: bool = False
    name: str = ""
    drawing: Drawing | None = None
    weight: Node = ONE
    periods: tuple[int, int] = (1, 0)
    first_delays: tuple[Delay, ...] = ()
    first_stays: tuple[Delay, ...] = ()
    sources: tuple[tuple[int, Node], ...] = ()
    is_followed: bool = False
    moment_count: int = 1

    @property
    def delays(self) -> tuple[Delay, ...]:
        return (*self.first_delays, self.delay) if self.delay else ()

    @property
    def stays(self) -> tuple[Delay, ...]:
        return (*self.first_stays, self.stay) if self.stay else ()

    def with_delays(self, delays: tuple[Delay, ...], stays: tuple[Delay, ...]) -> "Outcome":
        delay, stay = (each[-1] if each else None for each in (delays, stays))
        return replace(self, delay=delay, stay=stay, first_delays=delays[:-1], first_stays=stays[:-1])


@dataclass(frozen=True)
class Readout:
    """A result: `parts` by group, which are summed and, with `factors`, fill the slots of `formula`.

    `levels` marks the parts that are counts of people, which are averaged over a period where flows are added up.
    """

    module: str
    name: str
    kind: Literal["state", "flow", "value"]
    axes: tuple[int, ...]
    parts: tuple[Node, ...]
    factors: tuple[Node, ...] = ()
    formula: Node | None = None
    levels: tuple[bool, ...] = ()

    @property
    def full_name(self) -> str:
        return f"{self.module}.{self.name}" if self.module else self.name

    @property
    def totals(self) -> tuple[bool, ...]:
        """Which parts are totals over a step. They are 0 at the start, even after a burn-in."""
        return tuple(self.kind == "flow" and not is_level for is_level in self.levels or (False,) * len(self.parts))


@dataclass(frozen=True)
class Check:
    """A value that must be finite and within limits. `problem` is the message, with the value put in for '{}'.

    Unless it holds `in_runs`, it is only of the values that a sim is built with, and of a fit's estimate.
    """

    value: Node
    low: float
    high: float
    problem: str
    in_runs: bool = True

    def message(self, value: str) -> str:
        before, place, after = self.problem.rpartition("{}")
        return before + value + after if place else after


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: tuple[int, ...]
    unit: Unit | None

    @property
    def node(self) -> Node:
        return parameter_node(self.name, self.shape)


@dataclass(frozen=True)
class Program:
    """A lowered model, which every solver runs. It holds the structure, and none of the parameters' values.

    `counters` are rates whose totals over each step are results; they read flows through `flow_node`.

    The first `added` dimensions are the library's own. Results and R0 go by the diseases as they were declared.
    Solvers run `stepped`, which differs from that if there are conveyors, diseases tracked jointly or a burn-in.
    """

    timeline: Timeline
    dimensions: tuple[Dimension, ...]
    parameters: tuple[Parameter, ...]
    constants: tuple[Node, ...]
    diseases: tuple[DiseaseLayout, ...]
    flows: tuple[Flow, ...]
    counters: tuple[Node, ...]
    outcomes: tuple[Outcome, ...]
    readouts: tuple[Readout, ...]
    checks: tuple[Check, ...]
    agents: AgentPlan | None = None
    added: int = 0
    pulses: tuple[Pulse, ...] = ()
    movements: tuple[MovementRecords, ...] = ()
    switches: tuple[TriggerSwitch, ...] = ()
    until: Until | None = None
    cases: tuple[Cases, ...] = ()
    is_branching: bool = False
    births: tuple[GroupBirths, ...] = ()
    # The value that each (disease, state that is not people) is set to in every step.
    updates: tuple[tuple[int, int, Node], ...] = ()
    # What keeps the flows from giving a reproduction number, if anything does.
    hides_R0: str = ""
    # The same for Rt alone, which includes deliveries.
    hides_Rt: str = ""
    inner: Program | None = None

    @property
    def stepped(self) -> Program:
        return self.inner or self

    @property
    def compartments(self) -> int:
        """Those of every disease, in every group."""
        return sum(math.prod(disease.shape) * disease.compartments for disease in self.diseases)

    @property
    def has_conveyors(self) -> bool:
        return any(block.conveyor is not None for disease in self.diseases for block in disease.blocks)

    @property
    def has_continuous_counts(self) -> bool:
        return any(disease.continuous for disease in self.diseases)

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return f"Program({', '.join(disease.name for disease in self.diseases)}: {len(self.flows)} flows)"

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @functools.cached_property
    def _hash(self) -> int:
        return hash(tuple(self.__getstate__().values()))

    @functools.cached_property
    def _nodes(self) -> tuple[Node, ...]:
        return tuple(walk(nodes_in(self)))

    def disease_named(self, disease: str | None) -> int:
        """The number of a disease, which need not be named if it is the only one."""
        names = [layout.name for layout in self.diseases]
        meant = [layout.name for layout in self.diseases if layout.is_disease] or names
        if disease is None and len(meant) > 1:
            raise ValueError(f"Say which disease, with disease=: {' or '.join(map(repr, meant))}.")
        return names.index(resolve(disease or meant[0], names, "disease"))

    def nodes(self, op: str) -> list[Node]:
        return [node for node in self._nodes if node.op == op]

    @functools.cached_property
    def movers(self) -> tuple[Node, ...]:
        """The rates and shares that move people within a step."""
        return tuple(node for index in range(len(self.diseases)) for node in self.movers_of(index))

    def movers_of(self, disease_index: int) -> list[Node]:
        blocks = self.diseases[disease_index].blocks
        stages = [(block.share, *((chain.stage_rate, chain.first) for chain in block.chains)) for block in blocks]
        flows = [flow for flow in self.flows if flow.disease_index == disease_index and flow.timing != "pulse"]
        return list(nodes_in((*stages, *flows)))

    @property
    def rates(self) -> tuple[Node, ...]:
        """Everything that a solver evaluates as it steps."""
        return self.movers + self.counters

    def bind(self, pars: Mapping[str, Value], constants: Sequence[Value]) -> Environment:
        """The leaves for these values. Any scale that `R0=` sets starts at 1, and any switch at 0."""
        env: Environment = {parameter.node: pars[parameter.name] for parameter in self.parameters}
        env |= dict(zip(self.constants, constants, strict=True))
        env |= {switch.node: np.zeros(switch.node.shape) for switch in self.switches}
        return env | {scale_node(index): 1.0 for index in range(len(self.diseases))}


def nodes_in(structure: Any) -> Iterator[Node]:
    if isinstance(structure, Node):
        yield structure
    elif isinstance(structure, tuple):
        for item in structure:
            yield from nodes_in(item)
    elif is_dataclass(structure) and not isinstance(structure, Dimension | type):
        for field in fields(structure):
            yield from () if field.name == "inner" else nodes_in(getattr(structure, field.name))


def parameters_read_by(structure: Any) -> set[str]:
    """The full names of the parameters that a node, or the nodes in tuples and dataclasses, read."""
    return {node.data for node in walk(nodes_in(structure)) if node.op == "par"}
