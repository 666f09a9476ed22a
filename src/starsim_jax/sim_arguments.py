"""The arguments of `ss.Sim`, and the scenario that they declare."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from .model.analyzers import read_analyzers
from .model.demography import Demography
from .model.dimensions import read_splits
from .model.distributions import whole_number
from .model.mixing import Network
from .model.scenario import Scenario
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
    data: SimData | None
    pars: Mapping[str, Any]
    approximations: str | None
    rand_seed: int
    verbose: int | None


def listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def scenario_of(arguments: Arguments) -> Scenario:
    parts = [*arguments.modules, *listed(arguments.networks), *listed(arguments.demographics)]
    for part in parts:
        if not isinstance(part, Disease | Demography | Network):
            raise TypeError(
                f"A sim is made of diseases, networks, births, deaths and transfers, not {part!r}. Put transitions in "
                "ss.Disease(...), a contact matrix in ss.contacts(...), and a graph in ss.StaticNet(...)."
            )
    start, stop, data = arguments.start, arguments.stop, arguments.data
    timeline = Timeline.build(start, stop, arguments.dt, arguments.unit)
    if stop is None and data is not None:
        last = max(data.on_axis(timeline).max(), timeline.start + timeline.dt)
        timeline = Timeline.build(start, last, arguments.dt, timeline.unit, reach_stop=True)
    diseases, demography, networks = (
        tuple(x for x in parts if isinstance(x, kind)) for kind in (Disease, Demography, Network)
    )
    return Scenario(
        diseases,  # type: ignore[arg-type]
        timeline,
        demography,  # type: ignore[arg-type]
        networks,  # type: ignore[arg-type]
        read_splits(arguments.stratify),
        arguments.aging,
        arguments.total_pop,
        None if arguments.n_agents is None else whole_number(arguments.n_agents, "n_agents="),
        arguments.pars,
        read_analyzers(arguments.analyzers),
    )
