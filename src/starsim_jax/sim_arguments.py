"""The arguments of `ss.Sim`, and the scenario that they declare."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from .model.analyzers import read_analyzers
from .model.demography import Demography
from .model.dimensions import read_splits
from .model.distributions import whole_number
from .model.expressions import optional_expr
from .model.mixing import Network
from .model.mobility import Mobility, register
from .model.scenario import Intervention, Scenario
from .model.timeline import Timeline
from .program.disease import Disease
from .results.data import SimData


@dataclasses.dataclass(frozen=True, eq=False)
class Arguments:
    """`sim.pars`: the arguments that a sim was made with."""

    modules: Any
    networks: Any
    total_pop: Any
    n_agents: Any
    start: Any
    stop: Any
    dt: Any
    unit: Any
    solver: Any
    stratify: Any
    aging: bool
    demographics: Any
    analyzers: Any
    interventions: Any
    connectors: Any
    burn_in: Any
    branching: bool
    until: Any
    data: SimData | None
    pars: Mapping[str, Any]
    approximations: str | None
    rand_seed: int
    verbose: int | None


def listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def scenario_of(arguments: Arguments) -> Scenario:
    given = (
        arguments.modules,
        arguments.networks,
        arguments.demographics,
        arguments.interventions,
        arguments.connectors,
    )
    parts = [part for each in given for part in listed(each)]
    for part in parts:
        if not isinstance(part, Disease | Demography | Network | Mobility | register | Intervention):
            raise TypeError(
                f"A sim is made of diseases, networks, demography and interventions, not {part!r}. Put transitions in "
                "ss.Disease(...), a contact matrix in ss.contacts(...), a graph in ss.StaticNet(...), and a product in "
                "ss.Delivery(...)."
            )
    if arguments.branching not in (True, False):
        raise TypeError(f"branching= is True or False, not {arguments.branching!r}.")
    if isinstance(arguments.until, bool):
        raise TypeError(f"until= is a number of cases, or a condition such as I.n > 100, not {arguments.until}.")
    start, stop, data = arguments.start, arguments.stop, arguments.data
    timeline = Timeline.build(start, stop, arguments.dt, arguments.unit)
    if stop is None and data is not None:
        last = max(data.on_axis(timeline).max(), timeline.start + timeline.dt)
        timeline = Timeline.build(start, last, arguments.dt, timeline.unit, reach_stop=True)

    def of_kind(kind: Any) -> tuple[Any, ...]:
        return tuple(part for part in parts if isinstance(part, kind))

    return Scenario(
        of_kind(Disease),
        timeline,
        of_kind(Demography),
        of_kind(Network),
        read_splits(arguments.stratify),
        arguments.aging,
        arguments.total_pop,
        None if arguments.n_agents is None else whole_number(arguments.n_agents, "n_agents="),
        arguments.pars,
        read_analyzers(arguments.analyzers),
        of_kind(Intervention),
        of_kind(Mobility | register),
        arguments.burn_in,
        bool(arguments.branching),
        optional_expr(arguments.until),
        exact_dwells=getattr(arguments.solver, "dwells", None) == "exact",
    )
