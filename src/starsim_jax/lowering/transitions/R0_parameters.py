"""Which parameters set the level of transmission, and so are cancelled by a disease's `R0=`."""

from collections.abc import Iterable, Iterator, Sequence

from ...model.expressions import ONE, Expr, NonLinearError, factors, linear_terms
from ...model.transitions import Count, States
from ...program.leaves import scale_node
from ...program.nodes import Node
from ...program.program import Block, Program, nodes_in, parameters_read_by
from ..survey.modifier_targets import FACTORS
from ..survey.slots import Slot
from .flows import FlowBuilder

_SOURCES = (States, Count)


def _betas(rate: Expr) -> list[Expr]:
    """The factors of a rate of infection. A weight beside a term with none, as in `I + 0.5 * A`, is only relative."""
    found = []
    for part, _ in factors(rate):
        try:
            weights = [weight for weight, source in linear_terms(part, _SOURCES) if source is not None]
        except NonLinearError:
            found.append(part)
            continue
        if not part.holds(_SOURCES):
            found.append(part)
        elif not any(weight is ONE for weight in weights):
            found += weights
    return found


def rescaled_parameters(flows: FlowBuilder, disease_index: int, blocks: tuple[Block, ...]) -> tuple[str, ...]:
    """What the infections read, less what describes a case's course. R0 is meant to absorb that."""
    context, disease = flows.context, flows.context.scenario.diseases[disease_index]
    infection, networks = context.infections[disease_index], [x.name for x in context.scenario.networks]
    rates = {Slot(disease.name, each, "rate") for each in infection.transitions}
    contacts = {slot for x in networks for slot in (Slot("", "", x), Slot(x, "", "n_contacts"))}
    whole = contacts | {Slot(disease.name, "", role) for role in FACTORS}

    def named_in(exprs: Iterable[Expr]) -> set[str]:
        return {context.names[x] for expr in exprs for x in expr.walk() if x in context.names}  # type: ignore[index]

    slots = context.slots.items()
    levels = named_in(y for slot, x in slots if slot in rates | whole for y in (_betas(x) if slot in rates else [x]))
    # What a function reads may be in no slot.
    others = named_in(expr for slot, expr in slots if slot.role != "value") - levels
    own, infected = (
        [x for x in flows.flows if x.disease_index == disease_index],
        set(map(disease.states.index, infection.infected)),
    )
    progress = (
        *(x for x in own if x.source in infected and not x.infects),
        *(x for x in blocks if x.state in infected),
    )
    return tuple(sorted(parameters_read_by(tuple(x for x in own if x.infects)) - others - parameters_read_by(progress)))


def _degree(node: Node, known: dict[Node, int | None]) -> int | None:
    """The power of a common factor on the `known` leaves by which a node is multiplied; None if there is none."""
    if node not in known:
        degrees = [_degree(arg, known) for arg in node.args]
        whole = [each for each in degrees if each is not None]
        if len(whole) < len(degrees):
            known[node] = None
        elif node.operation.is_product or not any(whole):
            known[node] = sum(whole)
        elif node.op in ("divide", "inverse"):
            known[node] = sum(whole[:-1]) - whole[-1]
        else:
            is_homogeneous = node.operation.is_linear or node.op in ("cycle", "not_negative")
            known[node] = whole[0] if is_homogeneous and len(set(whole)) == 1 else None
    return known[node]


def cancelled_parameters(program: Program, names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each of these numbers that `R0=` cancels wherever it is read, so that it has no effect; and its disease."""
    parameters = {each.name: each for each in program.parameters}
    for name in names:
        scaled = [index for index, disease in enumerate(program.diseases) if name in disease.rescaled]
        if scaled and not parameters[name].shape and is_cancelled(program, parameters[name].node, scaled):
            yield name, program.diseases[scaled[0]].family


def is_cancelled(program: Program, factor: Node, scaled: Sequence[int]) -> bool:
    """Whether the `R0=` of these courses takes away all the effect of a number."""
    parts = (program.diseases, program.flows, program.pulses, program.counters, program.outcomes, program.readouts)
    for power in (1, -1):
        known: dict[Node, int | None] = {factor: power, **{scale_node(x): -1 for x in scaled}}
        if all(_degree(node, known) == 0 for node in nodes_in(parts)):
            return True
    return False
