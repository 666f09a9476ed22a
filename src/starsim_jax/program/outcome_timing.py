"""When a result's events fall within a step: fixed delays, Legendre moments, and weights that change in time.

The ODE reports a delay that takes only a few values exactly, by cutting each step where they fall.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..model import families
from ..model.timeline import ON_POINT
from .nodes import Environment, Node, Varies, evaluate, slower_parts, walk
from .program import Delay, Outcome, Program

# Each value of a delay, in any group, is one more segment in every step.
_MOST_CUTS = 16


class Lengths(NamedTuple):
    """A delay that takes only a few values: each as whole steps and a fraction of one, with its chance."""

    whole: Float[Array, "values *groups"]
    fraction: Float[Array, "values *groups"]
    chance: Float[Array, "values *groups"]


def is_discrete(delay: Delay) -> bool:
    return delay.family in (families.Constant, families.Choice)


def cuts_steps(outcome: Outcome) -> bool:
    if outcome.delay is None or outcome.stay is not None or not is_discrete(outcome.delay):
        return False
    if outcome.first_delays or outcome.sources or outcome.is_followed:
        return False
    values, scale = outcome.delay.args[0].shape, outcome.delay.scale.shape
    is_list = outcome.delay.family is families.Choice
    return math.prod(values + scale if is_list else np.broadcast_shapes(values, scale)) <= _MOST_CUTS


def with_sources(outcomes: Sequence[Outcome], index: int) -> set[int]:
    """An outcome, and all that come before it in a chain."""
    return {index}.union(*(with_sources(outcomes, source) for source, _ in outcomes[index].sources))


def family_of(delay: Delay, env: Environment) -> families.Family:
    return delay.family.of(delay.names, (evaluate(arg, env) for arg in delay.args))


def lengths_of(delay: Delay, env: Environment, dt: float, rank: int) -> Lengths:
    family = family_of(delay, env)
    times, chances = jnp.asarray(family.mean)[None], jnp.ones(1)
    if isinstance(family, families.Choice):
        times, chances = family.values, family.p
    steps = times.reshape(times.shape + (1,) * (rank + 1 - times.ndim)) * evaluate(delay.scale, env) / dt
    whole = jnp.floor(steps + ON_POINT)
    # A length within rounding of whole steps is put on them, and keeps its derivative.
    fraction = steps - whole - lax.stop_gradient(jnp.minimum(steps - whole, 0))
    return Lengths(whole, fraction, chances.reshape((-1,) + (1,) * rank))


def legendre_terms(phase: Any, count: int, number: Callable[[float], Any] = float) -> list[Any]:
    """The first Legendre polynomials on 0 to 1, by Bonnet's recursion: of an array or, with `static`, of a node."""
    centred = phase * number(2.0) - number(1.0)
    terms = [number(1.0), centred]
    for k in range(1, count - 1):
        terms.append(centred * terms[k] * number((2 * k + 1) / (k + 1)) - terms[k - 1] * number(k / (k + 1)))
    return terms


def is_constant(node: Node) -> bool:
    """Whether a value stays the same throughout a run."""
    return node.varies == Varies.NEVER and not any(x.operation.is_set_in_run for x in walk([node]))


def _linearity(program: Program) -> Callable[[Node], bool]:
    """A test of whether a node is linear in the flows, and reads no counts."""

    @functools.cache
    def is_linear(node: Node) -> bool:
        if node.op in ("counter", "outcome"):
            return node.op == "counter" or not program.outcomes[node.data].is_level
        if node.operation.is_linear:
            return all(map(is_linear, node.args))
        reading = [arg for arg in node.args if arg.varies == Varies.WITH_COUNTS]
        is_factor = node.op == "multiply" or (node.op in ("divide", "beside") and reading == [node.args[0]])
        return is_factor and len(reading) == 1 and is_linear(reading[0])

    return is_linear


def cubic_moments(program: Program) -> dict[int, tuple[int, int]]:
    """The counters that are higher moments, if a cubic has them all: for each, its flow's counter and its degree."""
    moments = (outcome.moments for outcome in program.outcomes if len(set(outcome.moments)) == 4)
    return {index: (total, degree) for total, *higher in moments for degree, index in enumerate(higher, 1)}


def weighted_flows(program: Program) -> list[Node]:
    """The largest parts of the results that weigh a flow by a value that changes in time.

    Each is linear in the flows, so its total over a step is that of the step's pieces.
    """
    is_linear = _linearity(program)
    parts = (part for readout in program.readouts if readout.kind == "flow" for part in readout.parts)
    largest = filter(is_linear, walk(parts, lambda node: not is_linear(node)))
    return [x for x in largest if any(Varies.NEVER < part.varies < Varies.WITH_COUNTS for part in walk([x]))]


def read_over(program: Program, edges: Mapping[str, np.ndarray]) -> Program:
    """A program that is right only for these results, and only for their totals between these time points.

    Its delayed outcomes are worked out once for each period that the points allow, such as a week, not for each step.
    """
    stepped, timeline = program.stepped, program.stepped.timeline
    is_linear, cuts = _linearity(stepped), dict[int, list[np.ndarray]]()
    for readout in (each for each in stepped.readouts if each.full_name in edges):
        for node, is_total in itertools.zip_longest(readout.parts + readout.factors, readout.totals):
            factors = slower_parts([node], Varies.WITH_COUNTS)
            is_summed = is_total and is_linear(node) and all(map(is_constant, factors))
            steps = (edges[readout.full_name] + timeline.declared.unrecorded) * timeline.inner
            for index in (x.data for x in walk([node]) if x.op == "outcome"):
                cuts.setdefault(index, []).append(steps if is_summed else np.arange(1, 3))
    outcomes = list(stepped.outcomes)
    for index, parts in cuts.items():
        # Nothing comes before the first step, so its period may be cut short.
        steps = np.setdiff1d(np.concatenate(parts), [0])
        period = int(np.gcd.reduce(np.diff(steps))) if len(steps) > 1 else 1
        if period > 1 and outcomes[index].delay and not (outcomes[index].stay or outcomes[index].is_followed):
            outcomes[index] = replace(outcomes[index], periods=(period, int(steps[0]) % period))
    if tuple(outcomes) == stepped.outcomes:
        return program
    stepped = replace(stepped, outcomes=tuple(outcomes))
    return replace(program, inner=stepped) if program.inner else stepped
