"""What the bytecode of a user's function says about it. No other module knows Python's instructions."""

import collections
import dis
import functools
import types
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

_CHANGES_IN_PLACE = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "fill", "sort"}
_CHANGES_IN_PLACE |= {"pop", "popleft", "popitem", "remove", "discard", "clear"}
_OPERATIONS = ("BINARY_OP", "COMPARE_OP", "UNARY_NEGATIVE", "UNARY_INVERT")


class Usage(NamedTuple):
    """The names that a function uses, with those of any function or class that is defined within it.

    Attributes:
        names: Its globals and attributes, in the order of first use.
        globals_read: The globals that it reads, in the same order.
        globals_set: The globals that it assigns.
        assigned: The globals, closure variables and attributes that it assigns. An attribute's name starts with a dot,
            since `self.rate = rate` sets no variable.
        mutated: The names of what it changes in place, as `log` and `counts` in `log.counts[day] = 1`.
        commanded: The names of what it calls only for the effect, as `writer` in the statement `writer.save(x)`.
        strings: Every name, even of a local variable, and every string literal.
        compares: Whether it has a comparison.
        tokens: Its names, numbers and operators as they first come in the source, and then its strings. Unlike
            bytecode, these are the same under each Python. Saved files hold a hash of them.
    """

    names: tuple[str, ...]
    globals_read: tuple[str, ...]
    globals_set: frozenset[str]
    assigned: frozenset[str]
    mutated: frozenset[str]
    commanded: frozenset[str]
    strings: frozenset[str]
    compares: bool
    tokens: tuple[str, ...]


def usage_of(function: types.FunctionType) -> Usage:
    return _usage(function.__code__)


@functools.lru_cache(maxsize=1024)
def _usage(code: types.CodeType) -> Usage:
    steps = list(_instructions(code))
    assigned, mutated, commanded = _writes(steps, code.co_freevars)
    return Usage(
        names=tuple(dict.fromkeys(x.argval for x in steps if x.opcode in dis.hasname)),
        globals_read=tuple(dict.fromkeys(x.argval for x in steps if x.opname in ("LOAD_GLOBAL", "LOAD_NAME"))),
        globals_set=frozenset(x.argval for x in steps if x.opname == "STORE_GLOBAL"),
        assigned=frozenset(assigned),
        mutated=frozenset(mutated),
        commanded=frozenset(commanded),
        strings=frozenset(x.argval for x in steps if isinstance(x.argval, str)),
        compares=any(x.opname == "COMPARE_OP" for x in steps),
        tokens=_tokens(steps, set(code.co_freevars) - {"__class__"}),
    )


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        yield from _instructions(step.argval) if isinstance(step.argval, types.CodeType) else [step]


def _is_nonlocal(step: dis.Instruction, closure: Container[str]) -> bool:
    """Whether it names a global, an attribute or a variable of the closure."""
    return step.opcode in dis.hasname or (step.opname.endswith("_DEREF") and step.argval in closure)


def _writes(steps: list[dis.Instruction], closure: Container[str]) -> tuple[set[str], set[str], set[str]]:
    chains, assigned, mutated = collections.defaultdict[Any, set[str]](set), set(), set()
    commanded = set()
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        # The parts of `log.counts[day]` all start at one place in the source.
        place = step.positions or dis.Positions()
        chain, is_named = chains[place.lineno, place.col_offset], _is_nonlocal(step, closure)
        if is_named and step.opname.startswith(("STORE", "DELETE")):
            assigned.add("." * step.opname.endswith("_ATTR") + step.argval)
            mutated |= chain
        elif step.opname in ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR") or (
            step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval in _CHANGES_IN_PLACE
        ):
            mutated |= chain
        elif is_named:
            chain.add(step.argval)
        elif step.opname.startswith("CALL") and following and following.opname == "POP_TOP":
            commanded |= chain
    return assigned, mutated, commanded


def _tokens(steps: list[dis.Instruction], closure: Container[str]) -> tuple[str, ...]:
    tokens = dict.fromkeys(filter(None, (_token(step, closure) for step in sorted(steps, key=_end))))
    # Pythons differ on where the text within an f-string is.
    return tuple(sorted(tokens, key=lambda token: token.startswith(("'", '"'))))


def _end(step: dis.Instruction) -> tuple[int, int]:
    place = step.positions or dis.Positions()
    return place.end_lineno or 0, place.end_col_offset or 0


def _token(step: dis.Instruction, closure: Container[str]) -> str | None:
    if step.opname in _OPERATIONS:
        return step.argrepr.removeprefix("bool(").removesuffix(")") or step.opname
    if _is_nonlocal(step, closure):
        return str(step.argval)
    is_constant = step.opcode in dis.hasconst or "SMALL_INT" in step.opname
    return repr(step.argval) if is_constant and (isinstance(step.argval, str) or _has_number(step.argval)) else None


def _has_number(constant: Any) -> bool:
    return any(map(_has_number, constant)) if isinstance(constant, tuple) else isinstance(constant, int | float)


def is_discarded(caller: types.FrameType) -> bool:
    """Whether the call that a frame is making is a statement by itself, in a script or at a prompt."""
    after = next((x for x in dis.get_instructions(caller.f_code) if x.offset > caller.f_lasti), None)
    return after is not None and (after.opname in ("POP_TOP", "PRINT_EXPR") or after.argrepr == "INTRINSIC_PRINT")


def is_testing_truth(caller: types.FrameType) -> bool:
    """Whether a frame is at an `if`, `and`, `or` or `not`, rather than in a call that asks for a truth value."""
    return any(word in dis.opname[caller.f_code.co_code[caller.f_lasti]] for word in ("JUMP", "NOT", "TO_BOOL"))
