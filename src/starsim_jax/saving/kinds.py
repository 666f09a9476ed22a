"""All that a file can name. Loading looks names up here, and never imports or calls anything else."""

import functools
import inspect
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .. import library, solvers
from ..io import cases, tables
from ..io.linelist import linelist
from ..io.simdata import SimData
from ..library import respiratory
from ..model import (
    analyzers,
    bins,
    conditions,
    deliveries,
    demography,
    dimensions,
    disease,
    distributions,
    edges,
    expressions,
    families,
    histories,
    likelihoods,
    mixing,
    mobility,
    modifiers,
    modules,
    networks,
    outcomes,
    parameters,
    partnerships,
    people,
    products,
    schedules,
    strains,
    transitions,
    units,
    varying,
)
from ..program.disease import Disease
from ..program.pregnancy import Pregnancy
from ..sim import Sim


def _by_name(*classes: type) -> dict[str, Any]:
    return {each.__name__: each for each in classes}


# Saved as the public call that made them.
CALLED = _by_name(
    *(Sim, SimData, linelist, Disease, Pregnancy, transitions.State, transitions.Transition, outcomes.outcome),
    *(each for each in map(vars(library).get, library.__all__) if isinstance(each, type)),
    *(demography.birth, demography.death, demography.transfer, people.People, people.Births, people.Deaths),
    *(mixing.MixingPool, mixing.MixingPools, mixing.RandomNet, mixing.contacts, networks.StaticNet),
    *(partnerships.DegreeNet, partnerships.SexualNet, partnerships.MaternalNet),
    *(mobility.Mobility, mobility.gravity, mobility.register, modifiers.modify),
    *(deliveries.Delivery, deliveries.vaccinate, deliveries.screen, deliveries.treat, deliveries.seed),
    *(deliveries.update, deliveries.capacity, products.Vaccine, products.Diagnostic, products.Treatment),
    *(histories.attr, strains.Strains, strains.immunity, likelihoods.likelihood),
    *(modules.Module, modules.Connector, modules.Intervention, modules.Analyzer),
)
# What operators and small functions build. Each has an attribute for every argument of its constructor.
PIECES = _by_name(
    *(expressions.Number, expressions.Op, expressions.ByNetwork, expressions.Function, expressions.Apply),
    *(parameters.Par, parameters.Named, units.Quantity, units.Unit, distributions.Distribution, distributions.Column),
    *(transitions.States, transitions.Count, transitions.Arrow, transitions.AnyOf, disease.Shares, disease.Reference),
    *(varying.Stack, varying.By, varying.Date, varying.TimeSeries, varying.Seasonal, varying.Periodic),
    *(varying.RandomWalk, varying.Noise, bins.Bins, partnerships.PerAct, analyzers.Uids),
    *(conditions.Comparison, conditions.Compared, conditions.Joined, conditions.Not, conditions.Holds),
    *(conditions.InState, conditions.Ever, conditions.Coordinate, conditions.Matched),
    *(tables.Table, tables.TypedColumn, tables.DateRange, cases.Cases, cases.CaseGroups),
    *(histories.TimeIn, histories.Since, histories.Times, histories.Mother),
    *(schedules.Schedule, schedules.On, schedules.Trigger, dimensions.Dimension, dimensions.Split, edges.Edges),
    *(solvers.ode, solvers.binomial, solvers.tau, solvers.gillespie, solvers.abm),
)
_ARRAY_FUNCTIONS = ("where", "clip", "interp", "sum", "prod", "mean", "min", "max", "dot", "round", "cumsum", "abs")
_OPERATORS = ("lt", "le", "gt", "ge", "eq", "ne", "add", "sub", "mul", "truediv", "pow", "neg")


@functools.cache
def fields_of(piece: str) -> tuple[str, ...]:
    return tuple(inspect.signature(PIECES[piece]).parameters)


@functools.cache
def constants() -> dict[str, Any]:
    """The objects that are known by identity: the library's own, and functions that only do arithmetic."""
    ufuncs = [name for name, each in vars(np).items() if isinstance(each, np.ufunc) and hasattr(jnp, name)]
    special = jax.scipy.special
    return {
        **{f"ss.{end}": end for end in (transitions.unborn, transitions.dead, transitions.outside, transitions.stay)},
        "ss.exact": likelihoods.exact,
        "ss.person": conditions.person,
        "respiratory admission": respiratory.admission_by_age,
        "respiratory fatality": respiratory.fatality_by_age,
        "zero": expressions.ZERO,
        "one": expressions.ONE,
        "every step": schedules.EVERY_STEP,
        **{f"family.{x.name}": x for x in vars(families).values() if isinstance(x, type) and hasattr(x, "name")},
        **{f"operator.{name}": getattr(operator, name) for name in _OPERATORS},
        **{f"{x.__name__}.{name}": getattr(x, name) for x in (np, jnp) for name in (*ufuncs, *_ARRAY_FUNCTIONS)},
        **{f"jax.nn.{name}": getattr(jax.nn, name) for name in ("sigmoid", "softplus", "relu", "softmax")},
        **{f"jax.scipy.special.{x}": getattr(special, x) for x in ("expit", "logit", "erf", "ndtr", "gammaln")},
    }


def diffrax_solver(name: str) -> Any:
    """One of diffrax's own, with its default settings."""
    import diffrax

    if not (isinstance(kind := vars(diffrax)[name], type) and issubclass(kind, diffrax.AbstractSolver)):
        raise KeyError(name)
    return kind()


def kind_of(value: Any) -> str | None:
    """For a user's subclass, the library's class that it extends."""
    if PIECES.get(type(value).__name__) is type(value):
        return type(value).__name__
    return next((each.__name__ for each in type(value).__mro__ if CALLED.get(each.__name__) is each), None)
