"""What Numba lacks for talking to C: pointers, atomic operations and calls by address. Addresses are integers."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types

from . import formulas, generator
from .fragments import CalledCompiler, FragmentCompiler
from .shared import INTERRUPTED, SYMBOL

_WORD = ir.IntType(64)
_AS_ANNOTATED = {int: types.int64, float: types.float64, bool: types.boolean}

Function = TypeVar("Function", bound=Callable[..., Any])
# An intrinsic is called without its first argument, which no annotation can say.
intrinsic: Callable[[Any], Any] = extending.intrinsic
as_word: Callable[[Any], int] = cast(Any, types.int64)


def compiled_with(**options: Any) -> Callable[[Function], Function]:
    """Numba's `njit`, for functions that only other native code calls. Division by zero gives infinity, as in JAX."""
    common = {
        "error_model": "numpy",
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
        "pipeline_class": FragmentCompiler,
    }

    def decorate(function: Function) -> Function:
        dispatcher = cast(Any, numba.njit)(**(common | options))(function)
        wanted = [_AS_ANNOTATED.get(each.annotation) for each in inspect.signature(function).parameters.values()]
        template_for = dispatcher.get_call_template
        # Left to itself, Numba compiles a function again for each literal and each width of integer that it is given.
        dispatcher.get_call_template = lambda given, keywords: template_for(
            tuple(kind or actual for kind, actual in zip(wanted, given, strict=True)), keywords
        )
        return dispatcher

    return decorate


def compiled(function: Function) -> Function:
    return compiled_with()(function)


def called(function: Function) -> Function:
    """Never inlined: for a large function with many callers, whose copies would be slow to compile.

    Numba otherwise passes `forceinline` on from the first caller.
    """
    return compiled_with(pipeline_class=CalledCompiler, forceinline=False)(function)


def inlined(function: Function) -> Function:
    return compiled_with(forceinline=True)(function)


# These are plain Python, since JAX runs them too.
for _module in (formulas, generator):
    for _function in vars(_module).values():
        if getattr(_function, "__module__", None) == _module.__name__:
            extending.register_jitable(error_model="numpy")(_function)


def _at_address(kind: Any) -> Any:
    @intrinsic
    def pointer(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

        return kind(types.int64), generate

    return pointer


def _pointer_to(item: Any) -> Any:
    return _at_address(types.CPointer(item))


words, floats, ints, halves = map(_pointer_to, (types.int64, types.float64, types.int32, types.uint32))
octets = _pointer_to(types.uint8)


def record_of(fields: np.dtype) -> Any:
    """A function from an address to the record there, whose fields can then be read and written by name."""
    return _at_address(numba.from_dtype(fields))


def _bit_count(name: str) -> Any:
    @intrinsic
    def count(_: Any, word: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            is_zero_undefined = [] if name == "ctpop" else [ir.Constant(ir.IntType(1), 0)]
            return getattr(builder, name)(args[0], *is_zero_undefined)

        return types.int64(types.uint64), generate

    return count


lowest_bit, leading_zeros, bits_set = map(_bit_count, ("cttz", "ctlz", "ctpop"))


@intrinsic
def prefetch(_: Any, pointer: Any, index: Any) -> Any:
    """Asks for an item that will soon be read."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        number, address = ir.IntType(32), builder.gep(args[0], [args[1]])
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind), [address, *map(number, (0, 3, 1))]
        )
        return context.get_dummy_value()

    return types.none(pointer, types.int64), generate


@intrinsic
def keep_alive(_: Any, *arrays: Any) -> Any:
    """Numba frees an array after its last use by name, whatever still holds its address."""
    return types.none(types.StarArgTuple(arrays)), lambda context, *_: context.get_dummy_value()


@intrinsic
def shared_address(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        symbol = builder.module.globals.get(SYMBOL) or ir.GlobalVariable(builder.module, _WORD, SYMBOL)
        return builder.ptrtoint(symbol, _WORD)

    return types.int64(), generate


@intrinsic
def atomic_add(_: Any, address: Any, amount: Any) -> Any:
    """Adds to a word, and returns what it held."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", builder.inttoptr(args[0], _WORD.as_pointer()), args[1], "seq_cst")

    return types.int64(types.int64, types.int64), generate


@intrinsic
def atomic_replace(_: Any, address: Any, old: Any, new: Any) -> Any:
    """Sets a word if it still holds `old`, and returns whether it did."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], _WORD.as_pointer())
        return builder.extract_value(builder.cmpxchg(pointer, args[1], args[2], "seq_cst", "seq_cst"), 1)

    return types.boolean(types.int64, types.int64, types.int64), generate


@intrinsic
def fresh_word(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(args[0], _WORD.as_pointer()), "monotonic", 8)

    return types.int64(types.int64), generate


@intrinsic
def invoke(_: Any, function: Any, arguments: Any) -> Any:
    """Calls a C function on a tuple of words."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [builder.extract_value(args[1], index) for index in range(len(arguments))]
        return builder.call(
            builder.inttoptr(args[0], ir.FunctionType(_WORD, [_WORD] * len(values)).as_pointer()), values
        )

    return types.int64(types.int64, types.UniTuple(types.int64, len(arguments))), generate


@compiled
def is_interrupted() -> bool:
    return fresh_word(shared_address() + 8 * INTERRUPTED) != 0


@compiled
def pair(address: int, index: int) -> Any:
    """Two 32-bit words as one number."""
    return generator.joined(np.uint64(halves(address)[2 * index]), np.uint64(halves(address)[2 * index + 1]))
