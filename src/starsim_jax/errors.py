"""The library's exceptions, and the wording that its messages share."""

import contextlib
import difflib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from numbers import Real
from typing import Any, Literal, NamedTuple, TypeVar, cast

from .hints import name_hint, option_hint

Wrapped = TypeVar("Wrapped", bound=Callable[..., Any])
EarlierUse = Literal["opened", "run"] | None
# The attribute in which a declaration from a saved file keeps the errors that were waived when it was made.
WAIVED = "_waived"


class CapabilityError(Exception):
    """Raised if the model asks for something that the solver cannot do. The message says what to do instead."""


class SolverError(RuntimeError):
    """Raised if a run could not give a trustworthy answer."""


class FitWarning(UserWarning):
    """Given if a fit finished, but its result should not be trusted as it stands."""


class _Waiver(NamedTuple):
    """The errors that have been let through so far, and what is being done with an earlier release's work, if any."""

    errors: list[Exception]
    earlier: EarlierUse


_WAIVER: ContextVar[_Waiver | None] = ContextVar("waiver", default=None)


def refuse(error: Exception) -> None:
    """Raise an error for input that an earlier release took, and that a saved file may therefore hold.

    While such a file is opened, or its fit is projected, the error is only noted. The caller must then carry on, and
    give a model with the same parameters and results.
    """
    if (waiver := _WAIVER.get()) is None:
        raise error
    waiver.errors.append(error)


def refuse_waived(parts: Iterable[Any]) -> None:
    """Refuse new work with parts that were let through only so that their file would open."""
    for part in parts:
        for error in getattr(part, "__dict__", {}).get(WAIVED, ()):
            refuse(error)


@contextlib.contextmanager
def waiving(earlier: EarlierUse = None) -> Iterator[list[Exception]]:
    """Collect the errors that `refuse` would raise.

    `earlier` says that an earlier release's work is being opened or run. By default it stays as it is.
    """
    waiver = _Waiver([], earlier or use_of_earlier_work())
    token = _WAIVER.set(waiver)
    try:
        yield waiver.errors
    finally:
        _WAIVER.reset(token)


def is_waiving() -> bool:
    """Whether `refuse` only notes its errors."""
    return _WAIVER.get() is not None


def use_of_earlier_work() -> EarlierUse:
    """For refusals that today's work meets too, and which must be waived only for an earlier release's."""
    waiver = _WAIVER.get()
    return None if waiver is None else waiver.earlier


def unknown(kind: str, name: object, known: Iterable[object]) -> str:
    """The message for a name that does not exist: the nearest names, then all of them."""
    names = list(dict.fromkeys(map(str, known)))
    spellings = {spelling.lower(): each for each in names for spelling in (each.rpartition(".")[2], each)}
    close = difflib.get_close_matches(str(name).lower(), spellings, n=3)
    nearest = " or ".join(repr(each) for each in dict.fromkeys(spellings[match] for match in close))
    guess = f" Did you mean {nearest}?" if nearest else ""
    listing = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return f"Unknown {kind} {name!r}.{guess} " + (f"Choose from: {listing}." if names else "There are none.")


def unknown_option(owner: str, name: str, known: Iterable[str]) -> str:
    """The message for a keyword that a call lacks. Another library's word for something is no misspelling."""
    known = list(known)
    if hint := option_hint(owner, name, known):
        return f"Unknown option of {owner} {name!r}. {hint} Choose from: {', '.join(known)}."
    return unknown(f"option of {owner}", name, known)


def no_such_name(name: str, known: Iterable[str]) -> str:
    """The message for `ss.name`, where there is none."""
    nearest = " or ".join(f"ss.{each}" for each in difflib.get_close_matches(name, list(known), cutoff=0.8))
    return f"starsim_jax has no {name!r}. {name_hint(name) or (nearest and f'Did you mean {nearest}?')}".strip()


def checked_options(owner: str) -> Callable[[Wrapped], Wrapped]:
    """Make a function answer a misspelt keyword with the nearest names."""

    def decorate(function: Wrapped) -> Wrapped:
        parameters = inspect.signature(function).parameters.items()
        known = [name for name, each in parameters if name != "self" and each.kind != each.POSITIONAL_ONLY]

        @functools.wraps(function)
        def checked(*args: Any, **options: Any) -> Any:
            for name in (name for name in options if name not in known):
                raise TypeError(unknown_option(owner, name, known))
            return function(*args, **options)

        return cast(Wrapped, checked)

    return decorate


def whole_number(value: Any, what: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Real) or float(value) % 1 or value < least:
        raise ValueError(f"{what} must be a whole number, at least {least}, not {value!r}.")
    return int(float(value))


def require_name(name: Any, whose: str) -> None:
    """A dot joins a module's name to those of its parts, so no name has one."""
    if not isinstance(name, str) or not name.strip() or "." in name:
        raise ValueError(f"{whose} name must be text without a dot, not {name!r}.")
