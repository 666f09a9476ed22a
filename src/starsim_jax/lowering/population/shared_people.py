"""Several diseases are in the same people. Where those come, go or move, that takes tracking them jointly."""

from ...errors import CapabilityError, refuse
from ...program.notes import NeedsAgentsError
from ...program.program import EVERYONE, Flow, Program
from ..context import Context
from ..survey.added_dimensions import Needs


def _adds_or_removes(program: Program, flow: Flow) -> bool:
    is_people = flow.state == EVERYONE or flow.state not in program.diseases[flow.disease_index].environmental
    return is_people and None in (flow.source, flow.dest)


def _regroups(context: Context, flow: Flow) -> bool:
    """Whether it moves people along a dimension that another disease has too."""
    others = {
        axis
        for disease_index, axes in enumerate(context.groups.axes)
        if disease_index != flow.disease_index
        for axis in axes
    }
    return flow.spread is not None or any(axis in others for axis, _ in flow.shift)


def _stay_independent(context: Context, program: Program) -> bool:
    """Whether a person's state in one disease says nothing of that in another, in any group and at any time.

    It does once a group holds people with different pasts, such as the newborn, who have had neither.
    """
    own = [axis for axes in context.groups.axes for axis in axes if axis not in context.groups.shared]
    if len(set(own)) < len(own):
        # Those who leave are matched only by the dimensions that every disease has.
        return False
    has_newcomers = any(x.source is None and _adds_or_removes(program, x) for x in program.flows)
    return not (has_newcomers or program.movements or any(_regroups(context, x) for x in program.flows))


def needs_of_one_population(context: Context, program: Program) -> Needs | None:
    """What lowering must do for the diseases to be in the same people, or None if they are already.

    Whole people must each be drawn once. An ODE needs only that who dies of one disease is known in the others,
    which it is if they are independent.
    """
    scenario, needs = context.scenario, context.groups.needs
    if scenario.is_random:
        together = frozenset(range(len(program.diseases)))
        is_open = any(_adds_or_removes(program, flow) or _regroups(context, flow) for flow in program.flows)
        is_open |= bool(program.movements) and len(context.groups.shared) > 1
    else:
        together = frozenset(index for index, disease in enumerate(program.diseases) if disease.is_disease)
        is_open = any(
            x.disease_index in together and not x.is_common and _adds_or_removes(program, x) for x in program.flows
        )
        is_open &= not _stay_independent(context, program)
    if scenario.as_agents or scenario.branching or not is_open or len(together) < 2 or together <= needs.joint:
        return None
    return needs | Needs(joint=together, unseen=together - needs.joint)


def remark_on_separate_people(context: Context, error: Exception) -> None:
    """Refuse diseases that cannot be tracked jointly, unless the approximation is allowed."""
    scenario = context.scenario
    if scenario.is_random:
        text = "each disease draws its own births, deaths and moves between groups, so populations agree on average"
    else:
        text = "the people that one disease removes leave the others' states in proportion"
    context.remarks.approximate(text)
    if not scenario.allows_approximations:
        reason = error.reason.text if isinstance(error, NeedsAgentsError) else str(error).rstrip(".")
        refuse(
            CapabilityError(
                f"cannot keep one population for {' and '.join(x.name for x in scenario.diseases)} in compartments.\n"
                f"     They must be tracked jointly, but {reason}.\n"
                f"     Options: use solver='abm'; or approximations='allow', under which {text}."
            )
        )
