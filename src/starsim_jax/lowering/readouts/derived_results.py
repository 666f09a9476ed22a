"""Derived results: a disease's members that read the run, change in time, or are each person's own."""

from dataclasses import replace

from ...model.conditions import Condition, Personal
from ...model.distributions import Distribution
from ...model.expressions import Apply, ByNetwork, Expr, NonLinearError, Op, linear_terms
from ...model.outcomes import outcome
from ...model.parameters import Par
from ...model.transitions import Count, Event, States
from ...model.trends import Trend
from ...model.varying import Periodic, Seasonal, TimeSeries
from ...program.leaves import slot_node
from ...program.nodes import Node, operation, static, total
from ...program.program import Readout
from ..dwell_times.agent_dwells import refuse_personal
from ..expressions.compiler import Compiled, Compiler, Population
from ..expressions.time_nodes import Time
from ..features import branching
from ..user_functions.jaxpr_nodes import TracedCall
from .readout_builder import ReadoutBuilder

_READINGS = (States, Count, Event, outcome, Population)
_IN_TIME = (Time, TimeSeries, Seasonal, Periodic, Trend, Compiled)
_ARITHMETIC = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "**": "power"}
_NEARLY_NOBODY = 1e-15


def add_walks(readouts: ReadoutBuilder, compilers: list[Compiler]) -> None:
    """A series for each trend that has none, under the name of its start. `compilers` are the diseases'."""
    context, own = readouts.context, {each.slot.module: each for each in compilers}
    # A walk outside the diseases, as in an intervention, is given in the groups of the one that has most.
    widest = max(compilers, key=lambda each: len(context.groups.axes[each.disease_index]))
    for module in dict.fromkeys([*own, *(slot.module for slot in context.slots)]):
        exprs = [expr for slot, expr in context.slots.items() if slot.module == module]
        for part in (part for expr in exprs for part in expr.walk()):
            if isinstance(part, Trend) and isinstance(part.steps, Par):
                name = "".join(context.names[part.steps].rpartition(".")[2].rsplit("_steps", 1))
                kinds = {each.name: each.kind for each in readouts.readouts if each.module == module}
                # A state or a transition may have the name, as may the reproduction number of a renewal process.
                kinds |= {"Rt": "state"} if module in own and "renewal" in own[module].disease.options else {}
                name += "_walk" * (kinds.get(name, "value") != "value")
                if name not in kinds:
                    add_derived(readouts, own.get(module, widest).at(name, "value", module), part)


def add_derived(readouts: ReadoutBuilder, compiler: Compiler, expr: Expr) -> None:
    """A member that reads the run or changes in time. A constant one is only a named value."""
    module, name, _ = compiler.slot
    if expr.holds((Personal, Condition)) and not expr.holds(_READINGS):
        _add_personal(readouts, compiler, expr)
        return
    if not expr.holds(_READINGS) and (expr.holds((Distribution, ByNetwork)) or not expr.holds(_IN_TIME)):
        return
    expr = branching.result_without_cases(compiler, expr)
    parts: list[Node] = []
    factors: list[Node] = []
    if any(isinstance(part, TracedCall | Apply) and part.holds(_READINGS) for part in expr.walk()):
        node = replace(compiler, reader=lambda part: _overall(readouts, compiler, part)).value(expr)
        if node.shape:
            raise ValueError(f"{compiler.slot} is a function of the whole population, so it must give one number.")
        readout = Readout(module, name, readouts.kind_of([node]), (), (node,))
    else:
        formula = _formula(readouts, compiler, expr, parts, factors)
        is_sum = formula is slot_node(0)
        axes = readouts.shown(compiler, expr, is_sum) if parts else ()
        reads_run = expr.holds(_READINGS)
        kind = readouts.kind_of(parts) if reads_run else "value"
        levels = tuple(readouts.kind_of([part]) == "state" for part in parts)
        readout = Readout(module, name, kind, axes, tuple(parts), tuple(factors), None if is_sum else formula, levels)
    readouts.add(readout)


def _add_personal(readouts: ReadoutBuilder, compiler: Compiler, expr: Expr) -> None:
    """A condition gives the number who meet it, and any other value of a person's own its mean over the living."""
    context, (module, name, _), people = readouts.context, compiler.slot, compiler.disease.people
    if context.scenario.as_agents and not context.scenario.branching:
        summed = readouts.census(replace(compiler, reads_agents=True).value(expr), str(compiler.slot))
    else:
        summed = total(
            replace(compiler, standing=x).value(expr) * context.counts(compiler.disease_index, [x]) for x in people
        )
        refuse_personal(f"result {name} of a branching process", summed)
    axes, population = context.groups.shown(compiler.disease_index, people), context.population(compiler.disease_index)
    if isinstance(expr, Condition):
        readouts.add(Readout(module, name, "state", axes, (summed,)))
    else:
        mean = slot_node(0).share_of(slot_node(1))
        readouts.add(Readout(module, name, "state", axes, (summed, population), formula=mean, levels=(True, True)))


def _by_group(readouts: ReadoutBuilder, compiler: Compiler, reading: Expr) -> Node:
    if isinstance(reading, Population):
        return readouts.context.population(compiler.disease_index)
    if isinstance(reading, States | Count):
        diseases = [
            readouts.context.disease_index_of(state, compiler.disease_index, compiler.slot) for state in reading.members
        ]
        counts = map(readouts.context.counts, diseases, ([state] for state in reading.members))
        return total(readouts.in_groups(count, compiler) for count in counts)
    return readouts.in_groups(readouts.reported[readouts.key(reading, compiler)], compiler)


def _overall(readouts: ReadoutBuilder, compiler: Compiler, reading: Expr) -> Node | None:
    if not isinstance(reading, _READINGS):
        return None
    axes = range(readouts.context.groups.rank)
    node = _by_group(readouts, compiler, reading).sum(axes).reshape(())
    if isinstance(reading, Count) and reading.kind == "frac":
        return node.share_of(readouts.context.population(compiler.disease_index).sum(axes).reshape(()))
    return node


def _formula(readouts: ReadoutBuilder, compiler: Compiler, expr: Expr, parts: list[Node], factors: list[Node]) -> Node:
    """Sums are taken group by group and ratios after summing, so that a prevalence is right at every level."""

    def part(node: Node) -> Node:
        parts.append(node)
        return slot_node(len(parts) - 1)

    population = readouts.context.population(compiler.disease_index)
    is_total = isinstance(expr, Count) and expr.kind == "total"
    if is_total or not expr.holds(_READINGS):
        node = _overall(readouts, compiler, expr) or compiler.value(expr)
        if node.shape:
            # A group with nobody in it still has its value.
            weights = population + static(_NEARLY_NOBODY)
            return part(node * weights).share_of(part(weights))
        factors.append(node)
        return slot_node(-len(factors))
    try:
        terms = linear_terms(expr, _READINGS)
    except NonLinearError:
        terms = [(expr, None)]
    kinds = {None if x is None else x.kind if isinstance(x, Count) else "n" for _, x in terms}
    if kinds in ({"n"}, {"frac"}):
        nodes = [compiler.value(weight) * _by_group(readouts, compiler, each) for weight, each in terms]
        if len({readouts.kind_of([node]) for node in nodes}) == 1:
            summed = part(total(nodes))
            return summed.share_of(part(population)) if kinds == {"frac"} else summed
    if not isinstance(expr, Op):
        raise ValueError(f"{compiler.slot} must be arithmetic on states, transitions and outcomes.")
    sides = [_formula(readouts, compiler, side, parts, factors) for side in (expr.left, expr.right)]
    return operation(_ARITHMETIC[expr.symbol], *sides)
