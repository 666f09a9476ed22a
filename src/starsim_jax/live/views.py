"""What code sees of a running sim: `self.sim`, its people, and its diseases with their states."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import share_of
from ..errors import CapabilityError, unknown
from ..model.conditions import Coordinate
from ..model.deliveries import Delivery, Result
from ..model.dimensions import sex_of
from ..model.disease import DiseaseDeclaration
from ..model.histories import Since, TimeIn, Times, attr
from ..model.modules import Analyzer, Connector, Intervention, Names
from ..model.transitions import Event, State
from ..program.agent_plan import GONE
from ..program.building.scripts import scripted_factor
from ..program.compiling.views import no_agents, no_such_people
from ..program.nodes import ZERO
from ..program.own import MOTHERS, column
from ..program.program import short_names
from ..program.survey.targets import FACTORS
from .arrays import AgentArray, ByGroup, by_uid, living_uids
from .memory import read_only
from .networks import live_network

if TYPE_CHECKING:
    from .run import Run


class Lazy(Names):
    """Names whose members are functions, called each time that one is read. `write` sets one."""

    def __init__(
        self, kind: str, members: dict[str, Callable[[], Any]], write: Callable[[str, Any], None] | None = None
    ) -> None:
        super().__init__(kind, members)
        vars(self)["_write"] = write

    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(name)()

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in self._members or self._write is None:
            raise AttributeError(
                f"{name} cannot be set." if name in self._members else unknown(self._kind, name, self._members)
            )
        self._write(name, value)

    __setattr__ = __setitem__


def _plain(array: np.ndarray) -> Any:
    return array.item() if array.size == 1 else array


class _Counted:
    """The counts of some states of one disease."""

    _run: Run
    _course: int
    members: tuple[State, ...]

    @property
    def _indices(self) -> list[int]:
        return list(map(self._run.context.scenario.diseases[self._course].states.index, self.members))

    @property
    def by_group(self) -> Any:
        return _plain(sum(self._run.values.counts(self._course, state) for state in self._indices))  # type: ignore[arg-type]

    def _in_place(self, states: Any) -> np.ndarray:
        counts = np.sum([self._run.values.counts(self._course, state) for state in states], 0)
        return counts.sum(self._run.context.groups.within_place, keepdims=True)

    @property
    def n(self) -> Any:
        """The people in it: in each place, if there are places."""
        return _plain(self._in_place(self._indices))

    @property
    def total(self) -> float:
        return float(np.sum(self.n))

    @property
    def frac(self) -> Any:
        everyone = self._in_place(range(len(self._run.context.scenario.diseases[self._course].people)))
        return _plain(np.asarray(share_of(self._in_place(self._indices), everyone)))


class Counts(_Counted):
    """States that are not agents."""

    def __init__(self, run: Run, course: int, members: tuple[State, ...]) -> None:
        self._run, self._course, self.members = run, course, members

    def __or__(self, other: Any) -> Counts:
        if not isinstance(other, Counts) or other._course != self._course:
            self._refuse()
        return Counts(self._run, self._course, tuple(dict.fromkeys(self.members + other.members)))

    def _refuse(self, *_: Any, what: str = "[...]", **__: Any) -> Any:
        name = self.members[0].name
        if not self.members[0].people:
            raise CapabilityError(
                f"{name} is not people, so it has no agents. Read {name}.n, and set it with ss.update."
            )
        raise CapabilityError(no_agents(name + what))

    __getitem__ = __setitem__ = __array__ = __and__ = __invert__ = __len__ = __iter__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._refuse(what=f".{name}")


class Members(_Counted, AgentArray):
    """Whether each agent is in some states. Setting one state to True moves agents there, from any other."""

    def __init__(self, run: Run, course: int, members: tuple[State, ...]) -> None:
        self._run, self._course, self.members, memory = run, course, members, run.agents("A state's agents")
        read = functools.partial(memory.in_states, course, self._indices)
        super().__init__(memory, read, self._move if len(members) == 1 else None, " | ".join(map(str, members)))

    def _move(self, uids: np.ndarray, values: Any) -> None:
        uids = living_uids(self._memory, uids)
        wanted, is_in = np.broadcast_to(np.asarray(values, bool), uids.shape), self.raw[uids]
        self._run.leaving.append((self, uids[~wanted & is_in]))
        self._run.move(self._course, uids[wanted & ~is_in], self._indices[0])

    def __or__(self, other: Any) -> Any:
        if isinstance(other, Members) and other._course == self._course:
            return Members(self._run, self._course, tuple(dict.fromkeys(self.members + other.members)))
        return super().__or__(other)

    def _clock(self, kind: Any) -> AgentArray:
        owner = self._run.context.scenario.diseases[self._course].name
        return self._run.values.of(TimeIn(self.members, kind, owner), self._course)

    time_in = property(functools.partial(_clock, kind="state"))
    time = property(functools.partial(_clock, kind="set"))
    progress = property(functools.partial(_clock, kind="progress"))


class LiveEvent:
    """A transition, a delivery or a result, in each agent's history."""

    def __init__(self, run: Run, event: Event, name: str) -> None:
        self._run, self._event, self.name = run, event, name

    @property
    def since(self) -> AgentArray:
        return self._run.values.of(Since(self._event))

    @property
    def n_times(self) -> AgentArray:
        return self._run.values.of(Times(self._event))

    @property
    def ever(self) -> Any:
        return self.n_times > 0

    @property
    def uids(self) -> np.ndarray:
        """The living agents who had it in the step that has just ended."""
        return (
            (self.since <= self._run.dt * (1 + 1e-9)).uids
            if self._is_at_start
            else (self.since < self._run.dt * (1 - 1e-9)).uids
        )

    @property
    def _is_at_start(self) -> bool:
        return isinstance(self._event, Delivery | Result) or getattr(self._event, "is_pulse", False)

    def __getattr__(self, name: str) -> Any:
        if not isinstance(self._event, Delivery) or name not in self._event.results:
            raise AttributeError(
                f"{self.name} has .since, .n_times, .ever and .uids, but no {name!r}. Its counts are in sim.results."
            )
        return LiveEvent(self._run, self._event.results[name], f"{self.name}.{name}")


def attribute_array(run: Run, attribute: attr) -> Any:
    memory, name = run.agents("An ss.attr"), run.context.attributes[attribute].owner
    read = functools.partial(memory.column, run.context.attribute_columns.get(attribute) or column(name, ZERO))

    def write(uids: np.ndarray, values: Any) -> None:
        run.begin_edit(f"set {name}")
        if np.isnan(np.asarray(values, float)).any():
            raise ValueError(f"{name} cannot be set to NaN.")
        read()[uids], run.is_edited = values, True

    return AgentArray(memory, read, write, name)


def _factor_array(run: Run, course: int, role: str) -> Any:
    """A disease's `rel_sus` or `rel_trans`, before any modifier."""

    def declared() -> Any:
        def build(compiler: Any) -> Any:
            own = replace(compiler, is_modified=False)
            return own.at("", role).given() * own.at(own.standing.name, role).given()

        return run.values.by_state(course, build)

    node, memory = scripted_factor(run.context, course, role), run.memory
    if memory is None:
        return ByGroup.of(declared())
    is_kept = ("column", node.data) in memory.offsets

    def write(uids: np.ndarray, values: Any) -> None:
        base, values = by_uid(memory, declared())[uids], np.asarray(values, float)
        run.begin_edit(f"set {role}")
        if not is_kept:
            raise CapabilityError(f"{role} can be set only in a sim with an ss.Module, and an infection of agents.")
        if not (np.isfinite(values) & (values >= 0) & ((base > 0) | (values == 0))).all():
            raise ValueError(f"{role} must be finite and zero or more, and stays 0 where it was declared so.")
        memory.column(node)[uids], run.is_edited = np.where(base > 0, share_of(values, base), 1.0), True

    def read() -> np.ndarray:
        return read_only(by_uid(memory, declared()) * (memory.column(node) if is_kept else 1))

    return AgentArray(memory, read, write, role)


def _parameters(run: Run, names: dict[str, str], others: dict[str, Any]) -> Lazy:
    def write(name: str, value: Any) -> None:
        if name in others:
            others[name] = value
        else:
            run.set_parameter(names[name], value)

    members = {
        short: functools.partial(lambda full: np.asarray(run.model.pars[full])[()], full)
        for short, full in names.items()
    }
    return Lazy("parameter", {**members, **{name: functools.partial(others.get, name) for name in others}}, write)


def _assigning(read: Callable[[], Any]) -> property:
    def write(_: Any, values: Any) -> None:
        if not isinstance(array := read(), AgentArray):
            raise CapabilityError(no_agents("Setting a value of each agent"))
        array[:] = values

    return property(lambda _: read(), write)


def live_disease(run: Run, disease: DiseaseDeclaration, course: int | None, memo: dict[int, Any]) -> Any:
    """A copy of a disease, with its own methods, whose members are the run's."""
    live, members = copy.copy(disease), dict[str, Any]()
    vars(live).update({name: copy.deepcopy(x, memo) for name, x in vars(disease).items() if name != "_scenario"})
    prefix = f"{disease.family}."
    own = {full.removeprefix(prefix): full for full in run.model.pars if full.startswith(prefix)}
    members["pars"] = _parameters(run, own, live._defined("pars"))
    for name, event in (disease.events | disease.updates).items():
        members[name] = LiveEvent(run, event, name)
    if course is not None:
        for state in disease.states:
            kind = Members if run.memory and state.people else Counts
            members[state.name] = _assigning(functools.partial(kind, run, course, (state,)))
        for name, value in disease.values.items():
            read = (
                functools.partial(attribute_array, run, value)
                if isinstance(value, attr) and run.memory
                else functools.partial(run.values.of, value, course)
            )
            members[name] = _assigning(read)
        members |= {role: _assigning(functools.partial(_factor_array, run, course, role)) for role in FACTORS}

    def assign(self: Any, name: str, value: Any) -> None:
        if name in list(members["pars"]) and name not in FACTORS and not isinstance(disease.values.get(name), attr):
            raise AttributeError(f"{name} is a parameter of {disease.name}. Set it as {disease.name}.pars.{name}.")
        if run.acting is not self and not hasattr(self, name):
            raise AttributeError(unknown(f"member of {disease.name}:", name, members))
        object.__setattr__(self, name, value)

    live.__class__ = type(type(disease).__name__, (type(disease),), {"__module__": __name__, "__setattr__": assign})
    for name, member in members.items():
        # Set afterwards, as a class that is made with these would take them as declarations.
        setattr(type(live), name, member)
        vars(live).pop(name, None)
    return live


class People:
    """`n` is the people alive. As agents, there is an array for `alive`, `age`, each dimension and each attribute."""

    def __init__(self, run: Run) -> None:
        vars(self)["_run"] = run

    def __len__(self) -> int:
        return len(self.uids)

    def __setattr__(self, name: str, values: Any) -> None:
        getattr(self, name)[:] = values

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        run, memory, context = self._run, self._run.memory, self._run.context
        if name == "n":
            return Counts(run, 0, context.scenario.diseases[0].people).n
        if name in ("female", "male") and any(each.name == "sex" for each in context.groups.dimensions):
            return self._by_level("sex", np.vectorize(lambda level: sex_of(level) == name))
        is_exact = name == "age" and memory and context.scenario.people
        if not is_exact and any(each.name == name for each in context.groups.dimensions):
            return self._by_level(name, np.asarray)
        if memory is None:
            raise CapabilityError(no_such_people(name))
        found = [each for each, slot in context.attributes.items() if slot.owner == name]
        members: dict[str, Callable[[], Any]] = {
            "uids": lambda: memory.living,
            "alive": lambda: AgentArray(memory, lambda: memory.is_alive, name="people.alive"),
            "request_death": lambda: lambda uids: run.move(0, np.atleast_1d(living_uids(memory, uids)), GONE),
            "mother": lambda: AgentArray.of(memory, read_only(memory.column(MOTHERS).astype(int))),
            **{each: functools.partial(run.values.of, Coordinate(each)) for each in ("age", "n_partners")},
        }
        if found:
            members[name] = functools.partial(attribute_array, run, found[0])
        if name not in members:
            names = [
                *members,
                "n",
                *(x.name for x in context.groups.dimensions),
                *(x.owner for x in context.attributes.values()),
            ]
            raise AttributeError(unknown("property of people:", name, names))
        return members[name]()

    def _by_level(self, name: str, of_levels: Callable[[np.ndarray], np.ndarray]) -> Any:
        groups, memory = self._run.context.groups, self._run.memory
        values = of_levels(groups.dimensions[groups.axis(name)].coordinates).reshape(groups.shape([groups.axis(name)]))
        return AgentArray(memory, lambda: memory.by_agent(values), name=f"people.{name}") if memory else values


class LiveSim:
    """A running sim. Its modules, diseases, deliveries and networks are attributes, by name."""

    def __init__(self, run: Run) -> None:
        self._run, self.people, scenario = run, People(run), run.context.scenario
        self.pars = _parameters(run, {short: full for full, short in short_names(run.model.pars).items()}, {})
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
