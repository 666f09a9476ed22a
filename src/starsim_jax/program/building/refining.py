"""How many inner steps a program needs, by what is in it."""

import functools

from ..compiling.context import Context
from ..inner_steps import shortest_stay
from ..program import Program


def inner_steps_for(context: Context, program: Program) -> int:
    return context.inner.count(functools.partial(shortest_stay, program, context.number))
