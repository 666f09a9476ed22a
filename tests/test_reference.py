"""The index has every public name, each one's docstring agrees with its code, and its examples run."""

import doctest
import inspect
import re
from types import ModuleType

import pytest
from public_names import Entry, entries, faults

import starsim_jax as ss

ENTRIES = list(entries())
MODULES = {"ss": ss, "ss.solvers": ss.solvers, "ss.geo": ss.geo, "ss.fit": ss.fit, "ss.library": ss.library}
# The members of these classes that have no underscore because other parts of the library use them, and not users.
INTERNAL = dict(
    Sim="comparisons declared_model fit_only_values lowered run_quietly scenario solver_lines with_expected_outcomes",
    Model="at_same_R0 env known_from last_step program raise_unless_ok seed seeded solver stoppable ties undrawn "
    "with_more_capacity",
    Fit="arguments declared heading state",
    MultiSim="arguments runs",
    Results="arrays constants overview_card program records",
    Series="combined dimension dimensions factors formula levels parts sampled shown timeline times",
)
# By their text, since classes may share a method.
WITH_EXAMPLES = list({entry.doc: entry for entry in ENTRIES if ">>>" in entry.doc}.values())


def members(cls):
    targets = re.findall(r"^ +(self\.[\w., ]+?)(?::.*)? = ", inspect.getsource(cls), re.MULTILINE)
    assigned = re.findall(r"self\.(\w+)", " ".join(targets))
    return {name for name in (*dir(cls), *inspect.get_annotations(cls), *assigned) if not name.startswith("_")}


def public_names():
    for prefix, module in MODULES.items():
        for name in module.__all__:
            is_repeated = module is not ss and getattr(ss, name, None) is getattr(module, name)
            if not is_repeated and not isinstance(getattr(module, name), ModuleType):
                yield f"{prefix}.{name}"
    for owner, internal in INTERNAL.items():
        yield from (f"ss.{owner}.{name}" for name in members(getattr(ss, owner)) - set(internal.split()))


def test_the_index_has_the_public_names_and_no_others():
    public, listed = set(public_names()), {entry.name for entry in ENTRIES}
    missing = sorted(public - listed)
    assert not missing, f"Add {missing} to docs/api.md or, if they are not for users, to INTERNAL."
    checked = (x for x in ENTRIES if not x.member or (x.owner[3:] in INTERNAL and x.member != "__call__"))
    assert not [entry.name for entry in checked if entry.name not in public]


def test_every_public_call_describes_its_arguments_and_has_an_example():
    assert not [fault for entry in ENTRIES for fault in faults(entry)]


def test_a_docstring_that_disagrees_with_its_code_is_found(monkeypatch):
    def load(path, code=None) -> object:
        """Open a file.

        Args:
            path: The file.
            mode: How to open it.
        """

    monkeypatch.setattr(ss, "load", load)
    assert list(faults(Entry("Files", "ss.load", "ss.load"))) == [
        "ss.load does not describe its argument code",
        "ss.load describes mode, which it does not take",
        "ss.load does not say what it returns",
        "ss.load has no example",
    ]
    assert list(faults(Entry("Sim", "sim.walk()", "ss.Sim", "walk")))


@pytest.mark.slow
@pytest.mark.filterwarnings("error::starsim_jax.FitWarning")
@pytest.mark.parametrize("entry", WITH_EXAMPLES, ids=lambda entry: entry.name)
def test_the_examples_run(entry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples, report = doctest.DocTestParser().get_doctest(entry.doc, {"ss": ss}, entry.name, None, 0), []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failed, attempted = runner.run(examples, out=report.append)
    assert attempted and not failed, "".join(report)
