"""Dates that are moved to the nearest inner step, and how fast an epidemic may grow before that matters.

A seeding or a campaign that comes late by `d` multiplies the cases by `exp(r d)`, where `r` is the growth rate.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..errors import use_of_earlier_work
from ..program.growth import growth_rates
from ..program.nodes import Environment, Node, static, substituted, walk
from ..program.program import Check, Program
from ..program.value_checks import declared_values
from .context import Context

# The most that `r d` may be. Staged stays grow up to 1.4 times as fast as `growth_rates` says, which makes it 1%.
_MOST_FOLDS = 1 / 140
# Bounds are followed up to this many times the declared rate of infection, and otherwise this many is allowed for.
_MOST_BOUNDED, _LEEWAY = 64, 4
_GIVEN = ("par", "constant", "static", "time")
_PROBLEM = (
    "Infections can grow at the rate {}, too fast for how near this model's inner steps come to its dates. Declare "
    "such values, with sim.new(pars=...), or give them bounds; or put the dates on time points."
)


def _growth_rates(context: Context, program: Program) -> Iterator[Node]:
    """Those that the parameters and the time decide, with no trigger on."""
    for growth in growth_rates(program.flows, program.diseases):
        growth = substituted(growth, {x: static(np.zeros(x.shape)) for x in walk([growth]) if x.op == "switch"})
        nodes = list(walk([growth]))
        is_given = all(x.op != "python" if x.args else x.op in _GIVEN for x in nodes)
        if is_given and any(x.op == "par" or context.is_traced(x) for x in nodes):
            yield growth


def _fastest(program: Program, growth: Node, env: Environment) -> float | None:
    (values,) = declared_values(program, env, [growth])
    return None if values is None else float(values.max())


def growth_to_allow(context: Context, program: Program, stay: float) -> float:
    """The fastest growth that fitted or traced values may bring. `stay` is the shortest infectious stay."""
    found = [0.0]
    for growth in _growth_rates(context, program):
        if (declared := _fastest(program, growth, context.env())) is None:
            found.append(_LEEWAY / stay)
        elif (corners := context.corners(growth)) != [{}]:
            reach = max(_fastest(program, growth, context.env(x)) or 0.0 for x in corners)
            pace = declared + 1 / stay
            found.append(reach if reach <= _MOST_BOUNDED * pace else _LEEWAY * pace)
    return max(x for x in found if x * context.inner.finest < 1)


def with_growth_checks(context: Context, program: Program) -> Program:
    """The program, with checks that fail a run whose values grow too fast for how far its dates were moved."""
    inner = context.inner
    if not inner.is_allowed or use_of_earlier_work() == "run":
        return program
    moved, checks = inner.furthest_move(context.timeline.inner), []
    for growth in _growth_rates(context, program) if moved else ():
        declared = _fastest(program, growth, context.env()) or 0.0
        # Transmission that is certain has no pace to follow.
        if math.isfinite(declared) and declared * inner.finest < 1:
            checks.append(Check(growth, 0.0, max(_MOST_FOLDS / moved, 1.001 * declared), _PROBLEM))
    inner.limits += checks
    return replace(program, checks=(*program.checks, *checks)) if checks else program
