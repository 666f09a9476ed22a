"""Finding the user's functions and modules in a scenario, to fix what they read."""

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ...model.expressions import Apply, Function
from ...model.scenario import Scenario
from ...model.user_code.snapshot import Snapshot
from .slots import gather_slots


def with_snapshot(scenario: Scenario, earlier: Snapshot | None = None, added: Sequence[Any] = ()) -> Scenario:
    """The scenario, with what its code reads now.

    Code that an `earlier` snapshot holds keeps what it read then, unless one of the parts that were `added` has it.
    """
    code = list(_code(scenario))
    if not code:
        return scenario
    names = {scenario.names.get(x) if x in scenario.names else getattr(x, "name", None) for x in _parts(added)}
    anew = {id(each) for owner, each in code if owner in names}
    kept = earlier.passed_on(each for _, each in code if id(each) not in anew) if earlier else []
    return replace(scenario, snapshot=Snapshot([each for _, each in code], kept))


def _parts(arguments: Sequence[Any]) -> list[Any]:
    """Those of a sim's arguments that are declarations with a name, and their products."""
    parts = [each for each in arguments if hasattr(each, "name") and isinstance(each, Hashable)]
    return parts + [each.product for each in parts if hasattr(each, "product")]


def _code(scenario: Scenario) -> Iterator[tuple[str, Any]]:
    """Each piece of code, with the name of the part that has it."""
    yield from ((module.name, module) for module in scenario.code)
    yield from ((x.name, type(x).net_beta) for x in scenario.networks if x.has_own_beta)  # type: ignore[attr-defined]
    yield from ((name, vaccine.fading) for vaccine, name in scenario.vaccines.items() if vaccine.fading)
    # Lowering reports a bad value, after its other checks.
    with contextlib.suppress(TypeError, ValueError):
        for slot, expr in gather_slots(scenario, None).items():
            yield from ((slot.module, x.function) for x in expr.walk() if isinstance(x, Function | Apply))
