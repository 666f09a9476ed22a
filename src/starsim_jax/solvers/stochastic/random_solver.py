"""What the stochastic solvers share: whole people at the start, their state, and their draws between steps."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ...backend.arrays import Value, without_gradient
from ...backend.native.draws import Stream
from ...backend.native.generator import address
from ...program.dynamics import stacked, sum_of
from ...program.leaves import count_node
from ...program.nodes import Environment
from ...program.program import Program
from ...program.shapes import ByCompartment, Key, StepNumber
from ..base import BEFORE_START, Solver, with_fields
from ..status import Status
from .random_moves import Mode, Sampler, draw_branches
from .whole_start import whole_sizes, whole_start

_WHOLE_START = (
    "ss.expectation and the particle filter have no derivative in the people at the start (total_pop, init_n, "
    "init_prev or init), who are rounded to whole numbers. Differentiate by the other parameters only."
)


class RandomState(NamedTuple):
    """The state of a stochastic run in compartments.

    Attributes:
        counts: Each disease's counts.
        key: The run's key.
        log_chance: The log probability of the draws that are not yet reported.
        events: How many events have been taken one at a time.
        capacity_left: Within a step, the places left under each capacity, by the number of its pulse.
    """

    counts: tuple[ByCompartment, ...]
    key: Key
    log_chance: Float[Array, ""]
    events: Float[Array, ""]
    capacity_left: Mapping[int, Float[Array, " limits"]] | None = None


def failure_of(program: Program, counts: Sequence[ByCompartment]) -> Int[Array, ""]:
    """0, or the failure that these counts show.

    A sampler given a bad rate returns NaN. Past the last whole number that a float holds, people would be lost.
    """
    people = [
        x * ~disease.rows_in(disease.environmental) if disease.environmental else x
        for disease, x in zip(program.diseases, counts, strict=True)
    ]
    return failure_by_number(jnp.stack([each.sum() for each in people]).max())


def failure_by_number(people: Value) -> Value:
    return jnp.where(
        people < 2 / jnp.finfo(people.dtype).eps,
        0,
        jnp.where(jnp.isnan(people), Status.BAD_RATE.failure, Status.TOO_MANY_PEOPLE.failure),
    )


class Stochastic(Solver):
    """A solver that moves whole people between compartments, at random."""

    is_random = True
    mode: Mode

    def in_mode(self, mode: Mode) -> Self:
        return with_fields(self, mode=mode)

    def adjusted(self, program: Program, env: Environment) -> Environment:
        return env | whole_sizes(program, env)

    def init(self, program: Program, env: Environment, key: Key) -> RandomState:
        sampler, counts = Sampler(self.mode, Stream(key, BEFORE_START)), []
        start = whole_start(program, env, None if self.mode is Mode.EXPECTED else key)
        for index, (disease, whole) in enumerate(zip(program.diseases, start, strict=True)):
            people = [env[count_node(index, state, disease.shape)] for state in range(len(disease.states))]
            if self.mode is Mode.SCORED:
                whole = [
                    x if i in disease.environmental else without_gradient(_WHOLE_START)(x) for i, x in enumerate(whole)
                ]
            drawn = draw_branches(
                program, index, env, [None if i in disease.environmental else x for i, x in enumerate(whole)], sampler
            )
            environmental = draw_branches(
                program, index, env, [x if i in disease.environmental else None for i, x in enumerate(people)], None
            )
            counts.append(stacked(disease, list(map(sum_of, zip(drawn, environmental, strict=True)))))
        return RandomState(tuple(counts), key, sampler.log_chance, jnp.zeros(()))


def sampler_between_steps(solver: Solver, state: RandomState, step: StepNumber, name: str) -> Sampler | None:
    """The draws of something done between steps, or None if it is done to expected values."""
    if not isinstance(solver, Stochastic) or solver.mode is Mode.EXPECTED:
        return None
    return Sampler(solver.mode, Stream(state.key, step, address(name)[0] | np.uint32(2**31)))
