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
from .transitions import FromEach

CHANGES = ("set", "add", "multiply")


class modify:
    """An intervention that changes a value, for some people or some time.

    Give one of `multiply`, `add` and `set`. Where several modifiers meet, values are set first, then added to, then
    multiplied. `R0` and the initial values are those before any of them.

    Args:
        target: A parameter (`sir.pars.beta`), a transition, `sir.rel_sus`, `sir.rel_trans`, a network or a mobility;
            its name; or a list of these. A transition's rate is what changes, so `multiply=2` halves a dwell time.
        multiply: A factor. On a network, one that differs by group acts at both ends of a contact.
        add: An amount to add. A bare number is in the target's unit.
        set: A new value. A bare number is in the target's unit.
        who: A condition on the people to whom the change applies. On a network, their contacts are cut in both
            directions. The default is everyone.
        when: A span, as an `ss.schedule`, an `ss.trigger` or a condition; or an event, from which it lasts for that
            person. The default is always.
        network: The network, or a list of them, on which it acts. The default is all.
        name: The name before its parameters', as in `masks.multiply`. The defaults are `modify`, `modify_2` and so on.
        frac: The share of contacts or acts that `multiply` applies to, by default all. On a network of lasting
            partnerships, it may be a function of `net` that gives a share for each of `net.edges`.

    Examples:
        >>> sir = ss.SIR(beta=0.3, dur_inf=10)
        >>> masks = ss.modify(sir.pars.beta, multiply=0.5, when=ss.schedule(start=30, stop=60), name="masks")
        >>> float(ss.Sim(sir, interventions=masks).model.pars["masks.multiply"])
        0.5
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
        targets = target if isinstance(target, list | tuple) else [target]
        self.targets: tuple[Any, ...] = tuple(x for y in targets for x in (y.parts if isinstance(y, FromEach) else [y]))
        self.name = name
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
