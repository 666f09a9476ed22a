"""What lowering reads from `ss.Pregnancy` beyond its transitions: who is still unborn, and who is breastfed."""

from dataclasses import replace

from ...model.conditions import InState, person
from ...model.histories import mother
from ...model.partnerships import MaternalNet
from ...model.transitions import Event
from ...program.agent_nodes import NOW
from ...program.agent_plan import Stamp
from ...program.nodes import ONE, ZERO, Node, operation, static
from ..expressions.compiler import Compiled, Compiler, Mean
from ..expressions.history_nodes import exact_age


def is_unborn(compiler: Compiler) -> Node:
    pregnancy = compiler.context.scenario.pregnancy
    if not (pregnancy and pregnancy.fetal_agents):
        return ZERO
    return replace(compiler, standing=None).value(InState((pregnancy.fetus,), pregnancy.name))


def is_born(compiler: Compiler) -> Node:
    """1 for everyone but the fetuses, who meet nobody and do not die as others do."""
    return ONE - is_unborn(compiler)


def fetal_ages(compiler: Compiler, event: Event) -> list[tuple[Event, Stamp]]:
    """If this birth makes fetuses, what dates each one's birth: when it is due, and then when it happens."""
    context, pregnancy = compiler.context, compiler.context.scenario.pregnancy
    if not (pregnancy and pregnancy.fetal_agents and event is pregnancy.fetuses):
        return []
    exact_age(context)
    gestation = compiler.at("delivery", "dur")
    assert context.age is not None and gestation.expr is not None
    due = NOW + gestation.value(Mean(gestation.expr)) * static(1 / context.timeline.dt)
    return [(event, Stamp(context.age, due, "")), (pregnancy.births, Stamp(context.age, NOW, ""))]


def maternal_tie(compiler: Compiler, network: MaternalNet) -> tuple[Node, Node]:
    """For a child, 1 while its tie to its mother lasts, and 1 while that can infect it."""
    pregnancy = compiler.context.scenario.pregnancy
    if pregnancy is None or (network.stage == "prenatal" and not pregnancy.fetal_agents):
        raise ValueError(
            f"{network.name} needs ss.Pregnancy({'fetal_agents=True' * (pregnancy is not None)}) in the sim."
        )
    unborn, year = is_unborn(compiler), static(compiler.context.timeline.year)
    is_fed = compiler.value(person.age * Compiled(year) < mother(pregnancy.feeding))
    lasts = unborn if network.stage == "prenatal" else operation("maximum", unborn, is_fed)
    return lasts, ONE - unborn if network.stage == "postnatal" else ONE
