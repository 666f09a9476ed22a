"""What lowering has to say: approximations, cautions, and the reasons that a model needs agents."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ..model.mixing import Network, RandomNet
from ..model.networks import StaticNet
from ..model.partnerships import Lasting, Partnerships
from ..model.people import Births, Deaths
from ..model.scenario import Scenario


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


def network_reason(network: Network) -> Reason:
    part, kind = f"network: {network.name}", type(network).__name__
    if isinstance(network, Partnerships) and not network.has_own_beta:
        return Reason(part, f'"{network.name}" ({kind}) has lasting partnerships, which agents follow exactly')
    if isinstance(network, Lasting):
        does = "has its own net_beta()" if network.has_own_beta else "links mothers and children"
        return _refused(part, f'"{network.name}" ({kind}) {does}', "leave it out")
    return Reason(part, f"{kind} is an individual-level network")


def _refused(part: str, text: str, instead: str) -> Reason:
    return Reason(part, text, instead, f"{text[0].upper()}{text[1:]},\n     and a compartmental run has no individuals")


def _of_interventions(scenario: Scenario) -> Iterator[Reason]:
    for each, name in scenario.names.items():
        if getattr(each, "traced", None) is not None:
            whom = "test positive" if repr(each.when.event).endswith(".positive") else "have its event"
            yield Reason(
                f"module: {name}",
                f'"{name}" traces contacts, which only a network of agents keeps',
                "replace it with a screening rate among partners' groups",
                f"The intervention {name!r} traces the contacts of people who {whom},\n     and a compartmental run "
                "has no individual contacts to trace",
            )
        if getattr(each, "frac_by_tie", None):
            yield _refused(f"module: {name}", f'"{name}" has a frac= for each tie', "give a number, a series or ss.by")
        if each in scenario.count_updates:
            yield _refused(f"module: {name}", f'"{name}" sets a count between agents\' steps', "give it transitions")


def _of_modules(scenario: Scenario) -> Iterator[Reason]:
    for each in scenario.demography:
        if isinstance(each, Births | Deaths):
            text = (
                f'"{each.name}" (ss.{type(each).__name__}) {"adds" if isinstance(each, Births) else "removes"} agents'
            )
            yield _refused(f"module: {each.name}", text, "use ss.birth and ss.death")
    for module in scenario.code:
        if module.keeps_states or module.compartmental is False:
            has = "keeps a value for each person" if module.keeps_states else "has compartmental = False"
            yield _refused(f"module: {module.name}", f'"{module.name}" {has}', "leave it out")
    for disease in scenario.diseases:
        part = f"module: {disease.name}"
        if disease is scenario.pregnancy:
            yield _refused(part, f'"{disease.name}" follows each pregnancy', "name the solver as the sim is made")
        if disease.is_coupled and not disease.strain:
            text = f"the strains of {disease.family} have courses of their own that affect each other"
            yield _refused(f"strains: {disease.family}", text, "couple independent strains with ss.modify(..., who=)")
        if disease.options["solver"] is not None:
            yield _refused(part, f'"{disease.name}" has a solver= of its own, for agents', "leave that out")
        if disease.compartmental is False and disease not in scenario.code:
            yield _refused(part, f'"{disease.name}" has compartmental = False', "leave that out")


def plain_reasons(scenario: Scenario) -> list[Reason]:
    """The reasons for agents that show without lowering."""
    reasons = [network_reason(each) for each in scenario.networks if isinstance(each, RandomNet | StaticNet | Lasting)]
    if scenario.n_agents is not None:
        reasons.append(Reason("population", "n_agents= was given"))
    text = "the infection log records who infected whom"
    reasons += [Reason(f"analyzer: {name}", text, "leave out analyzers=") for name in scenario.analyzers]
    return list(dict.fromkeys([*reasons, *_of_interventions(scenario), *_of_modules(scenario)]))
