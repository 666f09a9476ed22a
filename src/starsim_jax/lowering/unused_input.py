"""Refusing what was declared but would change nothing."""

from collections.abc import Iterable

import numpy as np

from ..backend.arrays import known_value
from ..errors import refuse, unknown
from ..model.disease import OPTIONS
from ..model.distributions import Distribution
from ..model.expressions import ByNetwork, Expr
from ..model.modifiers import modify
from ..model.parameters import Par
from ..model.reporting_delays import reporting_delays
from ..model.transitions import States
from ..model.varying import By
from ..program.leaves import parameter_node
from ..program.names import resolve_parameter
from ..program.nodes import walk
from ..program.program import Program, nodes_in, parameters_read_by
from ..program.reproduction.rescaling import refuse_undone
from .context import Context
from .features import vaccines
from .features.strains import strain_survey
from .misplaced_labels import refuse_one_level, refuse_shuffled
from .survey.modifier_targets import FACTORS
from .survey.parameter_values import by_level
from .survey.slots import Slot, transitions_of
from .transitions.R0_parameters import is_cancelled


def refuse_unused(context: Context) -> None:
    refuse_shuffled(context)
    refuse_one_level(context)
    rates = [expr for slot, expr in context.slots.items() if slot.role == "rate"]
    met = {state for rate in rates for part in rate.walk() if isinstance(part, States) for state in part.members}
    is_read = context.scenario.code or any(each.traced is not None for each in context.scenario.deliveries)
    if (context.scenario.networks or context.scenario.commutes) and not (met or is_read):
        raise ValueError(
            "The sim has networks, but no rate has a bare state, so they would be ignored. Write beta * I; "
            "I.n and I.frac are used exactly as written, without contacts."
        )
    for index, (disease, infection) in enumerate(zip(context.scenario.diseases, context.infections, strict=True)):
        modules = {disease.name, *vaccines.against(context, index).values()}
        sources = {transitions_of(disease)[name].source for name in infection.transitions}
        sources |= strain_survey.partly_immune(disease)
        for module, owner, role in context.slots:
            if module not in modules or role not in ("rel_sus", "rel_trans", "R0"):
                continue
            states = {disease.state(owner, role)} if owner else set(disease.states)
            if role == "rel_trans" and not states & met:
                raise ValueError(
                    f"rel_trans of {owner or module} would be ignored, since no rate reads it as a bare state. "
                    "Put it in the rate of infection: beta * (I | A)."
                )
            if role != "rel_trans" and not states & sources:
                raise ValueError(f"{role} of {owner or module} would be ignored, since no infection starts from it.")


def refuse_idle_modifiers(context: Context, program: Program) -> None:
    acting = {node.data for node in program.nodes("intervention")}
    acting |= {context.scenario.names[each] for modifiers in context.by_tie.values() for each in modifiers}
    for network in context.scenario.networks if context.scenario.code else ():
        acting |= {context.scenario.names[each] for each in context.survey.modified.get(network, ())}
    for name in (
        name for each, name in context.scenario.names.items() if isinstance(each, modify) and name not in acting
    ):
        raise ValueError(
            f"{name} would change nothing. Its target must be read during the run, by the people in who=. The rate of "
            "infection is the susceptible's: for the infectious, modify rel_trans, which needs a bare state in that "
            "rate. "
            "R0= and initial values hold before any intervention."
        )


def refuse_undone_overrides(context: Context, program: Program) -> None:
    """`pars=` may not give a value whose effect `R0=` takes away."""
    given = [resolve_parameter(name, context.parameters) for name in context.scenario.overrides]
    values, declared = (
        {name: par.value for name, par in context.parameters.items()},
        {x: y for y, x in context.names.items()},
    )
    before = values | {name: by_level(declared[name], name, context.groups).value for name in given}
    refuse_undone(program, before, tuple(context.constants.values()), {name: values[name] for name in given})


def refuse_cancelled_factors(context: Context, program: Program) -> None:
    """`R0=` takes away a `rel_sus` or a `rel_trans` that is the same for all who catch or pass on the disease."""

    def named_in(exprs: Iterable[Expr]) -> set[str]:
        return {context.names[x] for expr in exprs for x in expr.walk() if x in context.names}  # type: ignore[index]

    # Python may read or set them.
    if context.host_callbacks or context.scenario.code or all(disease.R0 is None for disease in program.diseases):
        return
    declared = {parameter_node(name, ()): x.value for x, name in context.names.items() if not np.shape(x.value)}
    elsewhere = named_in(expr for slot, expr in context.slots.items() if slot.role not in FACTORS)
    for slot, expr in ((slot, expr) for slot, expr in context.slots.items() if slot.role in FACTORS):
        own, names = program.diseases[context.scenario.disease_index_of(slot.module)], named_in([expr]) - elsewhere
        scaled = [
            index for index, disease in enumerate(program.diseases) if disease.R0 and disease.family == own.family
        ]
        is_fitted = any(context.parameters[name].is_fitted for name in names)
        for node in walk(flow.rate for flow in program.flows if flow.infects and flow.disease_index in scaled):
            read = set() if node.shape or node.varies else parameters_read_by(node)
            if read and read <= names and is_cancelled(program, node, scaled):
                # A factor of 1 is meant to do nothing. One given in `pars=` is judged as a change.
                env = {x: value for x, y in declared.items() if (value := known_value(y)) is not None}
                if is_fitted or context.number(node, env) != 1:
                    refuse(ValueError(_cancelled(slot, own.family, is_fitted)))
                break


def _cancelled(slot: Slot, disease: str, is_fitted: bool) -> str:
    return (
        f"{slot.role} of {slot.owner or disease} changes nothing{', and cannot be fitted' * is_fitted}, since R0= of "
        f"{disease} would scale transmission back to the same R0. Leave one of them out. To change transmission after "
        f"R0= is set, use ss.modify('{disease}.{slot.role}', multiply=)."
    )


def _read_by_fits(context: Context) -> list[Expr]:
    """The arguments of the priors and of the likelihoods that outcomes declare, and the delays in reporting."""
    found = [x.likelihood for disease in context.scenario.diseases for x in disease.outcomes.values()]
    found += [par.prior for par in (*context.names, *context.parameters.values())]
    arguments = list(reporting_delays(context.scenario.diseases).values())
    found += [part.prior for each in arguments for part in each.walk() if isinstance(part, Par)]
    while found:
        own = [x for x in getattr(found.pop(), "arguments", {}).values() if isinstance(x, Expr)]
        found += [part.prior for each in own for part in each.walk() if isinstance(part, Par)]
        arguments += own
    return arguments


def refuse_unread_values(context: Context, program: Program) -> None:
    """A value given to `ss.Disease` by a keyword that nothing reads is a misspelt option."""
    read = {node.data for node in program.nodes("par")}
    for disease in context.scenario.diseases:
        # Python may read any of them.
        for name in () if context.host_callbacks or context.scenario.code else disease.loose_numbers:
            value = context.slots[Slot(disease.name, name, "value")]
            if not any(context.names.get(part) in read for part in value.walk()):  # type: ignore[call-overload]
                raise TypeError(
                    f"{unknown('option of ss.Disease', name, OPTIONS)} Any other number is a parameter for functions "
                    f"to read as self.pars.{name}, but none does."
                )
    reported = {(each.module, each.name) for each in program.readouts}
    for slot, value in () if context.host_callbacks or context.scenario.code else context.slots.items():
        if slot.role == "value" and slot[:2] not in reported and isinstance(value, ByNetwork | By | Distribution | Par):
            own = {context.names.get(part) for part in value.walk() if isinstance(part, Par)}
            others = [expr for other, expr in context.slots.items() if other.role != "value"] + _read_by_fits(context)
            if own.isdisjoint(read) and not any(part is value for expr in others for part in expr.walk()):
                refuse(
                    TypeError(
                        f"{unknown('option of ss.Disease', slot.owner, OPTIONS)} Any other keyword names a value for "
                        "a transition or a function to read, but none does."
                    )
                )


def refuse_stray_noise(program: Program) -> None:
    """Noise is drawn by the solver, so a result that read it would see only its mean."""
    for node in walk(nodes_in((program.readouts, program.counters))):
        if node.op == "noise":
            raise ValueError(
                f"The ss.noise in the {node.data} is read by a result. It can only multiply a rate: write it in the "
                "transition itself. For noise in reports, give a likelihood."
            )
