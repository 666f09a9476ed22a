"""Every name of an operation in the source is in the table. A misspelt one would only make a test of it false."""

import ast
from pathlib import Path

import pytest

import starsim_jax as ss
from starsim_jax.program.operations import OPERATIONS

# Their first argument is such a name.
CALLS = ("operation", "leaf", "Node", "nodes")


def names_in(text):
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Compare(left=ast.Attribute(attr="op"), comparators=values):
                pass
            case ast.Match(subject=ast.Attribute(attr="op"), cases=cases):
                values = [case.pattern for case in cases]
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[first, *_]) if name in CALLS:
                values = [first.body, first.orelse] if isinstance(first, ast.IfExp) else [first]
                values = [each for each in values if isinstance(each, ast.Constant)]
            case _:
                continue
        parts = (part for value in values for part in ast.walk(value))
        yield from (x.value for x in parts if isinstance(x, ast.Constant) and isinstance(x.value, str))


@pytest.mark.parametrize(
    "text",
    [
        "x.op == 'typo'",
        "x.args[0].op not in ('add', 'typo')",
        "match x.op:\n    case 'add' | 'typo': pass",
        "program.nodes('typo')",
        "leaf('typo', 0)",
        "operation('add' if x else 'typo', x)",
    ],
)
def test_a_misspelt_name_is_seen_in_every_form(text):
    assert set(names_in(text)) - set(OPERATIONS) == {"typo"}


def test_every_name_in_the_source_is_in_the_table():
    paths = Path(ss.__file__).parent.rglob("*.py")
    found = {(path.name, name) for path in paths for name in names_in(path.read_text(encoding="utf-8"))}
    assert ("leaves.py", "par") in found
    assert not {(file, name) for file, name in found if name not in OPERATIONS}
