"""Each mother's children, so that whatever they read of her is read again when she changes."""

from typing import Any

from ..native.machine import inlined, ints
from .layout import NONE
from .memory import kept, plan_of
from .moves import touch

# An agent's word holds its youngest child and its next older sibling, each as one more than its id, or 0 for none.
_YOUNGEST, _OLDER = range(2)


@inlined
def _family(world: Any, agent: int) -> Any:
    return ints(kept(world, plan_of(world).family_at + agent))


@inlined
def add_child(world: Any, mother: int, agent: int) -> None:
    if plan_of(world).family_at != NONE and mother != NONE:
        _family(world, agent)[_OLDER], _family(world, mother)[_YOUNGEST] = _family(world, mother)[_YOUNGEST], agent + 1


@inlined
def touch_children(world: Any, mother: int) -> None:
    following = _family(world, mother)[_YOUNGEST] if plan_of(world).family_at != NONE else 0
    while following:
        touch(world, following - 1)
        following = _family(world, following - 1)[_OLDER]
