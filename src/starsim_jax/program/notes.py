"""What lowering has to say: approximations, cautions, and the reasons that a model needs agents."""

from dataclasses import dataclass, field

from ..model.mixing import RandomNet
from ..model.networks import StaticNet
from ..model.scenario import Scenario


@dataclass(frozen=True)
class Note:
    text: str
    is_approximation: bool = False
    precedes_solver: bool = False


@dataclass(frozen=True)
class Reason:
    """Why a `part` of the model needs agents. If there is no approximation, it says what to do `instead`."""

    part: str
    text: str
    instead: str | None = None


class NeedsAgentsError(Exception):
    """The compartments cannot be laid out."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason


@dataclass
class Remarks:
    """`inexact` are further reasons for agents if no approximation is allowed."""

    as_agents: bool = False
    notes: list[Note] = field(default_factory=list)
    needs_agents: list[Reason] = field(default_factory=list)
    inexact: list[Reason] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def caution(self, text: str) -> None:
        self._add(Note(text))

    def approximate(self, text: str, reason: Reason | None = None) -> None:
        """Record an approximation. One with a `reason` is made only if a compartmental solver is named."""
        if reason is None or not self.as_agents:
            self._add(Note(text, is_approximation=True, precedes_solver=reason is not None))
        if reason is not None:
            self.need_agents(reason)

    def need_agents(self, reason: Reason) -> None:
        if reason not in self.needs_agents:
            self.needs_agents.append(reason)

    def _add(self, note: Note) -> None:
        if note not in self.notes:
            self.notes.append(note)


def network_reason(network: RandomNet | StaticNet) -> Reason:
    return Reason(f"network: {network.name}", f"{type(network).__name__} is an individual-level network")


def plain_reasons(scenario: Scenario) -> list[Reason]:
    """The reasons for agents that show without lowering."""
    reasons = [network_reason(each) for each in scenario.networks if isinstance(each, RandomNet | StaticNet)]
    if scenario.n_agents is not None:
        reasons.append(Reason("population", "n_agents= was given"))
    text = "the infection log records who infected whom"
    return reasons + [Reason(f"analyzer: {name}", text, "leave out analyzers=") for name in scenario.analyzers]
