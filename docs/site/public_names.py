"""The public names that docs/api.md lists, and what their docstrings lack. The site and the tests both read this."""

import inspect
import operator
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import starsim_jax as ss

ROOT = Path(__file__).resolve().parents[2]
INDEX = ROOT / "docs" / "api.md"
# Users are handed objects of these classes, and do not make them.
NOT_CALLED = {
    *(f"ss.{name}" for name in ("Results", "Series", "Model", "Fit", "CapabilityError", "SolverError", "FitWarning")),
    *(
        f"ss.fit.{name}"
        for name in ("Projection", "Projections", "Profile", "Laplace", "Filtered", "Forecast", "Nowcast", "Backtest")
    ),
    "ss.solvers.Solver",
}


class Entry(NamedTuple):
    """A public name, such as `ss.Sim`, or one of its members, such as `ss.Sim.run`."""

    topic: str
    written: str
    owner: str
    member: str = ""

    @property
    def name(self) -> str:
        return f"{self.owner}.{self.member}" if self.member else self.owner

    @property
    def value(self) -> Any:
        """The object itself. A plain attribute has none, and is described in its owner's docstring."""
        owner = operator.attrgetter(self.owner.removeprefix("ss."))(ss)
        if not self.member:
            return owner
        member = getattr(owner, self.member, None)
        return member if isinstance(member, FunctionType | property | cached_property) else None

    @property
    def doc(self) -> str:
        return "" if self.value is None else inspect.cleandoc(self.value.__doc__ or "")

    @property
    def parameters(self) -> list[inspect.Parameter] | None:
        """The arguments, or None if users do not call it."""
        if self.name in NOT_CALLED or not isinstance(self.value, FunctionType | type):
            return None
        return list(inspect.signature(self.value).parameters.values())[bool(self.member) :]


def entries() -> Iterator[Entry]:
    """The names in the index's first column. One that does not start with `ss.` is a member of the last that does."""
    topic = owner = ""
    for line in INDEX.read_text().splitlines():
        if line.startswith("## "):
            topic = line.removeprefix("## ")
        for written in re.findall("`(.*?)`", line.split("|")[1]) if line.startswith("|") else ():
            if written.startswith("ss."):
                yield Entry(topic, written, owner := written)
            else:
                yield Entry(topic, written, owner, written.removesuffix("()").partition(".")[2] or "__call__")


def items(doc: str, heading: str) -> list[str]:
    """The names that a docstring describes under a heading, such as `Args`."""
    section = re.search(rf"^{heading}:\n((?: .*\n|\n)*)", doc + "\n", re.MULTILINE)
    return re.findall(r"^    \**(\w+): *\S", section[1], re.MULTILINE) if section else []


def faults(entry: Entry) -> Iterator[str]:
    """What an entry's docstring lacks, or has that the code lacks."""
    if entry.value is None:
        if entry.member not in items(entry._replace(member="").doc, "Attributes"):
            yield f"{entry.name} is not a method or a property, nor under Attributes: in the docstring of {entry.owner}"
        return
    if not entry.doc:
        yield f"{entry.name} has no docstring"
    if entry.parameters is None:
        return
    arguments, described = {each.name for each in entry.parameters}, set(items(entry.doc, "Args"))
    yield from (f"{entry.name} does not describe its argument {name}" for name in sorted(arguments - described))
    yield from (f"{entry.name} describes {name}, which it does not take" for name in sorted(described - arguments))
    returns = inspect.isfunction(entry.value) and inspect.signature(entry.value).return_annotation not in (None, "None")
    if returns and "\nReturns:\n" not in entry.doc:
        yield f"{entry.name} does not say what it returns"
    if not re.search(r"^Examples:\n(.*\n)*? +>>> ", entry.doc, re.MULTILINE):
        yield f"{entry.name} has no example"
