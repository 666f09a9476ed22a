"""Full names, such as 'sir.beta', and the short ones that stand for them."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import unknown


class FitOnlyName(str):
    """The name that a fit gives to a parameter of a prior or a likelihood, which no run reads.

    So a fit's values can go to a model as they are, or picked from by name, while a mistyped name is still refused.
    """

    __slots__ = ()


def read_by_runs(pars: Mapping[str, Any]) -> dict[str, Any]:
    """The values, without those that are a fit's alone."""
    return {name: value for name, value in pars.items() if not isinstance(name, FitOnlyName)}


def resolve(name: str, full_names: Iterable[str], kind: str, error: type[Exception] = ValueError) -> str:
    """The full name that `name` means: itself, or the only one that ends in it."""
    full_names = list(full_names)
    found = [name] if name in full_names else [full for full in full_names if full.partition(".")[2] == name]
    if len(found) > 1:
        raise error(f"The {kind} {name!r} is ambiguous. Say which: {' or '.join(map(repr, found))}.")
    if not found:
        raise error(unknown(kind, name, full_names))
    return found[0]


def is_among(name: str, full_names: Iterable[str]) -> bool:
    return any(name in (full, full.partition(".")[2]) for full in full_names)


def resolve_parameter(name: str, full_names: Iterable[str]) -> str:
    try:
        return resolve(name, full_names, "parameter")
    except ValueError as error:
        raise ValueError(f"{error} (A fit's `model_pars` leaves out those of its priors and likelihoods.)") from None


def short_names(full_names: Iterable[str]) -> dict[str, str]:
    """The shortest unambiguous name for each full one.

    Every delivery has a `reached`, so that keeps its full name, which is then the same in every scenario.
    """
    short = {full: full if full.endswith(".reached") else full.partition(".")[2] or full for full in full_names}
    taken = list(short.values())
    return {full: name if taken.count(name) == 1 else full for full, name in short.items()}
