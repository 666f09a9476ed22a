"""Refusing changes to contacts or beta that `R0=` would undo, by scaling transmission back to the same R0."""

from collections.abc import Iterable, Mapping

import numpy as np

from ..arrays import Value, known_value
from ..errors import refuse
from .nodes import walk
from .program import Course, Program


def R0_parameters(course: Course) -> list[str]:
    """The full names of the parameters in a disease's `R0=`."""
    return [node.data for node in walk([course.R0] if course.R0 else []) if node.op == "par"]


def refuse_rescaling(disease: str, change: str) -> None:
    refuse(
        ValueError(
            f"{change}, but R0= of {disease} would scale transmission back to the same R0. For a scenario with other "
            "contacts or another beta, change the network or the infection with ss.modify, which acts after R0=. If "
            "R0 is meant to hold with the new values, give it beside them, in the same pars=."
        )
    )


def changed_parameters(course: Course, before: Mapping[str, Value], after: Mapping[str, Value]) -> Iterable[str]:
    """Those of `after` that change the factor by which a disease's `R0=` scales its transmission."""
    for name, is_series in (each for each in course.rescaled if each[0] in before and each[0] in after):
        old, new = known_value(before[name]), known_value(after[name])
        if old is None or new is None:
            # Only the first of a series' values counts, and a tracer does not say which differ.
            is_changed = not is_series and before[name] is not after[name]
        else:
            old, new = (np.atleast_1d(each)[:1] if is_series else each for each in (old, new))
            is_changed = (old.ndim and old.shape != new.shape) or not np.allclose(old, new, rtol=1e-6, atol=0)
        if is_changed:
            yield name


def refuse_undone(program: Program, before: Mapping[str, Value], given: Mapping[str, Value]) -> None:
    """Check new values, by full name. With R0 among them, it is meant to hold."""
    for course in program.courses:
        if course.rescaled and given.keys().isdisjoint(R0_parameters(course)):
            for name in changed_parameters(course, before, given):
                refuse_rescaling(course.family, f"{name} is given a new value")
