"""`ss.modify`: a change to a value, for some people or some time."""

import inspect
from typing import Any

from ..errors import checked_options
from ..io.remembered_calls import remembered
from .conditions import as_condition
from .deliveries import names_of
from .expressions import optional_expr
from .histories import Since
from .schedules import On, as_span, as_when

CHANGES = ("set", "add", "multiply")


class modify:
    """Change `target`, for those in `who`, while `when` holds, and on one `network` or all.

    The target is a parameter (`sir.pars.beta`), a transition, `sir.rel_sus`, `sir.rel_trans`, a network, or a list of
    them. A transition's rate is what changes, so `multiply=2` halves a dwell time. Where several modifiers meet,
    values are set first, then added to, then multiplied.

    On a network, `who` cuts those people's contacts in both directions, and so does a factor that differs by group.

    `frac` is the share of contacts or acts that a multiplier applies to. On a network of lasting partnerships, it may
    be a function of `net` that gives a share for each of `net.edges`.
    """

    default_name = "modify"

    @remembered
    @checked_options("ss.modify")
    def __init__(
        self,
        target: Any,
        multiply: Any = None,
        add: Any = None,
        set: Any = None,
        who: Any = None,
        when: Any = None,
        network: Any = None,
        name: str | None = None,
        frac: Any = None,
    ) -> None:
        self.targets, self.name = tuple(target) if isinstance(target, list | tuple) else (target,), name
        self.multiply, self.add, self.set = map(optional_expr, (multiply, add, set))
        changes = [change for change in CHANGES if getattr(self, change) is not None]
        if len(changes) != 1 or not self.targets:
            raise ValueError("ss.modify needs a target, and one of multiply=, add= and set=.")
        self.change, when = changes[0], as_when(when, "ss.modify")
        if isinstance(when, On):
            since = Since(when.event, is_first=True)
            after = when.event.ever if when.delay is None else when.event.ever & (since >= when.delay)
            who, when = after if who is None else after & who, None
        self.who = None if who is None else as_condition(who)
        self.when = as_span(when, "ss.modify", "For a change from one time on, give start= alone.")
        self.networks = names_of(network)
        is_by_tie = callable(frac) and "net" in inspect.signature(frac).parameters
        self.frac = None if is_by_tie else optional_expr(frac)
        self.frac_by_tie: Any = frac if is_by_tie else None
        if frac is not None and self.change != "multiply":
            raise ValueError("frac= of ss.modify is the share that a factor applies to, so it goes with multiply=.")

    def __deepcopy__(self, _: Any) -> "modify":
        return self
