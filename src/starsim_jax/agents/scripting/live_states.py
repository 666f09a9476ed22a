"""A running disease's states and events, as code reads and sets them."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from ...backend.arrays import share_of
from ...errors import CapabilityError
from ...lowering.user_functions.function_views import no_agents
from ...model.deliveries import Delivery, Result
from ...model.histories import Since, TimeIn, Times
from ...model.transitions import Event, State
from .agent_arrays import AgentArray, living_uids

if TYPE_CHECKING:
    from .run import Run


def _plain(array: np.ndarray) -> Any:
    return array.item() if array.size == 1 else array


class _Counted:
    """The counts of some states of one disease."""

    _run: Run
    _disease_index: int
    members: tuple[State, ...]

    @property
    def _indices(self) -> list[int]:
        return list(map(self._run.scenario.diseases[self._disease_index].states.index, self.members))

    @property
    def by_group(self) -> Any:
        return _plain(sum(self._run.values.counts(self._disease_index, state) for state in self._indices))  # type: ignore[arg-type]

    def _in_place(self, states: Any) -> np.ndarray:
        counts = np.sum([self._run.values.counts(self._disease_index, state) for state in states], 0)
        return counts.sum(self._run.lowered.groups.within_place, keepdims=True)

    @property
    def n(self) -> Any:
        """The people in it: in each place, if there are places."""
        return _plain(self._in_place(self._indices))

    @property
    def total(self) -> float:
        return float(np.sum(self.n))

    @property
    def frac(self) -> Any:
        everyone = self._in_place(range(len(self._run.scenario.diseases[self._disease_index].people)))
        return _plain(np.asarray(share_of(self._in_place(self._indices), everyone)))


class LiveCounts(_Counted):
    """States that are not agents."""

    def __init__(self, run: Run, disease_index: int, members: tuple[State, ...]) -> None:
        self._run, self._disease_index, self.members = run, disease_index, members

    def __or__(self, other: Any) -> LiveCounts:
        if not isinstance(other, LiveCounts) or other._disease_index != self._disease_index:
            self._refuse()
        return LiveCounts(self._run, self._disease_index, tuple(dict.fromkeys(self.members + other.members)))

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

    def __init__(self, run: Run, disease_index: int, members: tuple[State, ...]) -> None:
        self._run, self._disease_index, self.members, memory = (
            run,
            disease_index,
            members,
            run.agents("A state's agents"),
        )
        read = functools.partial(memory.in_states, disease_index, self._indices)
        super().__init__(memory, read, self._move if len(members) == 1 else None, " | ".join(map(str, members)))

    def _move(self, uids: np.ndarray, values: Any) -> None:
        uids = living_uids(self._memory, uids)
        wanted, is_in = np.broadcast_to(np.asarray(values, bool), uids.shape), self.raw[uids]
        self._run.leaving.append((self, uids[~wanted & is_in]))
        self._run.move(self._disease_index, uids[wanted & ~is_in], self._indices[0])

    def __or__(self, other: Any) -> Any:
        if isinstance(other, Members) and other._disease_index == self._disease_index:
            return Members(self._run, self._disease_index, tuple(dict.fromkeys(self.members + other.members)))
        return super().__or__(other)

    def _clock(self, kind: Any) -> AgentArray:
        owner = self._run.scenario.diseases[self._disease_index].name
        return self._run.values.of(TimeIn(self.members, kind, owner), self._disease_index)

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
