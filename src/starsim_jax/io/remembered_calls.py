"""The call that made each declaration, which is what a saved file holds of it, and how it is shown."""

import functools
import reprlib
from collections.abc import MappingView
from contextvars import ContextVar
from typing import Any, NamedTuple, cast

import numpy as np

from ..errors import Wrapped

# For the declaration being made, what is to be kept in place of some of its arguments, by their ids.
_STAND_INS: ContextVar[dict[int, tuple[Any, Any]] | None] = ContextVar("stand_ins", default=None)
# True while calls from a saved file are made again, when none may open another file.
IS_LOADING = ContextVar("is loading", default=False)
CALL = "_call"


class Call(NamedTuple):
    """The arguments as they then were, and the names of the attributes that the call set.

    `spent` are the options of reading a table that were used up, and are not saved. It is None if they are not known.
    """

    args: tuple[Any, ...]
    keywords: dict[str, Any]
    made: frozenset[str]
    spent: dict[str, Any] | None = None

    def __deepcopy__(self, _: Any) -> "Call":
        return self


def remembered(init: Wrapped) -> Wrapped:
    """Make an `__init__` keep its call. Where one of these calls another, the outer is kept.

    A class with no `__repr__` of its own is shown as that call. Keywords among its `spent_options` are not kept.
    """

    @functools.wraps(init)
    def remembering(self: Any, /, *args: Any, **keywords: Any) -> None:
        before, outer, stand_ins = set(vars(self)), _STAND_INS.get(), dict[int, Any]()
        token = _STAND_INS.set(stand_ins)
        try:
            init(self, *args, **keywords)
        finally:
            _STAND_INS.reset(token)
        if outer is not None:
            outer |= stand_ins
        made = frozenset(vars(self)) - before
        kept = {name: x for name, x in keywords.items() if name not in getattr(type(self), "spent_options", ())}
        spent = None
        if hasattr(type(self), "spent_options"):
            source = args[0] if args else keywords.get("source")
            spent = getattr(type(source), "options", None) and source.options  # type: ignore[union-attr]
            spent = _snapshot((spent or {}) | {name: x for name, x in keywords.items() if name not in kept}, {})
        vars(self)[CALL] = Call(_snapshot(args, stand_ins), _snapshot(kept, stand_ins), made, spent)

    remembering.is_remembered = True  # type: ignore[attr-defined]
    return cast(Wrapped, _Installer(remembering))


class _Installer(NamedTuple):
    """Lasts only until the class exists, when it puts both methods on it."""

    init: Any

    def __set_name__(self, owner: Any, name: str) -> None:
        setattr(owner, name, self.init)
        if owner.__repr__ is object.__repr__:
            owner.__repr__ = as_call


class _Brief(reprlib.Repr):
    def repr_instance(self, value: Any, level: int) -> str:
        if getattr(value, "ndim", 0):
            return f"<{type(value).__name__} of shape {value.shape}>"
        if callable(value) and hasattr(value, "__name__"):
            return str(value.__name__)
        text = repr(value.item() if isinstance(value, np.generic) else value)
        return text if len(text) <= 50 and " at 0x" not in text else f"{type(value).__name__}(...)"


def as_call(declaration: Any) -> str:
    """Such as `RandomNet(8, name='work')`. What operators build has its attributes for arguments."""
    args, keywords, *_ = vars(declaration).get(CALL) or ((), vars(declaration), None)
    brief = _Brief().repr
    shown = [*map(brief, args), *(f"{name}={brief(value)}" for name, value in keywords.items() if value is not None)]
    return f"{type(declaration).__name__}({', '.join(shown if len(shown) <= 6 else [*shown[:5], '...'])})"


def stand_in(argument: Any, contents: Any) -> None:
    """Have the declaration being made keep `contents` for an argument, such as a path, that would not last."""
    if (stand_ins := _STAND_INS.get()) is not None and argument is not None:
        # The argument is held, so that its id is not used again.
        stand_ins[id(argument)] = argument, contents


def _snapshot(value: Any, stand_ins: dict[int, tuple[Any, Any]]) -> Any:
    """A copy that the user's later changes to their lists and arrays do not reach."""
    if id(value) in stand_ins:
        return stand_ins[id(value)][1]
    if type(value) is dict:
        return {key: _snapshot(item, stand_ins) for key, item in value.items()}
    if type(value) in (list, tuple) or isinstance(value, MappingView):
        items = [_snapshot(item, stand_ins) for item in value]
        return tuple(items) if type(value) is tuple else items
    is_mutable = isinstance(value, np.ndarray) or any(hasattr(type(value), x) for x in ("to_numpy", "tocoo"))
    return value.copy() if is_mutable and hasattr(value, "copy") else value
