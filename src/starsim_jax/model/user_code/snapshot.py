"""A sim's code as it was when the sim was made.

Code whose variables are still as they were is used as it is. Otherwise a copy of it is given their old values.
"""

import collections
import copy
import functools
import types
import weakref
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

import numpy as np

from ...errors import CapabilityError
from ..modules import Code
from .bytecode import usage_of
from .rebinding import class_with, compiler_of, own_bases, unbound
from .variables import (
    Reads,
    checksum,
    code_within,
    is_own,
    is_own_object,
    items_of,
    read_now,
    with_items,
    wrapped_by,
)

_SCALARS = (int, float, complex, str, bytes, np.generic)
# For each function under `jit`, what it read when first met. It has compiled that in, whatever it would read now.
_COMPILED_WITH: weakref.WeakKeyDictionary[Any, Reads] = weakref.WeakKeyDictionary()


class Snapshot(Reads):
    """The values that a sim's code read when the sim was made, for its runs, checkpoints and saved files.

    Args:
        roots: The sim's functions and modules.
        earlier: Those of them that keep what they read in another snapshot, each with that snapshot.
    """

    def __init__(self, roots: Iterable[Any] = (), earlier: Iterable[tuple[Any, "Snapshot"]] = ()) -> None:
        self._earlier = list(earlier)
        own = (root for root in roots if code_within(root) is not None)
        self._roots = [root for root in own if not any(_is_same(root, each) for each, _ in self._earlier)]
        self._stand_ins: dict[int, tuple[Any, Any]] = {}
        super().__init__(self._roots)
        self._outdated = {id(wrapped_by(code)) for code, _ in self.known.values() if _is_outdated(code)}
        self._recompiled: dict[int, Any] = {}
        self._settings = {id(x): self._kept(_settings(x)) for x in self._roots if isinstance(x, Code)}

    def __bool__(self) -> bool:
        return bool(self.known or self._earlier)

    def __deepcopy__(self, _: Any) -> "Snapshot":
        return self

    def __getstate__(self) -> Any:
        """Another process gets code with its variables as they are now, so the copies are sent beside it."""
        settings = [(x, self._changed_settings(x)) for x in self._roots if isinstance(x, Code)]
        return self._roots, self._earlier, list(self._copies(self._roots).values()), settings

    def __setstate__(self, state: Any) -> None:
        self._roots, self._earlier, pairs, settings = state
        self._stand_ins, self._outdated, self._recompiled = {id(pair[0]): pair for pair in pairs}, set(), {}
        Reads.__init__(self, [*self._roots, *(made for _, made in pairs)])
        self._settings = {id(x): self._kept(_settings(x)) | dict.fromkeys(names, ...) for x, names in settings}

    def passed_on(self, roots: Iterable[Any]) -> list[tuple[Any, "Snapshot"]]:
        """Those of `roots` that this holds, each with the snapshot that first took it."""
        taken = [*((root, self) for root in self._roots), *self._earlier]
        return [pair for root in roots for pair in taken if _is_same(root, pair[0])]

    def of(self, code: Any) -> dict[str, Any]:
        return Reads.of(self.holder(code), code)

    def as_made(self, function: Any) -> Any:
        """A function, or any other callable, that reads what this one did."""
        return self.holder(function)._copies([function]).get(id(function), (None, function))[1]

    def replacements(self, modules: Iterable[Code]) -> dict[int, Any]:
        """The modules' functions and classes that must be replaced, by id, as `copy.deepcopy` takes them."""
        for module in (modules := list(modules)):
            for name in self.holder(module)._changed_settings(module)[:1]:
                raise CapabilityError(
                    f"{module.name}.{name} was changed after the sim was made, and other sims may share that module. "
                    "Make a module for each sim, and set its values first; or use pars=."
                )
        pairs = (pair for module in modules for pair in self.holder(module)._copies([module]).values())
        return {id(code): made for code, made in pairs if callable(code) and not is_own_object(code)}

    def restored(self) -> dict[int, Any]:
        """By id, the copy that runs use of each piece of code whose variables have since changed."""
        roots = [*self._roots, *(root for root, _ in self._earlier)]
        return {id(code): made for root in roots for code, made in self.holder(root)._copies([root]).values()}

    def _changed_settings(self, module: Code) -> list[str]:
        if (then := self._settings.get(id(module))) is None:
            return []
        now, restorer = _settings(module), _Restorer(self, [])
        return [x for x in then | now if not restorer.holds(x, then.get(x, ...), now.get(x, ...))]

    def holder(self, code: Any) -> "Snapshot":
        """The snapshot that first took some code."""
        own = (holder for root, holder in self._earlier if _is_same(root, code))
        reading = (x for x in (self, *(holder for _, holder in self._earlier)) if id(code) in x.known)
        return next(own, None) or next(reading, self)

    def _copies(self, roots: list[Any]) -> dict[int, tuple[Any, Any]]:
        restorer = _Restorer(self, [*roots, *(made for _, made in self._stand_ins.values())], self._outdated)
        copies = restorer.copies(self._recompiled)
        self._recompiled |= {key: made for key, (code, made) in copies.items() if wrapped_by(code)}
        return copies | {key: (x, copies.get(id(y), (y, y))[1]) for key, (x, y) in self._stand_ins.items()}


def _settings(module: Code) -> dict[str, Any]:
    """The values that a user can set on a module. A run changes only its copy."""
    own = (x for x in vars(module) if not x.startswith("_"))
    given = [x for x in own if not isinstance(getattr(type(module), x, None), functools.cached_property)]
    pars = vars(module).get("_defined_pars", {})
    return {name: vars(module)[name] for name in given} | {f"pars.{name}": value for name, value in pars.items()}


def _is_outdated(code: Any) -> bool:
    """Whether this is a function under `jit` that may have been compiled with other values than it reads now."""
    if not ((inner := wrapped_by(code)) and compiler_of(code)):
        return False
    try:
        return bool(_Restorer(_COMPILED_WITH.setdefault(code, Reads([inner])), [inner]).stale)
    except (TypeError, CapabilityError):
        return True


def _is_same(one: Any, other: Any) -> bool:
    """Whether two values are one object, or one method, which Python makes anew each time that it is asked for."""
    return one is other or (isinstance(one, types.MethodType) and one == other)


class _Restorer:
    """Finds the code under `roots` that reads a changed value, or reads code that does, and makes its copies."""

    def __init__(self, reads: Reads, roots: list[Any], outdated: Container[int] = ()) -> None:
        self._reads = reads
        self._code, readers = self._reached(roots)
        self._assigned, self._mutated, self._commanded = self._outputs()
        self.stale: set[int] = set()
        found = [key for key, code in self._code.items() if key in outdated or self._differing(code)]
        while found:
            if (key := found.pop()) not in self.stale:
                self.stale.add(key)
                found += readers[key]
        self._made: dict[int, Any] = {}
        # Code may read itself, so its variables are set once every copy exists.
        self._unfilled: list[tuple[Callable[[Mapping[str, Any]], None], Any]] = []

    def copies(self, made: Mapping[int, Any]) -> dict[int, tuple[Any, Any]]:
        """By id, each piece of stale code and its copy, of which some may have been `made` already."""
        self._made |= made
        pairs = {key: (self._code[key], self._restored(self._code[key])) for key in self.stale}
        for bind, code in self._unfilled:
            bind(self._old_values(code))
        return pairs

    def _then(self, code: Any) -> dict[str, Any]:
        # super() finds a class's parents by this variable, and would find the class itself from a copy of it.
        return {name: x for name, x in self._reads.known.get(id(code), (None, {}))[1].items() if name != "__class__"}

    def _reached(self, roots: list[Any]) -> tuple[dict[int, Any], dict[int, list[int]]]:
        """The code by id, and the ids of what reads each."""
        code, readers, seen = {}, collections.defaultdict[int, list[int]](list), set()
        waiting = [(root, 0) for root in roots]
        while waiting:
            value, reader = waiting.pop()
            if isinstance(value, _SCALARS) or (id(value), reader) in seen:
                continue
            seen.add((id(value), reader))
            if (within := code_within(value)) is None:
                waiting += [(item, reader) for item in (items_of(value) or {}).values()]
                continue
            readers[id(value)] += [reader] if reader else []
            if id(value) not in code:
                code[id(value)] = value
                waiting += [(item, id(value)) for item in (*within, *self._then(value).values())]
        return code, readers

    def _outputs(self) -> tuple[set[str], set[str], set[str]]:
        """The names that the code assigns, mutates and commands. These are its output, and are not restored.

        A method of an ordinary class that none of the code calls, such as a setter, is the user's to call.
        """
        functions = [x for x in self._code.values() if isinstance(x, types.FunctionType) and is_own(x)]
        called = {name for x in functions for name in usage_of(x).names}
        classes = (x for x in self._code.values() if isinstance(x, type) and not issubclass(x, Code))
        called |= {x.__name__ for x in self._code.values() if isinstance(x, types.MethodType)} | {"__call__"}
        idle = {id(member) for x in classes for name, member in self._then(x).items() if name not in called}
        writes = [usage_of(x) for x in functions if id(x) not in idle]
        return (
            {name for x in writes for name in x.assigned},
            {name for x in writes for name in x.mutated},
            {name for x in writes for name in x.commanded},
        )

    def _differing(self, code: Any) -> list[str]:
        then = self._then(code)
        now = read_now(code) if then else {}
        inputs = (name for name in then if not self._is_assigned(code, name))
        return [name for name in inputs if not self.holds(name, then[name], now.get(name, self))]

    def _is_assigned(self, holder: Any, name: Any) -> bool:
        """Whether the code itself gives new values to this variable of a function, or this attribute."""
        module, dot, own = str(name).rpartition(".")
        if isinstance(holder, types.FunctionType):
            return dot + own in self._assigned or (bool(module) and own in self._assigned)
        return type(holder) not in (dict, list, tuple) and f".{own}" in self._assigned

    def holds(self, name: Any, kept: Any, now: Any) -> bool:
        """Whether a variable or an item is still what it was, leaving aside what any code in it reads."""
        own = str(name).rpartition(".")[2]
        if isinstance(kept, _SCALARS):
            return kept is now or (type(kept) is type(now) and bool(kept == now))
        return self._reads.original(kept) is now and (own in self._mutated or self._is_intact(name, kept))

    def _is_intact(self, name: Any, kept: Any) -> bool:
        original = self._reads.original(kept)
        if id(kept) in self._reads.sums and self._reads.sums[id(kept)] != checksum(kept):
            raise CapabilityError(
                f"{name}, which the sim's code reads, was changed in place after the sim was made, and was too large "
                "to copy. Give each sim its own array or table."
            )
        if self._has_changed_within(name, kept):
            return False
        # A generator is meant to move on.
        if original is kept or isinstance(kept, np.random.Generator):
            return True
        if (items := items_of(kept)) is not None:
            now = items_of(original) or {}
            held = (self._is_assigned(kept, key) or self.holds(key, x, now[key]) for key, x in items.items())
            return items.keys() == now.keys() and all(held)
        return bool(kept == original) if isinstance(kept, set) else checksum(kept) == checksum(original)

    def _has_changed_within(self, name: Any, kept: Any) -> bool:
        """Whether this is another package's object that is not as it was, and is not the code's own output."""
        own, then = str(name).rpartition(".")[2], self._reads.pickles.get(id(kept))
        return then is not None and own not in self._mutated | self._commanded and not then.matches(kept)

    def _old_values(self, code: Any) -> dict[str, Any]:
        """Those of its variables that are no longer what it should read."""
        now = read_now(code)
        outputs = {name for name, x in now.items() if x is not None and self._is_assigned(code, name)}
        old = {name: self._old_value(name, kept) for name, kept in self._then(code).items() if name not in outputs}
        return {name: value for name, value in old.items() if name not in now or value is not now[name]}

    def _old_value(self, name: Any, kept: Any) -> Any:
        own, original = str(name).rpartition(".")[2], self._reads.original(kept)
        if self._has_changed_within(name, kept):
            return self._reads.pickles[id(kept)].restored()
        if original is kept:
            return self._restored(kept)
        if own in self._mutated:
            return original
        if (items := items_of(kept)) is None:
            return original if self._is_intact(name, kept) else copy.copy(kept)
        old, present = {key: self._old_value(key, x) for key, x in items.items()}, items_of(original) or {}
        is_same = old.keys() == present.keys() and all(x is present[key] for key, x in old.items())
        return original if is_same else with_items(kept, old)

    def _restored(self, code: Any) -> Any:
        if id(code) not in self.stale:
            return code
        if id(code) not in self._made:
            # A class that holds one of its own objects meets itself here.
            self._made[id(code)] = code
            self._made[id(code)] = self._copy(code)
        return self._made[id(code)]

    def _copy(self, code: Any) -> Any:
        match code:
            case type():
                bases = [self._restored(base) for base in own_bases(code)]
                return class_with(code, bases, read_now(code) | self._old_values(code))
            case types.FunctionType() if is_own(code):
                return self._function(code)
            case functools.partial():
                keywords = {name: self._restored(x) for name, x in code.keywords.items()}
                return functools.partial(self._restored(code.func), *map(self._restored, code.args), **keywords)
            case types.MethodType():
                return types.MethodType(self._restored(code.__func__), self._restored(code.__self__))
            case staticmethod() | classmethod():
                return type(code)(self._restored(code.__func__))
            case property():
                return code.getter(self._restored(code.fget))
            case _ if is_own_object(code):
                made: Any = object.__new__(self._restored(type(code)))
                names = (x for x in vars(code) if x in self._then(code) or self._is_assigned(code, x))
                vars(made).update({name: vars(code)[name] for name in names})
                self._unfilled.append((vars(made).update, code))
                return made
        if (inner := wrapped_by(code)) is None:
            # A part of the model is known by identity. Its functions are replaced where they are called.
            return code
        if (compiled := compiler_of(code)) is None:
            raise self._stuck(inner, "is within a decorator that cannot be put on a copy of it")
        return compiled(self._restored(inner))

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        if stored := usage_of(function).globals_set:
            raise self._stuck(function, f"sets the global {min(stored)}, which a copy of it could not")
        made, bind = unbound(function, self._assigned)
        self._unfilled.append((bind, function))
        return made

    def _stuck(self, function: types.FunctionType, why: str) -> CapabilityError:
        names = " and ".join(self._differing(function)) or "a value"
        return CapabilityError(
            f"{function.__name__} reads {names}, which changed after the sim was made, and it {why}. Pass the value "
            "to it as an argument, or make the sim again."
        )
