"""When the gradient of a random run would be wrong: with few infected, or at a rate of exactly zero."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...backend.arrays import Value
from ...program.dynamics import as_counts
from ...program.leaves import count_node
from ...program.nodes import ONE, Environment, Node, evaluate, tabulate
from ...program.program import Program
from ...program.shapes import Flag, Scalar
from ...program.time_leaves import at_times
from ...program.value_checks import initial_env
from .held_values import middles

# The most that one infected person may matter to a growing epidemic, for its pathwise gradient to be trusted.
MOST_INFLUENCE = 0.06
# Below this influence, fewer than one run in e^30 dies out by chance.
_SAFE_INFLUENCE = 0.015
# Where an epidemic has run its course, one person's transmission is worth a few people at most.
_MOST_GHOSTS = 50
_TIMES_TRIED, _GROUPS_TRIED = 4, 256
_TOO_FEW = (
    "The infected are few while they can still grow, so jax.grad through one stochastic run would be biased, perhaps "
    "many times over. Use ss.expectation(model, fn, pars, key=key), whose gradient is unbiased at any count."
)
_FROM_NOBODY = (
    "This differentiates by a value that would bring infection where there is none, so jax.grad through a stochastic "
    "run would ignore that outbreaks die out and saturate. Take the gradient at a positive value, by ss.expectation."
)
_FROM_ZERO = (
    "ss.expectation and the particle filter cannot differentiate by a value that makes a rate or a share exactly "
    "zero, since no run shows what the events that it would start lead to. Take the gradient at a small positive "
    "value. A coverage of 1, a fixed delay of whole steps, and an outcome's whole weight each leave such a share."
)


def score_faults(program: Program, env: Callable[[Scalar | float], Environment]) -> dict[str, Flag]:
    shares = [block.share for disease in program.diseases for block in disease.blocks if block.share]
    chances = [chance for pulse in program.pulses for chance in pulse.chances]
    chains = [chain for disease in program.diseases for block in disease.blocks for chain in block.chains]
    chances += [chain.conveyor.leaving for chain in chains if chain.conveyor]
    shares += [x for outcome in program.outcomes if outcome.drawing for x in outcome.drawing.chances]
    shares += [*chances, *(ONE - chance for chance in chances), *(x.spread.shares for x in program.flows if x.spread)]
    return {_FROM_ZERO: _leaves_zero(program, env, [*shares, *(flow.rate for flow in program.flows)])}


def pathwise_faults(
    program: Program,
    env: Callable[[Scalar | float], Environment],
    infected: Callable[[Environment, bool, Value], list[Value]],
) -> dict[str, Flag]:
    """Each reason that a random run's pathwise gradient could be wrong, and whether it holds.

    `infected(env, is_expected, muted)` is the path of the infected. The expected one makes refusals independent of
    luck.
    """
    paths = jax.vmap(functools.partial(infected, env(0.0), True))(jnp.arange(2.0))
    most = jnp.stack([influence(plain, muted) for plain, muted in paths]).max()
    within_place = tuple(axis + 1 for axis, dimension in enumerate(program.dimensions) if not dimension.is_place)

    def has_ghosts() -> Flag:
        """In a run that dies out while infection could spread, the derivative of the absent infected keeps growing."""
        runs, tangents = jax.jvp(functools.partial(infected, env(0.0), False), (jnp.zeros(()),), (jnp.ones(()),))
        pairs = [
            (run.sum(within_place), tangent.sum(within_place)) for run, tangent in zip(runs, tangents, strict=True)
        ]
        return jnp.stack([((run == 0) & (abs(tangent) > _MOST_GHOSTS)).any() for run, tangent in pairs]).any()

    return {
        _TOO_FEW: lax.cond(
            (most > _SAFE_INFLUENCE) & (most <= MOST_INFLUENCE), has_ghosts, lambda: most > MOST_INFLUENCE
        ),
        _FROM_NOBODY: _starts_to_move(lambda shift: [each.sum(0) for each in infected(env(shift), True, None)]),
    }


def influence(plain: Value, muted: Value) -> Value:
    """The most that a group's infected change if one in each group passes nothing on.

    It is a share of their number while that grows, and of its peak so far while it falls.
    """
    is_growing = plain[1:] >= plain[:-1]
    scale = jnp.maximum(jnp.where(is_growing, plain[1:], lax.cummax(plain)[1:]), 1)
    return (abs(plain - muted)[1:] / scale).max()


def _starts_to_move(function: Callable[[Value], list[Value]]) -> Flag:
    """Whether any output is zero at 0, and has a slope there."""
    values, tangents = jax.jvp(function, (jnp.zeros(()),), (jnp.ones(()),))
    return jnp.any(
        jnp.array([((x == 0) & (abs(tangent) > 0)).any() for x, tangent in zip(values, tangents, strict=True)])
    )


def _leaves_zero(program: Program, env: Callable[[Scalar | float], Environment], nodes: Sequence[Node]) -> Flag:
    """Whether one of these is zero but rising with the values, at counts that a run might have.

    It is tried at the starting counts, with everyone in each state in turn, and with only each group infected.
    """
    times = middles(program, 0, program.timeline.steps)
    states = max(len(disease.states) for disease in program.diseases)
    groups = max(math.prod(disease.shape) for disease in program.diseases)

    def is_leaving(times: Value, counts: Callable[[Environment, int, int, Value], Value], pattern: Value) -> Flag:
        def values(shift: Scalar) -> list[Value]:
            leaves = env(shift)
            start = {node: lax.stop_gradient(x) for node, x in initial_env(program, dict(leaves)).items()}
            people = [
                [counts(start, i, x, pattern) for x in range(len(each.states))]
                for i, each in enumerate(program.diseases)
            ]
            flows = {node: jnp.ones(node.shape) for node in program.nodes("flow")}
            return tabulate(list(nodes), leaves | flows | as_counts(program, people), at_times(program, leaves, times))

        return _starts_to_move(values)

    def all_in_one_state(start: Environment, index: int, state: int, pattern: Value) -> Value:
        disease = program.diseases[index]
        return jnp.where(
            pattern < 0,
            start[count_node(index, state, disease.shape)],
            evaluate(disease.sizes, start) * (pattern == state),
        )

    def one_group_infected(start: Environment, index: int, state: int, pattern: Value) -> Value:
        disease = program.diseases[index]
        is_here = np.arange(math.prod(disease.shape)).reshape(disease.shape) == pattern
        return evaluate(disease.sizes, start) * (is_here | (state not in disease.infected)) / len(disease.states)

    by_state = lax.map(functools.partial(is_leaving, times, all_in_one_state), np.arange(-1, states)).any()
    if groups == 1:
        return by_state
    some = functools.partial(is_leaving, times[:: -(-len(times) // _TIMES_TRIED)], one_group_infected)
    return by_state | lax.map(some, np.arange(groups)[:: -(-groups // _GROUPS_TRIED)]).any()
