"""The lengths of time in an outcome's `delay=` or `dur=`, in the order in which they are applied."""

import functools
import math
from typing import NamedTuple

from ...model import families
from ...model.delay_sums import delays_in
from ...model.expressions import Expr
from ...program.nodes import ONE, ZERO, Node, Varies
from ..context import TINY
from ..dwell_times.erlang_stages import scaled_distribution
from ..expressions.compiler import Compiler


class Length(NamedTuple):
    """`scale` times `family(**args)`, with the mean and the variance of that."""

    family: type[families.Family]
    names: tuple[str, ...]
    args: tuple[Node, ...]
    scale: Node
    mean: Node
    variance: Node

    @property
    def is_discrete(self) -> bool:
        return self.family in (families.Constant, families.Choice)


def lengths_in(compiler: Compiler, family: type[families.Family]) -> list[Length]:
    """A plain number is the mean of `family` or, in a sum, a fixed time.

    Those that take only a few values are added up exactly where they can be. The widest comes first, since it leaves
    the smoothest flow for the next.
    """
    parts = [] if compiler.expr is None else delays_in(compiler.expr)
    lengths = [_length(compiler, part, family if len(parts) == 1 else families.Constant) for part in parts]
    if len(lengths) < 2:
        return lengths
    fixed = [each for each in lengths if each.family is families.Constant]
    lengths = [each for each in lengths if each not in fixed]
    if fixed:
        mean = sum((each.mean for each in fixed), ZERO)
        lengths.append(Length(families.Constant, ("mean",), (mean,), ONE, mean, ZERO))
    lists = [each for each in lengths if each.is_discrete and not each.mean.shape]
    if len(lists) > 1:
        lengths = [*(each for each in lengths if each not in lists), functools.reduce(_added, lists)]

    def sharpness(length: Length) -> float:
        variance = compiler.context.number(length.variance)
        return math.inf if length.is_discrete else 0.0 if variance is None else -float(variance.min())

    return sorted(lengths, key=sharpness)


def _length(compiler: Compiler, expr: Expr, family: type[families.Family]) -> Length:
    distribution, scale = scaled_distribution(compiler, expr)
    if distribution is None:
        length = Length(family, ("mean",), (scale,), ONE, scale, ZERO if family is families.Constant else scale * scale)
    else:
        args, mean = compiler.arguments(distribution), scale * compiler.moment(distribution, "mean")
        variance = scale * scale * compiler.moment(distribution, "variance")
        length = Length(distribution.family, distribution.names, args, scale, mean, variance)
    if length.family.is_count or max(length.mean.varies, length.variance.varies) > Varies.NEVER:
        raise ValueError(
            f"The {compiler.slot} must be a fixed time, a continuous distribution or ss.choice, "
            "and cannot change during the run."
        )
    least = "zero or more" if length.is_discrete else "above zero"
    problem = f"The {compiler.slot} is {{}}. It must be a finite length of time, {least}."
    value = length.args[0] * length.scale if length.is_discrete else length.mean
    compiler.context.require(value, problem, low=0.0 if length.is_discrete else TINY)
    return length


def _added(first: Length, second: Length) -> Length:
    """Each value of one with each of the other."""
    (a, p), (b, q) = (
        (each.args[0] * each.scale, each.args[1]) if each.family is families.Choice else (each.mean, ONE)
        for each in (first, second)
    )
    rows, columns = math.prod(a.shape), math.prod(b.shape)
    pairs = a.reshape((rows, 1)) + b.reshape((1, columns)), p.reshape((rows, 1)) * q.reshape((1, columns))
    args = tuple(each.reshape((rows * columns,)) for each in pairs)
    return Length(
        families.Choice, ("values", "p"), args, ONE, first.mean + second.mean, first.variance + second.variance
    )
