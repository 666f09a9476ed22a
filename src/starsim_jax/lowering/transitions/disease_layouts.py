"""Each disease's `DiseaseLayout`, and what the solvers watch or set in it."""

from ...model.strains import STRAIN
from ...program.agent_nodes import is_personal
from ...program.leaves import scale_node
from ...program.nodes import Node, Varies, walk
from ...program.program import EVERYONE, Block, Cases, DiseaseLayout
from ..context import Context
from ..expressions.compiler import Compiler
from ..population.initial_conditions import Start
from ..survey.slots import Slot, transitions_of
from .flows import FlowBuilder
from .R0_parameters import rescaled_parameters


def layout_of(flows: FlowBuilder, index: int, blocks: tuple[Block, ...], start: Start) -> DiseaseLayout:
    context, disease, infection = flows.context, flows.context.scenario.diseases[index], flows.context.infections[index]
    compiler = Compiler(context, index, Slot(disease.name, "", "R0"))
    R0 = compiler.given() if compiler.expr else None
    if R0 is not None and (R0.shape or R0.varies > Varies.NEVER):
        raise ValueError(f"R0= of {disease.name} must be one number. Put what varies in the rate of infection.")
    if R0 is not None:
        problem = f"R0= of {disease.name} needs transmission scaled by {{}}: the disease has no R0 to set."
        context.require(scale_node(index), problem)
    onward = {name: each.source for name, each in transitions_of(disease).items() if each.is_instant}
    infected = frozenset(map(disease.states.index, infection.infected - set(onward.values())))
    environmental = frozenset(range(len(disease.people), len(disease.states)))
    new_cases = {
        i
        for i, x in enumerate(flows.flows)
        if x.disease_index == index
        and x.dest in infected - environmental
        and x.source not in infected
        and x.source != EVERYONE
    }
    keys = [
        key for key, node in flows.counted.items() if any(x.op == "flow" and x.data in new_cases for x in walk([node]))
    ]
    return DiseaseLayout(
        disease.name,
        tuple(state.name for state in disease.states),
        context.shape(index),
        context.groups.axes[index],
        blocks,
        infected,
        frozenset(map(disease.states.index, infection.infectious)),
        start.sizes,
        start.counts,
        context.sizes(index),
        R0,
        tuple(key for key in keys if key[1] not in onward),
        environmental,
        frozenset(map(disease.states.index, context.continuous(index))),
        disease.family,
        disease.is_disease,
        frozenset(map(disease.states.index, disease.midway)),
        rescaled=() if R0 is None else rescaled_parameters(flows, index, blocks),
        seeding=start.seeding,
    )


def cases_of(context: Context, disease_index: int) -> Cases:
    infected = [
        state
        for state in context.scenario.diseases[disease_index].people
        if state in context.infections[disease_index].infected
    ]
    carriers = (x for x in walk([context.counts(disease_index, infected, is_carrier=True)]) if x.op == "carrier")
    alike = [axis for key, axis in context.groups.added.items() if key != (STRAIN, disease_index)]
    return Cases(context.counts(disease_index, infected).sum(alike), tuple(carriers))


def update_of(context: Context, slot: Slot) -> tuple[int, int, Node]:
    disease_index = context.scenario.disease_index_of(slot.module)
    compiler = Compiler(context, disease_index, slot)
    value, groups = compiler.given(), context.groups
    if is_personal(value) or any(size > 1 and axis not in groups.places for axis, size in enumerate(value.shape)):
        raise ValueError(f"{slot.owner} is not people, so ss.update can give it only a value for each place.")
    state = compiler.disease.states.index(compiler.disease.state(slot.owner, "ss.update"))
    return (
        disease_index,
        state,
        value * groups.first_group(axis for axis in groups.axes[disease_index] if axis not in groups.places),
    )
