"""Things of a running sim that code reads by name, as they then stand."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import unknown
from ...model.modules import Names

if TYPE_CHECKING:
    from .run import Run


class Lazy(Names):
    """Names whose members are functions, called each time that one is read. `write` sets one."""

    def __init__(
        self, kind: str, members: dict[str, Callable[[], Any]], write: Callable[[str, Any], None] | None = None
    ) -> None:
        super().__init__(kind, members)
        vars(self)["_write"] = write

    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(name)()

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in self._members or self._write is None:
            raise AttributeError(
                f"{name} cannot be set." if name in self._members else unknown(self._kind, name, self._members)
            )
        self._write(name, value)

    __setattr__ = __setitem__


def live_parameters(run: Run, names: dict[str, str], others: dict[str, Any]) -> Lazy:
    def write(name: str, value: Any) -> None:
        if name in others:
            others[name] = value
        else:
            run.set_parameter(names[name], value)

    members = {
        short: functools.partial(lambda full: np.asarray(run.model.pars[full])[()], full)
        for short, full in names.items()
    }
    return Lazy("parameter", {**members, **{name: functools.partial(others.get, name) for name in others}}, write)
