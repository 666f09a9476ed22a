"""Imports point one way."""

import ast
from pathlib import Path

import starsim_jax

ORDER = [
    "errors",
    "settings",
    "devices",
    "arrays",
    "display",
    "keys",
    "fused",
    "native",
    "workers",
    "model",
    "program",
    "agents",
    "solvers",
    "results",
    "guards",
    "simulator",
    "live",
    "jitting",
    "ensembles",
    "inference",
    "fit",
    "sim_arguments",
    "sim",
    "multisim",
]


def test_each_part_imports_only_those_before_it():
    root = Path(starsim_jax.__file__).parent
    for position, part in enumerate(ORDER):
        for path in [*root.glob(f"{part}/**/*.py"), *root.glob(f"{part}.py")]:
            depth = len(path.relative_to(root).parts)
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.ImportFrom) and node.level == depth:
                    assert node.module.split(".")[0] in ORDER[:position], f"{path.name} imports {node.module}"
