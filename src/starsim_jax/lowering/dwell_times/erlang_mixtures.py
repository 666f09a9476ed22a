"""Whether Erlang stages are close enough to a dwell time, and the mixture of them that stands for it otherwise."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ...backend.arrays import is_differentiated
from ...model import families
from ...model.distributions import Distribution
from ...model.transitions import dwell_distribution
from ...program.dwell_times import phase_types
from ...program.dwell_times.phase_types import Bank
from ...program.dwell_times.renewal_equation import ROLES, Role, errors
from ...program.nodes import ONE, ZERO, Node, operation, static, walk
from ...program.program import ErlangChain, Program
from ..expressions.compiler import Compiler
from ..survey.slots import transitions_of

# The cells kept where bounds are wide, or the shape is traced: coefficients of variation of 0.11 to 3.6.
_CELLS = range(-4, 6)
_SAME = 1e-6
_EXACT = (families.Exponential, families.Erlang, families.Constant)
_NO_GRADIENT = "This value changes the shape of the"


class TooFarError(Exception):
    """No mixture can stand for a dwell time. The message says why."""


class Component(NamedTuple):
    """The `share` of people whose dwell time is the stages of `chain`."""

    name: str
    share: Node
    chain: ErlangChain


def whole_stages(ratio: Float[np.ndarray, "*groups"]) -> Float[np.ndarray, "*groups"]:
    return np.maximum(np.round(np.nan_to_num(ratio, nan=1.0, posinf=1e9)), 1)


def shaping_parameters(program: Program) -> list[str]:
    """The parameters that have no gradient until they have bounds, since they change the shape of a dwell time."""
    refusals = (node for node in program.nodes("refuse_gradient") if node.data.startswith(_NO_GRADIENT))
    return [node.args[0].data for node in refusals if node.args[0].op == "par"]


@dataclass
class Shape:
    """A dwell time's distribution, with its `ratio` of mean^2 to variance. `error` is its mixture's, once made."""

    compiler: Compiler
    distribution: Distribution
    ratio: Node
    mean: Node
    needs_tails: bool = False
    error: float = 0.0

    def __post_init__(self) -> None:
        context, family = self.compiler.context, self.distribution.family
        self.declared = context.number(self.ratio)
        self.stages = whole_stages(np.ones(()) if self.declared is None else self.declared)
        self.family = next((each for each in phase_types.BY_RATIO if issubclass(family, each)), None)
        self.variables = [node for node in walk([self.ratio]) if node.op == "par" or context.is_traced(node)]
        self.aim = phase_types.AIM_IN_RACE if self.needs_tails else phase_types.AIM
        self.shaping = [node for node in self.variables if self._changes_shape(node)]
        self.is_fitted = any(map(self._is_fitted, self.shaping))
        # The stages of a disease tracked within another's groups are levels, which people cannot skip.
        self.is_guest = self.compiler.disease_index in context.groups.needs.joint - {context.groups.host}

    def _changes_shape(self, variable: Node) -> bool:
        """Not so for the mean of `ss.lognormal(mean, 0.3 * mean)`, which only stretches it."""
        context = self.compiler.context
        if self.declared is None or self.family is None:
            return True
        value = context.env()[variable]
        others = (context.number(self.ratio, {variable: value + x * (value + (value == 0))}) for x in (-0.5, 0.01, 1))
        return not all(each is not None and np.allclose(each, self.declared, rtol=_SAME) for each in others)

    def _is_fitted(self, variable: Node) -> bool:
        """A sim that is built inside `grad` needs a shape that changes smoothly as much as a fit does."""
        context = self.compiler.context
        if variable.op != "par":
            return is_differentiated(context.constants[variable])
        parameter = context.parameters[variable.data]
        return parameter.is_fitted or is_differentiated(parameter.value)

    @functools.cached_property
    def roles(self) -> tuple[Role, ...]:
        """The last infectious period is judged as one. Any other dwell time must serve as a latent period too."""
        compiler, infection = self.compiler, self.compiler.context.infections[self.compiler.disease_index]
        exits = [each for each in transitions_of(compiler.disease).values() if each.source is compiler.standing]
        is_racing = sum(bool(x.dur and x.branch is None and dwell_distribution(x.dur)) for x in exits) > 1
        is_last = all(infection.infected.isdisjoint(each.dests) for each in exits)
        return ("infectious",) if compiler.standing in infection.infectious and is_last and not is_racing else ROLES

    @functools.cached_property
    def allowed(self) -> float:
        """Its share of the contract, which the dwell times of an infection divide between them."""
        infected = self.compiler.context.infections[self.compiler.disease_index].infected
        transitions = transitions_of(self.compiler.disease).values()
        dists = [(x.source, dwell_distribution(x.dur)) for x in transitions if x.dur is not None and not x.stages]
        inexact = {source for source, dist in dists if dist is not None and dist.family not in _EXACT}
        return 1 / max(len(inexact & infected), 1) if self.compiler.standing in infected else 1.0

    def _is_exact(self) -> bool:
        is_gamma = self.family is families.Gamma or (self.family is families.Weibull and self.stages.max() == 1)
        return is_gamma and self.declared is not None and np.allclose(self.declared, self.stages, rtol=_SAME)

    def _ranges(self, counts: range) -> Float[np.ndarray, "2 counts"]:
        """For each of these counts of stages, the least and the greatest ratio that it stands for."""
        return phase_types.erlang_ranges(self.family, counts, self.roles, self.allowed)

    @functools.cached_property
    def _counts(self) -> range:
        """The counts of stages that other values may take."""
        fewest, most = int(self.stages.min()), int(self.stages.max())
        if self.variables and not self.is_guest:
            fewest = 1 if self.family is families.Gamma else math.ceil(fewest / 2)
        return range(fewest, most + 1)

    @functools.cached_property
    def _atoms(self) -> phase_types.Atoms:
        """For a family whose shape is more than its ratio."""
        args = [self.compiler.context.number(each) for each in self.compiler.arguments(self.distribution)]
        if self.is_fitted or self.ratio.shape or any(each is None for each in args):
            name = self.distribution.family.name
            raise TooFarError(f"a mixture of them cannot follow an ss.{name} that is fitted, traced or given by group")
        return phase_types.atoms_of(self.distribution.family.of(self.distribution.names, args))

    def suits_erlang(self) -> bool:
        """A shape that is fitted never does, since stages come in whole numbers and a fit would meet jumps."""
        if self.declared is None or self.is_fitted:
            return False
        if self._is_exact() or not np.all(self.declared > 0):
            # Values that are not positive fail a check of their own.
            return True
        if self.needs_tails:
            return False
        if self.family is None:
            stages = phase_types.erlang(self.stages.max())
            return (
                not self.ratio.shape
                and abs(errors([(self._atoms.transform, stages)], self.roles)).max() <= self.allowed
            )
        least, most = self._ranges(self._counts)[:, self.stages.astype(int) - self._counts.start]
        return bool(np.all((least <= self.declared) & (self.declared <= most)))

    def _without_gradient(self, value: Node) -> Node:
        """Fixed stages would only stretch with a mean, where the true distribution changes its shape too."""
        remedy = "Give it bounds, as in ss.par(5, bounds=[2, 10]), which makes a mixture of stages that has one"
        reason = (
            f"{_NO_GRADIENT} {self.compiler.slot}, which its Erlang stages cannot follow smoothly, so it has no "
            f"gradient. {remedy if self.family else 'Fix the shape with stages='}."
        )
        for node in self.shaping:
            value = operation("beside", value, operation("refuse_gradient", node, data=reason))
        return value

    def _require_as_declared(self) -> None:
        context, slot = self.compiler.context, self.compiler.slot
        for node in self.variables:
            if (declared := context.number(node)) is not None:
                problem = f"A value in the {slot} is {{}} from the one that its stages were made for. Make a new sim."
                context.require(
                    node - static(declared), problem, -_SAME * abs(declared).max(), _SAME * abs(declared).max()
                )

    def erlang(self, name: str) -> ErlangChain:
        """As many stages as match the variance. Where parameters lower that number, people skip the first stages."""
        context, slot, most = self.compiler.context, self.compiler.slot, int(self.stages.max())
        if not self.variables and self.stages.min() == most:
            return ErlangChain(name, most, static(float(most)) / self.mean)
        needed = self._without_gradient(operation("maximum", operation("round", self.ratio), ONE))
        advice = "Give its parameters bounds that cover these values, or fix the number with stages=."
        problem = (
            f"The {slot} needs {{}} Erlang stages at these values, but the model was built with capacity for {most}. "
        )
        context.require(needed, problem + advice, low=most * self.is_guest, high=most)
        if self.variables and self.declared is not None and self.suits_erlang() and np.all(self.declared > 0):
            self._require_close(needed, advice)
        return ErlangChain(name, most, needed / self.mean, None if self.is_guest else static(float(most)) - needed)

    def _require_close(self, needed: Node, advice: str) -> None:
        if self.family is None:
            self._require_as_declared()
            return
        counts = self._counts
        index = operation("minimum", needed - static(float(counts.start)), static(len(counts) - 1.0))
        least, most = (operation("take", static(each), index, data=0) for each in self._ranges(counts))
        is_close = operation("at_least", self.ratio, least) * operation("at_least", most, self.ratio)
        problem = f"At these values, {{}} Erlang stages are too far from the {self.compiler.slot}. {advice}"
        stages = needed * (ONE - is_close * operation("at_least", index, ZERO))
        self.compiler.context.require(stages, problem, high=0.5)

    def mixture(self, obstacle: str) -> list[Component]:
        if obstacle:
            raise TooFarError(obstacle)
        banks = self._fixed_bank() if self.family is None else self._banks()
        self.error = max(each.error for bank in banks for each in bank.mixtures)
        ratio = self.ratio if self.family else ONE
        has_plain_stages = self.family is None or banks[0].ranges
        ratio = self._without_gradient(ratio) if has_plain_stages else ratio
        name, found = self.compiler.slot.owner, list[Component]()
        for bank in banks:
            table, width = operation("components", ratio, data=bank), len(bank.capacity)
            for index, capacity in enumerate(bank.capacity):
                share, stage_rate, stages = (
                    operation("take", table, ZERO, data=index + row * width) for row in range(3)
                )
                is_full = not bank.ranges and bank.stages[:, index].min() == capacity
                chain = ErlangChain(
                    name, capacity, stage_rate / self.mean, None if is_full else static(float(capacity)) - stages
                )
                found.append(Component(f"({name} {len(found) + 1})", share, chain))
        return found

    def _is_close(self, mixture: phase_types.Mixture) -> bool:
        return mixture.error <= max(self.allowed, phase_types.AIM)

    def _fixed_bank(self) -> list[Bank]:
        mixture = phase_types.closest([self._atoms], self.roles, 4 * int(self.stages.max()) + 100, self.aim)
        if not self._is_close(mixture):
            raise TooFarError("no mixture of them is close enough")
        self._require_as_declared()
        return [Bank((mixture,), 0, 1, range(1))]

    def _cells(self) -> tuple[range, range]:
        """The cells of the declared values, and those that the bounds reach, or else that lie next to them."""
        if self.declared is None:
            return range(1, 2), _CELLS
        places = np.floor(phase_types.position(self.declared))
        own = range(int(places.min()), int(places.max()) + 1)
        # The stages of a race multiply, so it has no spare capacity.
        if not self.variables or ((self.is_guest or self.needs_tails) and not self.is_fitted):
            return own, own
        if not self.is_fitted:
            return own, range(own.start - 1, own.stop + 1)
        with np.errstate(all="ignore"):
            ends = phase_types.position(np.array(self.compiler.context.at_bounds(self.ratio)))
        low, high = (
            int(np.floor(np.clip(np.nan_to_num(end, nan=limit), _CELLS[0], _CELLS[-1])))
            for end, limit in ((ends.min(), _CELLS[0]), (ends.max(), _CELLS[-1]))
        )
        return own, range(min(low, own.start), max(high + 1, own.stop))

    def _banks(self) -> list[Bank]:
        own, cells = self._cells()
        if self.is_guest and self.declared is None:
            raise TooFarError("in a disease that is tracked jointly, a mixture of them cannot follow a traced shape")
        mixtures = {cell: phase_types.mixture_in(self.family, cell, self.roles, self.aim) for cell in cells}
        far = [cell for cell, mixture in mixtures.items() if not self._is_close(mixture)]
        if any(cell in own for cell in far):
            raise TooFarError("no mixture of them is close enough")
        cells = range(
            max([cells.start, *(x + 1 for x in far if x < own.start)]),
            min([cells.stop, *(x for x in far if x > own.start)]),
        )
        least, most = phase_types.reach_of(cells)
        problem = (
            f"The {self.compiler.slot} has a coefficient of variation of {{}} at these values, but its mixture of "
            f"Erlang stages was built for {most**-0.5:.2g} to {least**-0.5:.2g}. Give its parameters bounds that cover "
            "these values, or fix the number of stages with stages=."
        )
        self.compiler.context.require(operation("power", self.ratio, static(-0.5)), problem, most**-0.5, least**-0.5)
        # A traced shape takes what the same values would be if they were declared.
        may_be_plain = self.declared is None and not (self.is_fitted or self.needs_tails)
        ranges = self._ranges(range(1, math.ceil(most) + 1)).tolist() if may_be_plain else []
        # Cells that share a bank skip some of its stages, which a guest cannot.
        stride = len(cells) if self.is_guest else 2 if self.is_fitted and len(cells) > 1 else 1
        return [
            Bank(tuple(mixtures[x] for x in cells[i::stride]), cells[i], stride, cells, tuple(map(tuple, ranges)))
            for i in range(stride)
        ]
