"""What lowering has to say: approximations, cautions, and the reasons that a model needs agents."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Note:
    text: str
    is_approximation: bool = False
    precedes_solver: bool = False


@dataclass(frozen=True)
class Reason:
    """Why a `part` of the model needs agents. If there is no approximation, it says what to do `instead`.

    One with a `refusal`, the words for a compartmental solver that is named, is known before lowering.
    """

    part: str
    text: str
    instead: str | None = None
    refusal: str | None = None


class SeriesInTime(NamedTuple):
    """Values that are given at some fixed `times`, the last of which holds from then on. `pars` are those it reads."""

    what: str
    times: tuple[float, ...]
    is_step: bool
    pars: tuple[str, ...] = ()


class Events(NamedTuple):
    """The `times` at which something happens or a function turns, and the `remedy` if they end too soon."""

    what: str
    times: tuple[float, ...]
    remedy: str


@dataclass(frozen=True)
class Lookup:
    """A traced function of time that holds arrays, and the nodes of its arguments."""

    what: str
    function: Any
    args: tuple[Any, ...]

    def __deepcopy__(self, _: Any) -> "Lookup":
        return self


class NeedsAgentsError(Exception):
    """The compartments cannot be laid out."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason


@dataclass
class Remarks:
    """The notes, warnings and reasons for agents that lowering collects.

    `inexact` are further reasons for agents if no approximation is allowed.

    For `describe()`, `avoided` are the approximations that agents make needless, and `of_routes` lines on each network.
    A forecast checks that the `series`, `events` and `lookups` last as long as it does.
    """

    as_agents: bool = False
    notes: list[Note] = field(default_factory=list)
    needs_agents: list[Reason] = field(default_factory=list)
    inexact: list[Reason] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    avoided: list[str] = field(default_factory=list)
    of_routes: list[tuple[str, str]] = field(default_factory=list)
    series: list[SeriesInTime] = field(default_factory=list)
    events: list[Events] = field(default_factory=list)
    lookups: list[Lookup] = field(default_factory=list)

    def turns(self, slot: object, times: Any) -> None:
        """Record the times within the run at which a user's function jumps or bends."""
        remedy = "Give it later values; or, to hold the last, give them to ss.timeseries and repeat that one."
        self.events.append(Events(f"changes of the function in the {slot}", tuple(map(float, times)), remedy))

    def caution(self, text: str) -> None:
        self._add(Note(text))

    def approximate(self, text: str, reason: Reason | None = None) -> None:
        """Record an approximation. One with a `reason` is made only if a compartmental solver is named."""
        if reason is None or not self.as_agents:
            self._add(Note(text, is_approximation=True, precedes_solver=reason is not None))
        elif text not in self.avoided:
            self.avoided.append(text)
        if reason is not None:
            self.need_agents(reason)

    def need_agents(self, reason: Reason) -> None:
        if reason not in self.needs_agents:
            self.needs_agents.append(reason)

    def _add(self, note: Note) -> None:
        if note not in self.notes:
            self.notes.append(note)


class Plan(NamedTuple):
    """How a solver is called if nothing else breaks up the run, and any `detail` of its own steps."""

    calls: str
    detail: str = ""
