"""The reasons that a model needs agents which show in its declarations, before any lowering."""

from collections.abc import Iterator

from ...model.mixing import Network
from ...model.partnerships import DynamicNetwork, Partnerships
from ...model.people import Births, Deaths
from ...model.scenario import Scenario
from ...program.notes import Reason


def network_reason(network: Network) -> Reason:
    part, kind = f"network: {network.name}", type(network).__name__
    if isinstance(network, Partnerships) and not network.has_own_beta:
        return Reason(part, f'"{network.name}" ({kind}) has lasting partnerships, which agents follow exactly')
    if isinstance(network, DynamicNetwork):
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
    reasons = [network_reason(each) for each in scenario.networks if each.has_ties]
    if scenario.n_agents is not None:
        reasons.append(Reason("population", "n_agents= was given"))
    text = "the infection log records who infected whom"
    reasons += [Reason(f"analyzer: {name}", text, "leave out analyzers=") for name in scenario.analyzers]
    return list(dict.fromkeys([*reasons, *_of_interventions(scenario), *_of_modules(scenario)]))
