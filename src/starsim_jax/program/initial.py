"""Who starts in each state."""

from ..model.analyzers import Uids
from ..model.disease import Shares
from ..model.transitions import State
from .compiler import Compiler
from .context import SHARE_TOLERANCE, TINY
from .infection import Infection
from .nodes import ONE, ZERO, Node, Varies, operation, static, total
from .slots import SEEDINGS


def initial_counts(compiler: Compiler, infection: Infection) -> tuple[Node, ...]:
    """The people in each state and group at the start."""
    context, disease = compiler.context, compiler.context.scenario.diseases[compiler.course]
    sizes = context.sizes(compiler.course)
    seeded: dict[State, Node] = {}
    roles = []
    for slot in (slot for slot in context.slots if slot.module == disease.name and slot.role in SEEDINGS):
        if not slot.owner and not infection.infectious:
            raise ValueError(
                f"{disease.name} has {slot.role}=, but no infection, so it is not clear which state to seed. "
                f"Name it: {slot.role}=dict({disease.states[-1].name}=...)."
            )
        state = disease.state(slot.owner, slot.role) if slot.owner else infection.infectious[0]
        if state in seeded:
            raise ValueError(
                f"{disease.name} gives the start of {state.name} twice. Keep one of {', '.join(SEEDINGS)}."
            )
        value = compiler.at(slot.owner, slot.role).given()
        if value.varies > Varies.NEVER:
            raise ValueError(f"The {slot} cannot depend on time or on counts.")
        is_spread = [axis for axis, size in enumerate(sizes.shape) if size > 1 and value.shape[axis : axis + 1] <= (1,)]
        seeded[state] = value * (sizes.share_of(sizes.sum(is_spread)) if slot.role == "init_n" else sizes)
        roles.append(slot.role)
        context.seeded[compiler.course, disease.states.index(state)] = context.slots[slot]
        if context.slots[slot].holds(Uids) and slot.role != "init_n":
            raise ValueError(f"ss.uids are people, not a share. Give them to {disease.name} as init_n=.")
    given, first = total(seeded.values()), disease.states[0]
    if any(isinstance(disease.options[role], Shares) for role in SEEDINGS):
        if len(set(roles)) > 1:
            raise ValueError(f"ss.shares places everyone, so {disease.name} cannot have other initial values too.")
        problem = f"The ss.shares of {disease.name} add to {{}}. Some must be positive."
        context.require(given.sum(range(len(sizes.shape))), problem, low=TINY)
        return tuple(seeded[state].share_of(given) * sizes if state in seeded else ZERO for state in disease.states)
    opening = f"The initial values of {disease.name} ({', '.join(dict.fromkeys(roles))}) place {{}} times the people"
    context.require(
        given / operation("maximum", sizes, static(1e-30)),
        f"{opening} in the population, or in one of its groups. Seed fewer or raise total_pop=; "
        "numbers of people go in init_n=, and shares in the others.",
        high=1 + SHARE_TOLERANCE,
    )
    if first in seeded:
        problem = f"{opening} in the population. With {first.name} given, they must add up to everyone: leave it out."
        context.require((given - sizes).share_of(sizes) + ONE, problem, low=1 - SHARE_TOLERANCE)
    else:
        seeded[first] = operation("not_negative", sizes - given)
    return tuple(seeded.get(state, ZERO) for state in disease.states)
