"""The run whose code is being called, so that a declared object can answer for it: `I.uids`, `dist.filter(uids)`."""

from contextvars import ContextVar
from typing import Any

RUN: ContextVar[Any] = ContextVar("run", default=None)


class NeedsRunError(RuntimeError):
    """Raised when something is asked that only a run in progress can answer.

    It is about single agents unless it `is_for_all`.
    """

    def __init__(self, message: str, is_for_all: bool = False) -> None:
        super().__init__(message)
        self.is_for_all = is_for_all


def current_run(what: str) -> Any:
    if (run := RUN.get()) is None:
        raise NeedsRunError(f"{what} has a value only while a sim runs: in a module's step(), or a function of uids.")
    return run
