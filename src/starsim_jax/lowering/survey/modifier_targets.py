"""What each `ss.modify` of a sim changes."""

from collections.abc import Hashable, Mapping
from typing import Any

from ...errors import CapabilityError, refuse, unknown
from ...model.disease import Reference
from ...model.expressions import ByNetwork, Expr
from ...model.mixing import Network
from ...model.mobility import Mobility
from ...model.modifiers import modify
from ...model.parameters import Named, Par
from ...model.partnerships import DynamicNetwork
from ...model.scenario import Scenario
from ...model.transitions import Transition
from ...model.units import Quantity
from ...program.names import resolve
from .slots import SEEDINGS, Slot

FACTORS = ("rel_sus", "rel_trans")


def main_parameter(expr: Expr) -> Par | None:
    """The parameter that a value is named for, as a time series is for its values."""
    parts: Any = (expr.value,) if isinstance(expr, Quantity) else getattr(expr, "levels", ())
    return expr if isinstance(expr, Par) else main_parameter(*parts) if len(parts) == 1 else None


def _named_targets(scenario: Scenario, slots: Mapping[Slot, Expr], names: Mapping[Par, str]) -> dict[str, list[Any]]:
    """Everything that can be modified, by full name."""
    found: dict[str, list[Any]] = {name: [par] for par, name in names.items()}
    for values in (part for expr in slots.values() for part in expr.walk() if isinstance(part, ByNetwork)):
        for network, par in zip(values.names, map(main_parameter, values.values), strict=True):
            if par is not None and par in names and names[par].endswith(f"_{network}"):
                found.setdefault(names[par].removesuffix(f"_{network}"), []).append(par)
    for disease in scenario.diseases:
        for name, event in disease.events.items():
            found[f"{disease.family}.{name}"] = [(disease.family, name) if isinstance(event, Transition) else event]
        for name, whole in disease.from_each.items():
            parts = (key for key, event in disease.events.items() if event in whole.events)
            found[f"{disease.family}.{name}"] = [(disease.family, key) for key in parts]
        for role in FACTORS:
            found[f"{disease.name}.{role}"] = [(role, disease.name)]
            found[f"{disease.family}.{role}"] = [
                (role, x.name) for x in scenario.diseases if x.family == disease.family
            ]
    others: Any = (*scenario.demography, *scenario.networks, *scenario.flows_between_places)
    return found | {part.name: [part] for part in others}


def _keys(target: Any, name: str, known: Mapping[str, list[Any]], scenario: Scenario) -> list[Hashable]:
    kind, diseases = f"target of {name}:", scenario.diseases
    owners = list(dict.fromkeys(f"{x.family}.{key}" for x in diseases if (key := x.name_of(target)) in x.events))
    if len(owners) > 1:
        raise ValueError(
            f"The target of {name} is in several diseases. Give its name: {' or '.join(map(repr, owners))}."
        )
    target = owners[0] if owners else target
    for disease in (x for x in diseases if x.options["R0"] is not None and f"{x.family}.beta" not in known):
        if str(target) in (f"{disease.family}.beta", f"{disease.family}.R0"):
            raise ValueError(
                f"R0= of {disease.family} holds before any intervention, so let {name} modify its infection."
            )
    if isinstance(target, str) and target in FACTORS:
        return [(target, disease.name) for disease in diseases]
    if isinstance(target, Named) and target.name:
        target = target.name
    if isinstance(target, Reference) and not any(full.startswith(f"{target.disease}.") for full in known):
        raise ValueError(f"{name} modifies {target}, but the disease {target.disease!r} is not in the sim.")
    if isinstance(target, Reference | str):
        return known[resolve(str(target), known, kind)]
    for keys in known.values():
        if any(key is target for key in keys):
            return [target]
    raise ValueError(
        f"The target of {name}, {target!r}, is not in the sim. It must be a parameter (sir.pars.beta), a transition, "
        "sir.rel_sus, sir.rel_trans or a network, and the same object that the sim was given."
    )


def _is_initial(par: Par, slots: Mapping[Slot, Expr]) -> bool:
    roles = {slot.role for slot, expr in slots.items() if any(part is par for part in expr.walk())}
    return bool(roles) and roles <= {*SEEDINGS, "R0", "total_pop"}


def modifiers_by_target(
    scenario: Scenario, slots: Mapping[Slot, Expr], names: Mapping[Par, str]
) -> dict[Hashable, list[modify]]:
    """Each parameter, event, network and (factor, disease) that is modified, and by what."""
    known = _named_targets(scenario, slots, names) if scenario.modifiers else {}
    networks, modified = [network.name for network in scenario.networks], dict[Hashable, list[modify]]()
    for modifier in scenario.modifiers:
        name = scenario.names[modifier]
        for network in (each for each in modifier.networks if each not in networks):
            raise ValueError(unknown(f"network of {name}:", network, networks))
        for key in dict.fromkeys(key for target in modifier.targets for key in _keys(target, name, known, scenario)):
            is_on_route = isinstance(key, Network) or (
                modifier.networks and (modifier.who is not None or not isinstance(key, Par))
            )
            if (is_on_route or isinstance(key, Mobility)) and modifier.change != "multiply":
                raise ValueError(f"{name} changes people's contacts or movements, so it takes multiply=.")
            if isinstance(key, Network) and modifier.networks and key.name not in modifier.networks:
                refuse(ValueError(f"{name} modifies {key.name}, so network= would be ignored. Leave it out."))
            if isinstance(key, Par) and len(modifier.targets) > 1 and _is_initial(key, slots):
                refuse(ValueError(f"{name} would not change {names[key]}, which holds before any intervention."))
            routes = [x for x in scenario.networks if x is key or x.name in modifier.networks]
            if modifier.frac_by_tie and not (routes and all(isinstance(each, DynamicNetwork) for each in routes)):
                raise CapabilityError(
                    f"{name} has a frac= for each tie, which needs a network of lasting ties, such as ss.SexualNet, as "
                    "its target or its network=."
                )
            modified.setdefault(key, []).append(modifier)
    return modified
