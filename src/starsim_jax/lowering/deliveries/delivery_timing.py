"""Which deliveries are made at the moment that someone becomes due, and the inner step that the others need."""

import math
from collections.abc import Iterable
from typing import Literal

import numpy as np
from jaxtyping import Float

from ...errors import CapabilityError, refuse
from ...model.deliveries import Result, Seeds
from ...model.products import Treatment, Vaccine
from ...model.schedules import On, Schedule, has_rounds
from ...model.timeline import ON_POINT
from ...model.units import DAYS_IN
from ...program.agent_nodes import has_no_mean
from ...program.nodes import ONE, TIME, Node, evaluate, static, walk
from ...program.program import Pulse
from ...program.time_leaves import step_index
from ..context import Context
from ..expressions.compiler import Compiler
from ..expressions.schedule_nodes import at_step_start, by_step, step_shares
from ..survey.added_dimensions import ResolvedDelivery

Follows = Literal["", "event", "entry"]

# For each unit of time, the period for which capacity is set aside.
_PERIODS = {"day": "day", "week": "day", "month": "week", "year": "month"}
# Those who wait for the next step wait for at most these parts of that period, and of an infectious stay.
_IN_A_PERIOD, _IN_A_STAY = 4, {"tolerance": 50, "contract": 20, "written": 0}


def is_prompt(context: Context) -> bool:
    """False for the solvers whose deliveries are defined by the step."""
    scenario = context.scenario
    return context.inner.is_allowed if scenario.as_agents else scenario.stepping != "wholestep"


def short_step(context: Context) -> float:
    """In the sim's unit: a day or, in sims of months and years, a week and a month."""
    return DAYS_IN[_PERIODS[context.timeline.unit]] / DAYS_IN[context.timeline.unit]


def request_short_steps(context: Context, is_of_disease: bool) -> None:
    """For people who wait until the next step. A wait that `is_of_disease` may add to their infectious time."""
    context.inner.at_most(short_step(context) / _IN_A_PERIOD)
    if is_of_disease:
        context.inner.follows(_IN_A_STAY[context.inner.accuracy])


def request_shortest_steps(context: Context) -> None:
    """For a delivery that should follow its event at once. The mean wait is a quarter of a percent of a stay."""
    context.inner.follows(200)


def follow_changes_in(context: Context, conditions: Iterable[Node]) -> None:
    """Many become eligible at once when a condition changes with the time, and they are asked at a time point."""
    nodes = set(walk(conditions)) - {step_index(context.timeline)}
    jumps = [node.args[0] for node in nodes if node.op == "piece"]
    for times in (each for each in jumps if each.op == "static"):
        context.inner.lands_on(evaluate(times, {}))
    if TIME in nodes or any(each.op != "static" for each in jumps):
        request_short_steps(context, is_of_disease=False)


def rounds_before(context: Context, resolved: ResolvedDelivery) -> ResolvedDelivery | None:
    """The delivery in whose rounds, and at no other time, this one is set off."""
    for _ in context.groups.deliveries:
        when = resolved.delivery.when
        if not isinstance(when, On) or when.delay is not None or len(when.event.parts) > 1 or resolved.is_queued:
            return None
        cause = when.event.delivery if isinstance(when.event, Result) else when.event
        found = next((each for each in context.groups.deliveries if each.event is cause), None)
        if found is None or getattr(found.delivery.product, "result_delay", None) is not None:
            return None
        if has_rounds((resolved := found).delivery.when):
            return resolved
    return None


def follows_of(context: Context, resolved: ResolvedDelivery) -> Follows:
    delivery = resolved.delivery
    if not is_prompt(context) or rounds_before(context, resolved):
        return ""
    if not isinstance(delivery.when, On):
        return "entry" if resolved.is_routine else ""
    # Agents who come one at a time could not be put in order.
    is_ranked = delivery.capacity and delivery.capacity.priority is not None and not resolved.is_queued
    return "" if is_ranked and context.scenario.as_agents else "event"


def hiding_Rt(context: Context, pulses: tuple[Pulse, ...]) -> str:
    """What a case is given that cannot be put in the flows, from which Rt is worked out; or nothing."""
    for resolved in context.groups.deliveries:
        delivery = resolved.delivery
        is_on_event = isinstance(delivery.when, On)
        if not (is_on_event or resolved.is_routine) or rounds_before(context, resolved):
            continue
        if resolved.needs_follow_up or getattr(delivery.product, "result_delay", None) is not None:
            return f"{resolved.label} follows each agent, by a delay, a queue, tracing or a value of their own"
        # Those who hold a vaccine are counted, whenever they were given it.
        if isinstance(delivery.product, Vaccine | Seeds):
            continue
        if not follows_of(context, resolved):
            return f"{resolved.label} is made at the end of a step, and not as each person becomes due"
        if any(has_no_mean(*x.chances) for x in pulses if x.name.rpartition(".")[0] == resolved.label):
            return f"{resolved.label} goes by a value of each agent's own"
    return ""


def limit_in_a_step(
    compiler: Compiler, resolved: ResolvedDelivery, capacity: Node, worth: Float[np.ndarray, "steps"]
) -> tuple[Node, int]:
    """A capacity per unit time as the amount that each step brings, and the steps for which what is unused lasts.

    `worth` is the share of each step in which the delivery is made.
    """
    context, delivery, timeline = compiler.context, resolved.delivery, compiler.context.timeline
    as_agents, period = context.scenario.as_agents, 1
    is_of_disease = bool(delivery.moves) or isinstance(delivery.product, Treatment | Seeds)
    if not is_prompt(context):
        pass
    elif rounds := rounds_before(context, resolved):
        # All come at once, and those turned away do not wait: they have the capacity of one unit of time.
        assert isinstance(rounds.delivery.when, Schedule)
        steps = np.flatnonzero(step_shares(compiler.at(rounds.owner, "when", rounds.module), rounds.delivery.when))
        return capacity * static(float((np.diff(steps) * timeline.dt).min(initial=1.0))), period
    elif resolved.is_queued or not isinstance(delivery.when, On):
        request_short_steps(context, is_of_disease)
        # Agents who need treatment take the capacity left as they come, so it must be there from a step's start.
        if not (as_agents and is_of_disease):
            context.inner.lands_on(np.array(timeline.start + timeline.declared.dt / 2))
            if timeline.inner % 2 == 0:
                capacity, worth = at_step_start(timeline, capacity), _at_middles(worth)
    elif as_agents or context.scenario.is_random:
        if not as_agents and delivery.capacity and delivery.capacity.priority is not None:
            refuse(
                CapabilityError(
                    f"{resolved.label} follows an event, so a random run in compartments serves people as they come, "
                    'and cannot put them in order. Leave out priority=, or use solver="abm" or "ode".'
                )
            )
        context.inner.at_most(short_step(context))
        period = max(math.floor(short_step(context) / timeline.dt + ON_POINT), 1)
        worth = worth * period * (np.arange(timeline.steps) % period == 0)
    return capacity * static(timeline.dt) * (ONE if (worth == 1).all() else by_step(compiler, worth)), period


def _at_middles(worth: Float[np.ndarray, "steps"]) -> Float[np.ndarray, "steps"]:
    """Each two steps' capacity is used between them, so that a queue is served neither early nor late.

    The first two keep their own, for those who are waiting when it opens.
    """
    first, second = worth.reshape(-1, 2).T
    moved = first * (second > 0) * (np.arange(0, len(worth), 2) > np.argmax(worth > 0))
    return np.stack([first - moved, second + moved], 1).ravel()
