"""The chain binomial: substeps that follow the rates, or a given number, each drawn at the rates at its start."""

import functools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import jax.numpy as jnp
from equinox.internal import unvmap_any

from ..backend.arrays import Value, share_of
from ..errors import checked_options, whole_number
from ..model.timeline import Accuracy
from ..options import options
from ..program.dynamics import blocks_of
from ..program.nodes import Environment
from ..program.program import Program
from ..program.reactions import reactions_of
from ..program.shapes import ByCompartment, ByStage, Flag, Index, Scalar
from .between_steps.capacity_limits import CapacityLeft, Rationing
from .stochastic.adaptive_leaps import cross_in_leaps
from .stochastic.held_values import at_moment
from .stochastic.leaping import Leaping, LeapState, Step
from .stochastic.random_moves import Jumped, Leaving, Mode, Sampler, jump, rate_of

MOST_SUBSTEPS = 100_000


class Passing(NamedTuple):
    """The state of the loop that moves people through several Erlang stages in one substep.

    Partway through a substep: for each staged block, the chances of `turn` moves or more and of exactly `turn`.
    """

    turn: Index
    jumped: Jumped
    tails: dict[int, tuple[ByStage, ByStage]]
    log_chance: Scalar
    capacity_left: CapacityLeft


@dataclass(frozen=True, init=False)
class binomial(Leaping):
    """The chain-binomial solver: in each substep, the number who leave a state is a binomial draw.

    Args:
        substeps: By default, each step takes as many second-order substeps as the accuracy contract needs. A number
            asks for that many equal ones, each drawn at the rates at its start. 1 is the discrete-time model as
            written: whole steps, with every exit at `1 - exp(-rate * dt)`.

    Examples:
        >>> sim = ss.Sim(ss.SIR(), solver=ss.solvers.binomial(substeps=1)).run()
    """

    name = "binomial"
    substeps: int | None
    mode: Mode = field(repr=False)

    @checked_options("ss.solvers.binomial")
    def __init__(self, substeps: int | None = None) -> None:
        substeps = None if substeps is None else whole_number(substeps, "substeps=")
        if substeps and substeps > MOST_SUBSTEPS:
            raise ValueError(f"substeps= can be at most {MOST_SUBSTEPS:,}. For exact times, use 'gillespie'.")
        vars(self).update(substeps=substeps, mode=Mode.SAMPLED)

    @property
    def accuracy(self) -> Accuracy:
        return "written" if self.substeps else "contract"

    def has_no_loops(self, program: Program) -> bool:
        # Unless they are kernels of their own, the samplers are loops.
        has_stages = any(block.chains for disease in program.diseases for block in disease.blocks)
        return self.substeps == 1 and bool(options.fused) and not (has_stages or program.has_continuous_counts)

    def cross(self, step: Step, state: LeapState) -> LeapState:
        if (substeps := self.substeps) is None:
            return cross_in_leaps(step, state, 1.0)
        if substeps == 1:
            return self._substep(step, state, 0, 1)
        return step.repeat(
            # One answer for a whole batch keeps its runs in step, and lets Ctrl-C end them.
            lambda carry: (carry[0] < substeps) & unvmap_any(carry[1].failure == 0),
            lambda carry: (carry[0] + 1, self._substep(step, carry[1], carry[0], substeps)),
            (jnp.zeros((), int), state),
            *_nesting(substeps),
        )[1]

    def _substep(self, step: Step, state: LeapState, part: Value, substeps: Value) -> LeapState:
        program, length, sampler = step.program, step.program.timeline.dt / substeps, step.sampler(part)
        env = step.with_counts(at_moment(program, step.env, step.index, (part + 0.5) / substeps), state.counts)
        rationing = Rationing(program, state.capacity_left)
        jumps = [self._moves(step, i, env, counts, length, sampler, rationing) for i, counts in enumerate(state.counts)]
        state = state._replace(capacity_left=rationing.capacity_left)
        # The due leave evenly over the substeps, as the ODE's do, having been exposed to their state's other exits.
        return step.released(step.after(state, env, jumps, sampler, length), env, 1 / (substeps - part), part, length)

    def _moves(
        self,
        step: Step,
        index: int,
        env: Environment,
        counts: ByCompartment,
        length: Scalar | float,
        sampler: Sampler,
        rationing: Rationing,
    ) -> Jumped:
        """A person's moves come at the total rate out of their block. They stop at the first that leaves it.

        Their number is Poisson, except in a source of infection, where it is its mean rounded at random: people
        there transmit for whole substeps, and this makes their mean stay the declared one.
        """
        program, disease = step.program, step.program.diseases[index]
        means = [rate_of(program, total, env) * length for total in reactions_of(program, index).totals]
        is_linear = [self.substeps != 1 and block.state in disease.infectious for block in disease.blocks]
        laws = [Leaving.in_proportion if each else Leaving.exponentially for each in is_linear]
        leaving = {i: laws[i](mean, length) for i, mean in enumerate(means)}
        people = dict(enumerate(blocks_of(disease, counts)))
        jumped = jump(program, index, env, people, leaving, sampler, length, revisions=[rationing])
        if not jumped.onward:
            return jumped

        def again(now: Passing) -> Passing:
            tails, leaving = {}, {}
            for i, (tail, exactly) in now.tails.items():
                further = jnp.clip(means[i] - now.turn, 0, 1) if is_linear[i] else jnp.clip(tail - exactly, 0, tail)
                tails[i], chance = (further, exactly * means[i] / (now.turn + 1)), share_of(further, tail)
                leaving[i] = Leaving(share_of(chance * length, means[i]), chance)
            sampler_now = Sampler(sampler.mode, sampler.stream._replace(turn=now.turn))
            later = Rationing(program, now.capacity_left)
            more = jump(program, index, dict(env), now.jumped.onward, leaving, sampler_now, revisions=[later])
            rest, events = (
                {key: value + new[key] if key in new else value for key, value in old.items()}
                for old, new in ((now.jumped.rest, more.rest), (now.jumped.events, more.events))
            )
            log_chance = now.log_chance + sampler_now.log_chance
            return Passing(now.turn + 1, Jumped(rest, more.onward, events), tails, log_chance, later.capacity_left)

        def is_going(now: Passing) -> Flag:
            is_moving = [
                ((x > 1e-6) & ((means[i] > now.turn) | (not is_linear[i]))).any() for i, x in now.jumped.onward.items()
            ]
            return unvmap_any(functools.reduce(jnp.logical_or, is_moving))

        tails = {i: (leaving[i].chance, means[i] * jnp.exp(-means[i])) for i in jumped.onward}
        most = max(sum(x.stages - 1 for x in disease.blocks[i].chains if not x.conveyor) for i in jumped.onward)
        end = step.repeat(
            is_going,
            again,
            Passing(jnp.ones((), int), jumped._replace(stayed=None), tails, jnp.zeros(()), rationing.capacity_left),
            *_nesting(most),
        )
        sampler.log_chance += end.log_chance
        rationing.capacity_left = dict(end.capacity_left)
        return end.jumped


def _nesting(turns: int) -> tuple[int, int]:
    depth = max(math.ceil(math.log(turns, 16)), 1)
    return max(math.ceil(turns ** (1 / depth) - 1e-9), 2), depth
