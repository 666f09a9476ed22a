"""Everything that a sim declares, gathered and checked, ready to be lowered."""

import functools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import require_name
from .census import Census
from .deliveries import Delivery, update
from .demography import Demography, birth
from .dimensions import Split
from .disease import DiseaseDeclaration
from .expressions import Expr
from .mixing import Network
from .mobility import Mobility, register
from .modifiers import modify
from .modules import Code
from .networks import Nodes, nodes_of
from .people import People
from .products import Vaccine
from .timeline import Accuracy, Timeline
from .user_code.snapshot import Snapshot

Intervention = modify | Delivery


@dataclass(frozen=True, eq=False)
class Scenario:
    """All the declarations of one sim: the input to lowering.

    `as_agents`, `is_random`, `exact_dwells`, `stepping` and `accuracy` are what the solver asks of lowering.

    `expected_outcomes` are those that a fit leaves undrawn, since their likelihood holds the noise.
    `code` are the modules that Python steps, and `approximated` the notes of those that gave a compartmental form.
    """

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
    interventions: tuple[Intervention, ...] = ()
    mobility: tuple[Mobility | register, ...] = ()
    burn_in: Any = None
    branching: bool = False
    until: Expr | None = None
    as_agents: bool = False
    exact_dwells: bool = False
    stepping: str = "midstep"
    # Whether compartments age by cohorts, and not at a constant rate.
    cohorts: bool = False
    people: People | None = None
    code: tuple[Code, ...] = ()
    approximated: tuple[str, ...] = ()
    accuracy: Accuracy = "tolerance"
    is_random: bool = False
    allows_approximations: bool = False
    expected_outcomes: frozenset[str] = frozenset()
    census: Census | None = None
    # What the user's code read when the sim was made.
    snapshot: Snapshot = field(default_factory=Snapshot, compare=False)

    def __post_init__(self) -> None:
        if not self.diseases:
            raise ValueError("A sim needs a disease: ss.Sim(ss.SIR()), or one made with ss.Disease.")
        if len(set(self.interventions)) < len(self.interventions):
            raise ValueError("An intervention is in the sim twice. Give it once.")
        for event in (x for x in self.demography if isinstance(x, birth) and x.cause is None and x.into is not None):
            if not any(event.into is disease.states[0] for disease in self.diseases):
                raise ValueError(f"A sim's births enter the first state. Put those into {event.into} in its disease.")
        parts: Any = (
            *self.diseases,
            *self.networks,
            *self.demography,
            *self.mobility,
            *(x for x in self.code if not getattr(x, "states", ()) or not isinstance(x, DiseaseDeclaration)),
        )
        names = [part.name for part in parts] + list(self.names.values())
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"Two parts of the sim are named {repeated!r}. Give each its own name=.")

    @functools.cached_property
    def nodes(self) -> Nodes:
        return nodes_of(self.networks, self.n_agents)

    @functools.cached_property
    def names(self) -> dict[Any, str]:
        """Each intervention's name. Those of one kind without their own are numbered: modify, modify_2."""
        names, unnamed = {}, Counter[str]()
        keywords: dict[Any, str] = {each: name for disease in self.diseases for name, each in disease.updates.items()}
        for each in self.interventions:
            if each.name is not None:
                require_name(each.name, "An intervention's")
            unnamed[each.default_name] += each.name is None and each not in keywords
            names[each] = keywords.get(each) or each.name or _numbered(each.default_name, unnamed[each.default_name])
        return names

    @property
    def modifiers(self) -> list[modify]:
        return [each for each in self.interventions if isinstance(each, modify)]

    @property
    def deliveries(self) -> list[Delivery]:
        return [each for each in self.interventions if isinstance(each, Delivery) and each not in self.count_updates]

    @property
    def count_updates(self) -> list[update]:
        return [each for each in self.interventions if isinstance(each, update) and each.is_of_count]

    @property
    def pregnancy(self) -> Any:
        """The module of pregnancy, if there is one."""
        return next((each for each in self.diseases if hasattr(type(each), "is_pregnancy")), None)

    def disease_index_of(self, module: str | None) -> int:
        """The number of the disease with this name. Any other module's values are worked out in the first."""
        return next((index for index, disease in enumerate(self.diseases) if disease.name == module), 0)

    def step_of(self, disease: DiseaseDeclaration) -> str:
        """How its agents are moved."""
        # Pregnancy is demography, which is stepped beside the events.
        default = "midstep" if self.stepping == "events" and not disease.is_disease else self.stepping
        return getattr(disease.options["solver"], "step", default)

    @property
    def vaccines(self) -> dict[Vaccine, str]:
        """Each vaccine, and its name."""
        found = list(dict.fromkeys(each.product for each in self.deliveries if isinstance(each.product, Vaccine)))
        return {x: _numbered(x.name, sum(y.name == x.name for y in found[: i + 1])) for i, x in enumerate(found)}

    @property
    def registers(self) -> list[register]:
        return [each for each in self.mobility if isinstance(each, register)]

    @property
    def flows_between_places(self) -> list[Mobility]:
        return [each for each in self.mobility if isinstance(each, Mobility)]

    @property
    def commutes(self) -> list[Mobility]:
        return [each for each in self.flows_between_places if each.kind == "commute"]


def _numbered(name: str, number: int) -> str:
    return name if number == 1 else f"{name}_{number}"
