"""Imports point one way, as docs/architecture.md says. The source is read, and nothing is run."""

import ast
import functools
import importlib.util
import re
from pathlib import Path
from typing import NamedTuple

import pytest

import starsim_jax as ss

ROOT = Path(ss.__file__).parent

# Each part imports only from those before it. A new one fails the first test until it has a place here.
ORDER = [
    *("version", "errors", "settings", "atomic", "forks", "devices", "arrays", "interrupts", "display", "keys"),
    *("fused", "native", "workers", "calls", "io.tables"),
    *("model", "geo", "program", "agents", "solvers", "choosing", "results", "io"),
    *("guards", "simulator", "sensitivities", "live", "jitting", "ensembles", "inference", "fit"),
    *("sim_arguments", "sim", "multisim", "library", "saving", "__init__", "demo", "__main__"),
]
# The same within program/. Its other files are the program and its evaluation, and come before all of these.
LOWERING = ["survey", "compiling", "building", "planning", "lowering", "ties", "describing", "disease", "pregnancy"]
# What a program holds of model/: plain values and mathematics, which declare nothing.
PLAIN = {"model.dimensions.Dimension", "model.families", "model.timeline", "model.units.Unit"}
HEAVY = {"arviz", "blackjax", "dask", "diffrax", "llvmlite", "matplotlib", "networkx", "numba", "optax", "pandas"}
HEAVY |= {"IPython", "python_calamine", "scipy", "xarray"}


class Import(NamedTuple):
    """`name` is dotted down to the thing imported. It `is_eager` if importing its module carries it out."""

    name: str
    is_eager: bool


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts)


SOURCES = {module_of(path): path for path in ROOT.rglob("*.py")}


def imports_in(text, module):
    """Every import, in whatever form and place, and every string that names a module of ours, as importlib takes."""
    package = ".".join([ss.__name__, *module.split(".")[:-1]])

    def visit(node, is_eager):
        if isinstance(node, ast.Import):
            yield from (Import(alias.name, is_eager) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (Import(f"{base}.{alias.name}", is_eager) for alias in node.names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            name = node.value.removeprefix(ss.__name__).lstrip(".")
            if "." in node.value and name in SOURCES and not re.fullmatch(r"\.\w+", node.value):
                yield Import(f"{ss.__name__}.{name}", False)
        is_for_types = isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)
        is_later = is_for_types or isinstance(node, ast.FunctionDef)
        for child in ast.iter_child_nodes(node):
            yield from visit(child, is_eager and not is_later)

    return list(visit(ast.parse(text), True))


@functools.cache
def imports_of(module):
    return imports_in(SOURCES[module].read_text(encoding="utf-8"), module)


def own_name(imported):
    """The name within our package, or None for another's. What is no module of ours comes from `__init__`."""
    package, _, name = imported.partition(".")
    return None if package != ss.__name__ else name if name.partition(".")[0] in ORDER else "__init__"


def edges(*prefixes):
    """(module, name) for what the modules under these prefixes, or all of them, import from our package."""
    modules = [module for module in SOURCES if not prefixes or is_under(module, prefixes)]
    assert modules
    return [(module, name) for module in modules for each in imports_of(module) if (name := own_name(each.name))]


def is_under(name, prefixes):
    return any(f"{name}.".startswith(f"{prefix}.") for prefix in prefixes)


def part_of(name):
    return max((part for part in ORDER if is_under(name, [part])), key=len)


def place(name):
    return ORDER.index(part_of(name))


def step_of_lowering(name):
    """-1 for the program itself."""
    step = name.split(".")[1]
    return LOWERING.index(step) if step in LOWERING else -1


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
    (found,) = imports_in(line, "native.call")
    assert is_under(own_name(found.name), ["model"])


def test_every_part_has_a_place():
    assert set(map(part_of, SOURCES)) == set(ORDER)


def test_each_part_imports_only_those_before_it():
    assert not [(module, name) for module, name in edges() if place(name) > place(module)]


def test_each_step_of_lowering_imports_only_those_before_it():
    within = [(module, name) for module, name in edges("program") if is_under(name, ["program"])]
    assert not [(module, name) for module, name in within if step_of_lowering(name) > step_of_lowering(module)]


def test_native_code_knows_nothing_of_models():
    assert not [(module, name) for module, name in edges("native", "fused") if place(name) >= place("model")]


def test_a_solver_never_sees_a_declaration():
    """Nor does the program that it runs, so none reaches it that way."""
    program = [module for module in SOURCES if is_under(module, ["program"]) and step_of_lowering(module) < 0]
    declaring = ["model", *(f"program.{step}" for step in LOWERING)]
    seen = [(module, name) for module, name in edges("solvers", "agents", *program) if is_under(name, declaring)]
    assert not [(module, name) for module, name in seen if not is_under(name, PLAIN)]


def test_ready_made_models_use_public_names_only():
    """`options.py` declares no model: it checks the keywords that they are given."""
    used = {name for module, name in edges("library") if module != "library.options" and place(name) != place(module)}
    for module, _, name in (each.rpartition(".") for each in used):
        assert name in ss.__all__, f"{module}.{name}"
        assert getattr(ss, name) is getattr(importlib.import_module(f"{ss.__name__}.{module}"), name)


def test_importing_the_package_imports_no_heavy_library():
    reached, heavy = ["__init__"], []
    for module in reached:
        for name in (each.name for each in imports_of(module) if each.is_eager):
            heavy += [(module, name)] * (name.partition(".")[0] in HEAVY)
            parts = (own_name(name) or "").split(".")
            above = [".".join(parts[:count] + end) for count in range(len(parts) + 1) for end in ([], ["__init__"])]
            reached += [each for each in above if each in SOURCES and each not in reached]
    assert "solvers.abm" in reached and "agents.steps" not in reached
    assert not heavy
