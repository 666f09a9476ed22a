"""Everything that a sim declares, gathered and checked, ready to be lowered."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .demography import Demography
from .dimensions import Split
from .disease import DiseaseDeclaration
from .mixing import Network
from .networks import Nodes, nodes_of
from .timeline import Timeline


@dataclass(frozen=True, eq=False)
class Scenario:
    diseases: tuple[DiseaseDeclaration, ...]
    timeline: Timeline
    demography: tuple[Demography, ...] = ()
    networks: tuple[Network, ...] = ()
    splits: tuple[Split, ...] = ()
    aging: bool = False
    total_pop: Any = None
    n_agents: Any = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    analyzers: tuple[str, ...] = ()
    as_agents: bool = False

    def __post_init__(self) -> None:
        if not self.diseases:
            raise ValueError("A sim needs a disease: ss.Sim(ss.SIR()), or one made with ss.Disease.")
        names = [disease.name for disease in self.diseases] + [network.name for network in self.networks]
        names += [event.name for event in self.demography]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"Two parts of the sim are named {repeated!r}. Give each its own name=.")

    @functools.cached_property
    def nodes(self) -> Nodes:
        return nodes_of(self.networks, self.n_agents)
