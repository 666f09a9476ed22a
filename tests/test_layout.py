"""Imports point one way, as docs/architecture.md says. The source is read, and nothing is run."""

import ast
import functools
import graphlib
import importlib.util
import re
from pathlib import Path
from typing import NamedTuple

import pytest

import starsim_jax as ss

ROOT = Path(ss.__file__).parent

# A part is the modules under some dotted prefixes, of which the longest that fits counts. Each imports only from itself
# and those before it. A new package fails the first test until it has a place here.
ORDER = [
    *(["version"], ["hints"], ["errors"], ["options"], ["io.atomic", "io.display", "io.csv_frames"]),
    *(["backend"], ["backend.fused"], ["backend.native"], ["backend.workers"], ["backend.loops"], ["backend.stacking"]),
    *(["io.remembered_calls"], ["io.tables"], ["model"], ["geo"], ["program"]),
    *(["lowering.features.strains.strain_survey"], ["lowering.survey"]),
    [
        *("lowering.context", "lowering.inner_steps", "lowering.features.strains.strain_values"),
        *("lowering.expressions", "lowering.user_functions", "lowering.features.branching"),
        *("lowering.population.group_sizes", "lowering.population.starting_ages"),
    ],
    *(["lowering"], ["lowering.agent_plans"], ["lowering.pipeline"], ["lowering.descriptions"]),
    *(["lowering.public_disease"], ["lowering.public_pregnancy"]),
    *(["agents"], ["solvers"], ["solvers.solver_choice"], ["results", "io.exporting"], ["io"]),
    *(["solvers.gradient_guards"], ["solvers.model", "solvers.run_state"], ["solvers.sensitivities"]),
    *(["agents.scripting"], ["ensembles"], ["inference"], ["fit"], ["sim_arguments"], ["multisim"], ["sim"]),
    *(["library"], ["io.saving"], ["__init__"], ["demo"], ["__main__"]),
]
PLACES = {prefix: number for number, part in enumerate(ORDER) for prefix in part}
# What a program holds of model/: plain values and mathematics, which declare nothing.
PLAIN = {"model.dimensions.Dimension", "model.families", "model.timeline", "model.units.Unit"}
HEAVY = {"arviz", "blackjax", "dask", "diffrax", "llvmlite", "matplotlib", "networkx", "numba", "optax", "pandas"}
HEAVY |= {"IPython", "python_calamine", "scipy", "xarray"}


class Import(NamedTuple):
    """`name` is dotted down to the thing imported. It `is_eager` if importing its module carries it out."""

    name: str
    is_eager: bool
    is_for_types: bool


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts)


SOURCES = {module_of(path): path for path in ROOT.rglob("*.py")}


def imports_in(text, module):
    """Every import, in whatever form and place, and every string that names a module of ours, as importlib takes."""
    package = ".".join([ss.__name__, *module.split(".")[:-1]])

    def visit(node, is_eager, is_for_types):
        if isinstance(node, ast.Import):
            yield from (Import(alias.name, is_eager, is_for_types) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (Import(f"{base}.{alias.name}", is_eager, is_for_types) for alias in node.names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            name = node.value.removeprefix(ss.__name__).lstrip(".")
            if "." in node.value and name in SOURCES and not re.fullmatch(r"\.\w+", node.value):
                yield Import(f"{ss.__name__}.{name}", False, is_for_types)
        is_for_types |= isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)
        is_later = is_for_types or isinstance(node, ast.FunctionDef)
        for child in ast.iter_child_nodes(node):
            yield from visit(child, is_eager and not is_later, is_for_types)

    return list(visit(ast.parse(text), True, False))


@functools.cache
def imports_of(module):
    return imports_in(SOURCES[module].read_text(encoding="utf-8"), module)


def own_name(imported):
    """The name within our package, or None for another's. What is no module of ours comes from `__init__`."""
    package, _, name = imported.partition(".")
    return None if package != ss.__name__ else name if name.partition(".")[0] in PLACES else "__init__"


def edges(*prefixes):
    """(module, name) for what the modules under these prefixes, or all of them, import from our package."""
    modules = [module for module in SOURCES if not prefixes or is_under(module, prefixes)]
    assert modules
    return [(module, name) for module in modules for each in imports_of(module) if (name := own_name(each.name))]


def is_under(name, prefixes):
    return any(f"{name}.".startswith(f"{prefix}.") for prefix in prefixes)


def part_of(name):
    return max((part for part in PLACES if is_under(name, [part])), key=len)


def place(name):
    return PLACES[part_of(name)]


@pytest.mark.parametrize(
    "line",
    [
        "import starsim_jax.model.disease as disease",
        "from starsim_jax import model",
        "from starsim_jax.model.disease import OPTIONS",
        "from .. import model",
        "from ..model import disease",
        "def later():\n    from ..model.disease import OPTIONS",
        "if TYPE_CHECKING:\n    from ..model.disease import Shares",
        "importlib.import_module('starsim_jax.model.disease')",
        "importlib.import_module('..model.disease', __package__)",
    ],
)
def test_every_form_of_import_is_seen(line):
    (found,) = imports_in(line, "solvers.base")
    assert is_under(own_name(found.name), ["model"])


def test_every_part_has_a_place():
    assert set(map(part_of, SOURCES)) == set(PLACES)


def test_each_part_imports_only_those_before_it():
    assert not [(module, name) for module, name in edges() if place(name) > place(module)]


def modules_run_by(module):
    """The modules that it imports, at once or later, other than for their types."""
    for name in filter(None, (own_name(x.name) for x in imports_of(module) if not x.is_for_types)):
        parent = name.rpartition(".")[0]
        yield next(x for x in (name, f"{name}.__init__", parent, f"{parent}.__init__") if x in SOURCES)


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: set(modules_run_by(module)) - {module} for module in SOURCES}
    assert "solvers.run_state" in graph["solvers.model"]
    # This raises an error that names the circle.
    graphlib.TopologicalSorter(graph).prepare()


def test_the_backend_knows_nothing_of_models():
    assert not [(module, name) for module, name in edges("backend") if place(name) >= place("model")]


def test_a_solver_never_sees_a_declaration():
    """Nor does the program that it runs, so none reaches it that way."""
    running = [(module, name) for module, name in edges() if part_of(module) in ("program", "agents", "solvers")]
    seen = [(module, name) for module, name in running if is_under(name, ["model", "lowering"])]
    assert not [(module, name) for module, name in seen if not is_under(name, PLAIN)]


def test_nothing_outside_lowering_reaches_into_its_context():
    """Neither by importing it, nor as an attribute of what is lowered or of a compiler."""
    outside = [module for module in SOURCES if not is_under(module, ["lowering"])]
    assert not [(module, name) for module, name in edges(*outside) if is_under(name, ["lowering.context"])]
    for module in outside:
        nodes = ast.walk(ast.parse(SOURCES[module].read_text(encoding="utf-8")))
        assert not {x.attr for x in nodes if isinstance(x, ast.Attribute)} & {"context", "_context"}, module


def test_ready_made_models_use_public_names_only():
    """`keywords.py` declares no model: it checks the keywords that they are given."""
    used = {name for module, name in edges("library") if module != "library.keywords" and place(name) != place(module)}
    for module, _, name in (each.rpartition(".") for each in used):
        assert name in ss.__all__, f"{module}.{name}"
        assert getattr(ss, name) is getattr(importlib.import_module(f"{ss.__name__}.{module}"), name)


def test_every_file_that_the_manual_names_exists():
    top = Path(__file__).parents[1]
    files = [
        *SOURCES.values(),
        *(x for name in ("tests", "benchmarks", "examples") for x in (top / name).rglob("*.py")),
    ]
    pages = [top / "README.md", top / "CONTRIBUTING.md", *(top / "docs").glob("*.md")]
    named = {x for page in pages for x in re.findall(r"`([\w/]+\.py)\b", page.read_text(encoding="utf-8"))}
    assert named and not [x for x in named if not any(file.as_posix().endswith(f"/{x}") for file in files)]


def test_importing_the_package_imports_no_heavy_library():
    reached, heavy = ["__init__"], []
    for module in reached:
        for name in (each.name for each in imports_of(module) if each.is_eager):
            heavy += [(module, name)] * (name.partition(".")[0] in HEAVY)
            parts = (own_name(name) or "").split(".")
            above = [".".join(parts[:count] + end) for count in range(len(parts) + 1) for end in ([], ["__init__"])]
            reached += [each for each in above if each in SOURCES and each not in reached]
    assert "solvers.abm" in reached and "agents.agent_kernel" not in reached
    assert not heavy
