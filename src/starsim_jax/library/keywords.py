"""The keywords that a ready-made model passes on to `ss.Disease`."""

import inspect
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from ..errors import unknown_option
from ..model.disease import OPTIONS, Shares, is_result
from ..model.expressions import Number, as_expr
from ..model.parameters import Par, PlacePar
from ..model.renewal import RenewalSteps
from ..model.units import Quantity

# The states of these models that are not infected people.
_NOT_CASES = {"S", "R", "W", "Sm", "Em", "Im"}
BETA = 0.3


def checked_beta(beta: Any, options: Mapping[str, Any]) -> Any:
    """`R0=` leaves no part to a beta that is one number, with or without a unit."""
    number = as_expr(beta.value if isinstance(beta, Quantity) else beta) if options.get("R0") is not None else None
    if isinstance(number, Number) and not np.ndim(number.value) and not (isinstance(beta, Real) and beta in (BETA, 1)):
        raise ValueError(f"beta={beta} would be ignored, since R0= sets the level of transmission. Give one of them.")
    return beta


def renewal_steps(every: Any, depletion: bool) -> RenewalSteps:
    return RenewalSteps(every, depletion)


def for_each_place(declared: Par) -> PlacePar:
    return PlacePar(**vars(declared))


def with_members(options: dict[str, Any], members: dict[str, Any]) -> dict[str, Any]:
    """The keywords, with each function whose arguments name members, or earlier keywords, called on those."""
    options, members = dict(options), dict(members)
    for name, value in options.items():
        names = list(inspect.signature(value).parameters) if inspect.isfunction(value) else []
        if names and set(names) <= set(members):
            options[name] = value(*(members[each] for each in names))
        members[name] = options[name]
    return options


def _is_result(value: Any) -> bool:
    return not isinstance(value, str) and is_result(as_expr(value))


def completed(
    model: type, options: dict[str, Any], background: dict[str, Any] | None = None, **start: Any
) -> dict[str, Any]:
    """The other keywords, which are options or further members. A stray number is a misspelt parameter.

    Unless they say who is infected at the start, `start` does; by default, 1% are. The `background` is added to
    `init`, for the states that they leave out.
    """
    known = [*list(inspect.signature(model).parameters)[:-1], *OPTIONS]
    for name, value in options.items():
        if name not in known and value is not None and not callable(value) and not _is_result(value):
            raise TypeError(unknown_option(f"ss.{model.__name__}", name, known))
    init = options.get("init")
    is_seeded = (
        options.keys() & {"init_prev", "init_n"} or isinstance(init, Shares) or set(map(str, init or ())) - _NOT_CASES
    )
    given = [x.weights if isinstance(x, Shares) else x for x in map(options.get, ("init", "init_prev", "init_n"))]
    named = {str(state) for each in given if isinstance(each, Mapping) for state in each}
    if rest := {state: share for state, share in (background or {}).items() if state not in named}:
        role = "init_prev" if isinstance(init, Shares) else "init"
        own = options.get(role) or {}
        options = options | {role: rest | dict(own) if isinstance(own, Mapping) else own}
    return {"name": model.__name__.lower()} | ({} if is_seeded else start or {"init_prev": 0.01}) | options
