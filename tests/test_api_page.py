"""The API page has every public name, and shows no name, argument or default that the code lacks."""

import ast
import inspect
import operator
import re
from types import ModuleType

from manual import DOCS, prose, rows

import starsim_jax as ss

MODULES = {"ss": ss, "ss.solvers": ss.solvers, "ss.geo": ss.geo, "ss.fit": ss.fit, "ss.library": ss.library}
CLASSES = dict(sim=ss.Sim, model=ss.Model, results=ss.Results, series=ss.Series, msim=ss.MultiSim, fit=ss.Fit)
# These have no underscore because other parts of the library use them. They are not for users.
INTERNAL = dict(
    sim="comparisons declared_model lowered run_quietly scenario solver_lines with_expected_outcomes",
    model="at_same_R0 env known_from program raise_unless_ok seed seeded solver stoppable ties undrawn "
    "with_more_capacity",
    fit="arguments declared heading state",
    msim="arguments runs",
    results="arrays constants overview_card program records",
    series="combined dimension dimensions factors formula levels parts sampled shown timeline times",
)
SHOWN = {
    name: arguments
    for cells in rows(prose(DOCS / "api.md"))
    for name, arguments in re.findall(r"`([\w.]+)(\(.*?\))?`", cells[0])
}


def members(cls):
    targets = re.findall(r"^ +(self\.[\w., ]+?)(?::.*)? = ", inspect.getsource(cls), re.MULTILINE)
    assigned = re.findall(r"self\.(\w+)", " ".join(targets))
    return {name for name in (*dir(cls), *inspect.get_annotations(cls), *assigned) if not name.startswith("_")}


def public_names():
    for prefix, module in MODULES.items():
        yield from (f"{prefix}.{name}" for name in module.__all__ if not isinstance(getattr(module, name), ModuleType))
    for prefix, cls in CLASSES.items():
        yield from (f"{prefix}.{name}" for name in members(cls) - set(INTERNAL.get(prefix, "").split()))


def test_the_page_has_the_public_names_and_no_others():
    public = set(public_names())
    missing, stale = sorted(public - set(SHOWN)), sorted(set(SHOWN) - public)
    assert not missing, f"Add {missing} to docs/api.md or, if they are not for users, to INTERNAL."
    assert not stale, f"docs/api.md shows {stale}, which do not exist."


def test_the_arguments_and_their_defaults_exist():
    wrong = []
    for name, arguments in ((name, arguments) for name, arguments in SHOWN.items() if arguments):
        root, _, path = name.partition(".")
        parameters = inspect.signature(operator.attrgetter(path)(CLASSES.get(root, ss))).parameters
        for argument, sign, default in re.findall(r"(\w+)(=?)([^,)]*)", arguments):
            found = parameters.get(argument)
            if found is None or bool(sign) != (found.default is not found.empty):
                wrong.append(f"{name}({argument}{sign})")
            elif default and ast.literal_eval(default) != found.default:
                wrong.append(f"{name}({argument}={default})")
    assert not wrong
