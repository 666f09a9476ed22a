"""Who meets whom: mixing pools and contact matrices."""

import contextlib
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import checked_options, refuse
from ..io.remembered_calls import remembered
from ..io.tables import OPTIONS, is_table, option
from ..io.tables.bands import band_of, lower_bounds, only_count, positions
from .conditions import as_condition
from .dimensions import Dimension
from .expressions import Expr, as_expr, labels_of
from .matrices import read_matrix
from .populations import Sizes, sizes_by_age
from .transitions import require_rate


class Network:
    """A route of contact. With any in a sim, `beta` is per contact."""

    name: str
    contacts: Expr
    # Whether agents keep ties on it, where a pool gives each a hazard.
    has_ties = False

    @property
    def has_own_beta(self) -> bool:
        """Whether its own `net_beta()` gives each tie's chance."""
        return False

    def __deepcopy__(self, _: Any) -> "Network":
        return self


class MixingPool(Network):
    """Even mixing, of everyone or between two groups of people.

    It goes in `networks=`, and `beta` is then per contact. Conditions on dimensions are exact under every solver, and
    others need agents.

    Args:
        n_contacts: The contacts that each person in `target` makes, per unit time.
        source: A condition on those from whom the contacts are drawn, who can infect. The default is everyone.
        target: A condition on those who make the contacts, and can be infected. The default is everyone.
        name: Its name in a dict of `beta`, and before its parameters'.

    Examples:
        >>> sim = ss.Sim(ss.SIR(beta=0.05, dur_inf=5), networks=ss.MixingPool(n_contacts=8))
        >>> round(sim.sir.R0(), 2)
        2.0
    """

    @remembered
    @checked_options("ss.MixingPool")
    def __init__(self, n_contacts: Any = 1.0, source: Any = None, target: Any = None, name: str = "pool") -> None:
        self.contacts, self.name = as_expr(n_contacts), name
        self.source, self.target = (None if who is None else as_condition(who) for who in (source, target))
        require_rate(self.contacts, f"n_contacts of {name}")


class RandomNet(MixingPool):
    """A network of ties between agents in one place, which are drawn again in each step.

    `beta` is the hazard along one tie.

    Args:
        n_contacts: The ties that each agent has: a number, a value by group, or a distribution that is drawn in each
            step.
        name: Its name in a dict of `beta`, and in the infection log.
        dur: Makes the ties last this long, as those of an `ss.DegreeNet` do.

    Examples:
        >>> sim = ss.Sim(ss.SIR(beta=0.03), networks=ss.RandomNet(n_contacts=10), n_agents=5000)
        >>> str(sim.init().solver)
        'abm'
    """

    has_ties = True

    @remembered
    @checked_options("ss.RandomNet")
    def __init__(self, n_contacts: Any = 10.0, name: str = "randomnet", dur: Any = None) -> None:
        super().__init__(n_contacts, name=name)
        # With this, the sim takes it as an `ss.DegreeNet`.
        self.dur = dur


class MixingPools(Network):
    """Mixing between several groups of people, which may overlap.

    It goes in `networks=`, and `beta` is then per contact. Conditions on dimensions are exact under every solver, and
    others need agents.

    Args:
        n_contacts: A matrix, in which `n_contacts[i][j]` is the contacts per unit time that one person in target `i`
            has with those in source `j`.
        source: A list or a dict of conditions, one for each group that can infect.
        target: The same, for the groups that can be infected. The default is `source`.
        name: Its name in a dict of `beta`, and before its parameters'.

    Examples:
        >>> pools = ss.MixingPools([[8, 2], [2, 8]], source=[ss.person.age < 15, ss.person.age >= 15])
        >>> sim = ss.Sim(ss.SIR(beta=0.04, dur_inf=5), networks=pools, stratify=dict(age={0: 5000, 15: 5000}))
        >>> round(sim.sir.R0(), 2)
        2.0
    """

    @remembered
    @checked_options("ss.MixingPools")
    def __init__(self, n_contacts: Any, source: Any, target: Any = None, name: str = "pools") -> None:
        self.contacts, self.name = as_expr(n_contacts), name
        sides = (x.values() if isinstance(x, Mapping) else x for x in (source, source if target is None else target))
        self.sources, self.targets = (tuple(map(as_condition, side)) for side in sides)
        for labels, side in zip(labels_of(n_contacts), (source if target is None else target, source), strict=False):
            names = tuple(map(str, side)) if isinstance(side, Mapping) else ()
            if set(labels) == set(names) and labels != names:
                refuse(
                    ValueError(f"n_contacts of {name} has the labels {labels}. Put them in its groups' order, {names}.")
                )
        require_rate(self.contacts, f"n_contacts of {name}")


class contacts(Network):
    """A contact matrix, whose row `i` holds the contacts per unit time of one person in group `i`.

    It goes in `networks=`, and `beta` is then per contact.

    Args:
        matrix: An array, a parameter, a data frame or a file. Labels put it in the sim's order.
        ages: The lower bounds of its bands of age, where those are finer than the sim's; or a dict or a table of their
            populations, by which they are merged.
        dims: The dimension that it is over, or a list of them. The default is age or, in a sim without that, all.
        name: Its name in a dict of `beta`, and as a parameter.
        reciprocal: Whether to balance it, so that group `i` has as many contacts in all with `j` as `j` has with `i`.
        **by_dimension: The matrix under its dimension's name, as in `age=matrix`, in place of `matrix` and `dims`. For
            a file, also the options of `ss.table`.

    Examples:
        >>> home = ss.contacts(age=[[8, 2], [2, 8]], name="home")
        >>> sim = ss.Sim(ss.SIR(beta=0.04, dur_inf=5), networks=home, stratify=dict(age={0: 5000, 15: 5000}))
        >>> round(sim.sir.R0(), 2)
        2.0
    """

    @remembered
    def __init__(
        self,
        matrix: Any = None,
        ages: Any = None,
        dims: Any = None,
        name: str = "contacts",
        reciprocal: bool = False,
        **by_dimension: Any,
    ) -> None:
        options = {key: by_dimension.pop(key) for key in OPTIONS if key in by_dimension}
        if len(by_dimension) + (matrix is not None) != 1:
            raise TypeError(
                "ss.contacts takes one matrix, as ss.contacts(matrix) or ss.contacts(age=matrix), with the options "
                f"ages, dims, name, reciprocal and those of ss.table. It was given {list(by_dimension) or 'none'}."
            )
        self.dims: tuple[str, ...] = (dims,) if isinstance(dims, str) else tuple(dims or ())
        if by_dimension:
            if self.dims not in ((), tuple(by_dimension)):
                refuse(
                    TypeError(f"{name} is by {next(iter(by_dimension))}, so dims={dims!r} would be ignored. Give one.")
                )
            self.dims, (matrix,) = tuple(by_dimension), by_dimension.values()
        if ages is not None and self.dims and "age" not in self.dims:
            refuse(TypeError(f"{name} is by {' and '.join(self.dims)}, so it has no bands of age. Leave out ages=."))
        self.name, self.reciprocal = name, reciprocal
        self.labels: tuple[Any, ...] | None = None
        if is_table(matrix) or options:
            matrix, self.labels = read_matrix(matrix, options, f"contact matrix {name}")
        self.contacts = as_expr(matrix)
        # A dict by lower bound keeps its order, which is that of a matrix without labels.
        is_labelled = hasattr(ages, "items") and any(isinstance(key, str) for key, _ in ages.items())
        self.ages = sizes_by_age(ages).by_level if is_table(ages) or is_labelled else ages

    def over(self, declared: Sequence[str]) -> Sequence[str]:
        """The dimensions that it mixes, in a sim that has these: those it names; or else age; or else all."""
        return self.dims or (["age"] if "age" in declared or not declared else declared)

    def bands(self, label: str, groups: int = 0) -> Any:
        """The lower bound of each row's band of age, or a dict of their populations; None if nothing says."""
        labels, ages = self.labels, self.ages
        numbered = labels and positions(labels)
        if labels is None or (numbered and ages is None and len(labels) == groups):
            return ages
        if only_count(labels) and (ages is None or len(ages) != len(labels)):
            refuse(
                ValueError(
                    f"{label} has the labels {labels[0]!r} to {labels[-1]!r}, which only count, so they do not say "
                    f"which ages its rows are. Give the {len(labels)} lower bounds, in order, in ages=."
                )
            )
        if numbered and ages is not None and len(ages) == len(labels):
            bounds = [bound for bound, _ in ages.items()] if hasattr(ages, "items") else list(ages)
            lows = [bounds[position] for position in numbered]
        elif ages is None and not all(map(band_of, labels)):
            raise ValueError(
                f"{label} has the labels {list(labels)}, which are not all bands of age. Write them as 0-4 and 75+, "
                f"give {option('replace={label: band}')}, or give each one's lower bound, in order, in ages=."
            )
        elif any(map(band_of, labels)):
            lows = lower_bounds(labels, lambda _: f"A label of the matrix {self.name!r}")[0]
        else:
            return ages
        if hasattr(ages, "items"):
            return Sizes(dict(sorted(ages.items()))).within(lows, f"those of the matrix {self.name!r}")
        if ages is not None and sorted(ages) != sorted(lows):
            raise ValueError(f"{label} has bands from the ages {lows}, but ages= gives {list(ages)}.")
        return lows

    def order(self, dimensions: Sequence[Dimension], label: str) -> list[int]:
        """The group that each row is. Over several dimensions, a label holds a level of each, as in '0-14 high'."""
        labels = self.labels or ()
        try:
            order = [_group(each, dimensions) for each in labels]
        except ValueError as error:
            if (numbered := positions(labels)) is None:
                raise ValueError(f"{label}: {error}") from None
            return numbered
        if len(set(order)) != len(order):
            raise ValueError(f"{label} has a label twice: {list(labels)}.")
        return order


def _group(label: str, dimensions: Sequence[Dimension]) -> int:
    first, *rest = dimensions
    if not rest:
        return first.index(label)
    for gap in re.finditer(r"[\s,;:/|_]+", label):
        for mine, others in itertools.permutations((label[: gap.start()], label[gap.end() :])):
            with contextlib.suppress(ValueError):
                return first.index(mine) * math.prod(map(len, rest)) + _group(others, rest)
    raise ValueError(f"{label!r} does not name a level of each of {', '.join(each.name for each in dimensions)}.")
