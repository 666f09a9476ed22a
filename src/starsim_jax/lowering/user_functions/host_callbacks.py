"""Values that Python works out before each step, from the run itself."""

import inspect
from typing import Any

import numpy as np

from ...errors import refuse
from ...model.modules import Code, Module
from ...model.user_code.variables import variables_of
from ...program.agent_nodes import column
from ...program.nodes import ZERO, Node, operation
from ...program.time_leaves import step_index
from ..expressions.compiler import Compiler
from ..survey.slots import HostCallback, Slot


def supplied(compiler: Compiler, function: Any, is_by_agent: bool, start: Any = 1.0) -> Node:
    context = compiler.context
    name = f"{compiler.slot} {len(context.host_callbacks)}"
    node = column(name, ZERO) if is_by_agent else context.constant(np.asarray(start, float))
    context.host_callbacks.append(HostCallback(compiler.slot, compiler.disease_index, function, node))
    return node if is_by_agent else operation("beside", node, step_index(context.timeline))


def refuse_held_modules(function: Any, slot: Slot, modules: tuple[Code, ...]) -> None:
    """A run steps a copy of each module, so a function that holds the declared one would never see it change."""
    held = [getattr(function, "__self__", None)]
    if inspect.isfunction(function):
        held += [*variables_of(function).values(), *(function.__defaults__ or ())]
    for module in (x for x in modules if isinstance(x, Module) and any(x is each for each in held)):
        refuse(
            ValueError(
                f"The function in the {slot} holds the module {module.name} itself, but a run steps a copy of it. Take "
                f"`sim`, and read sim.{module.name}."
            )
        )
