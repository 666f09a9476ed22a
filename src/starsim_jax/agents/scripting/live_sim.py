"""What code sees of a running sim, as `self.sim`."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from ...errors import unknown
from ...model.disease import DiseaseDeclaration
from ...model.modules import Analyzer, Connector, Intervention, Names
from ...program.names import short_names
from .lazy_names import Lazy, live_parameters
from .live_networks import live_network
from .live_people import LivePeople
from .live_states import LiveEvent

if TYPE_CHECKING:
    from .run import Run


class LiveSim:
    """A running sim. Its modules, diseases, deliveries and networks are attributes, by name."""

    def __init__(self, run: Run) -> None:
        self._run, self.people, scenario = run, LivePeople(run), run.scenario
        self.pars = live_parameters(run, {short: full for full, short in short_names(run.model.pars).items()}, {})
        self.networks = Lazy("network", {x.name: functools.partial(live_network, run, x) for x in scenario.networks})
        self._deliveries = {scenario.names[x]: LiveEvent(run, x, scenario.names[x]) for x in scenario.deliveries}

    t = property(lambda self: self._run.t)
    ti = property(lambda self: self._run.ti)
    dt = property(lambda self: self._run.dt)
    results = property(lambda self: self._run.results(), doc="The results up to the present time point.")

    @property
    def year(self) -> float:
        return self._run.timeline.year_at_zero + self.t / self._run.timeline.year

    @property
    def date(self) -> Any:
        if self._run.timeline.origin is None:
            raise ValueError("The sim has no dates, since its start is a number. Use sim.t.")
        return self._run.timeline.dates(self.t)[()]

    def _of_kind(self, kind: type, **others: Any) -> Names:
        return Names("module", {name: x for name, x in self._run.modules.items() if isinstance(x, kind)} | others)

    modules = property(lambda self: self._of_kind(object))
    diseases = property(lambda self: self._of_kind(DiseaseDeclaration))
    connectors = property(lambda self: self._of_kind(Connector))
    analyzers = property(lambda self: self._of_kind(Analyzer))
    interventions = property(lambda self: self._of_kind(Intervention, **self._deliveries))

    def __getitem__(self, name: str) -> Any:
        members = self._run.modules | self._deliveries
        if name in list(self.networks):
            return self.networks[name]
        if name not in members:
            own = [each for each in dir(self) if not each.startswith("_")]
            raise AttributeError(unknown("attribute of sim", name, [*members, *self.networks, *own]))
        return members[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]
