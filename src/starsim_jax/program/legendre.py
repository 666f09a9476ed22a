"""The polynomials whose moments say when, within a step, a flow's events fell."""

from collections.abc import Callable
from typing import Any


def legendre_terms(phase: Any, count: int, number: Callable[[float], Any] = float) -> list[Any]:
    """The first Legendre polynomials on 0 to 1, by Bonnet's recursion: of an array or, with `static`, of a node."""
    centred = phase * number(2.0) - number(1.0)
    terms = [number(1.0), centred]
    for k in range(1, count - 1):
        terms.append(centred * terms[k] * number((2 * k + 1) / (k + 1)) - terms[k - 1] * number(k / (k + 1)))
    return terms
