"""An identity that XLA's CPU compiler cannot fuse through. An optimisation barrier is removed too early to serve."""

from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .arrays import Value, xla_metadata_call

_stored = Primitive("stored")
_stored.def_impl(lambda value: value)
_stored.def_abstract_eval(lambda value: value)
ad.deflinear2(_stored, lambda cotangent, _: [_stored.bind(cotangent)])
batching.defvectorized(_stored)
mlir.register_lowering(_stored, lambda _, value: [value])
mlir.register_lowering(
    _stored, mlir.lower_fun(xla_metadata_call(lambda value: value, inlineable="false"), False), "cpu"
)


def stored(value: Value) -> Value:
    """The value, worked out once and kept in memory, as its derivatives are. XLA would repeat it for each reader."""
    return _stored.bind(value)
