"""All that a file can name. Loading looks names up here, and never imports or calls anything else.

The keys are the tags that files hold. They never change, even if a class is renamed or moved.
"""

import functools
import inspect
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ... import library, solvers
from ...library import respiratory
from ...lowering.public_disease import Disease
from ...lowering.public_pregnancy import Pregnancy
from ...model import (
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
    fit_families,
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
    renewal,
    schedules,
    strains,
    transitions,
    trends,
    units,
    varying,
)
from ...sim import Sim
from .. import cases, tables
from ..linelist import linelist
from ..simdata import SimData

# Saved as the public call that made them.
CALLED: dict[str, Any] = {
    "Sim": Sim,
    "SimData": SimData,
    "linelist": linelist,
    "Disease": Disease,
    "Pregnancy": Pregnancy,
    "State": transitions.State,
    "Transition": transitions.Transition,
    "outcome": outcomes.outcome,
    "SIR": library.SIR,
    "SIS": library.SIS,
    "SEIR": library.SEIR,
    "Cholera": library.Cholera,
    "HIV": library.HIV,
    "Influenza": library.Influenza,
    "Malaria": library.Malaria,
    "Measles": library.Measles,
    "Outbreak": library.Outbreak,
    "Renewal": library.Renewal,
    "Respiratory": library.Respiratory,
    "TwoStrains": library.TwoStrains,
    "birth": demography.birth,
    "death": demography.death,
    "transfer": demography.transfer,
    "People": people.People,
    "Births": people.Births,
    "Deaths": people.Deaths,
    "MixingPool": mixing.MixingPool,
    "MixingPools": mixing.MixingPools,
    "RandomNet": mixing.RandomNet,
    "contacts": mixing.contacts,
    "StaticNet": networks.StaticNet,
    "DegreeNet": partnerships.DegreeNet,
    "SexualNet": partnerships.SexualNet,
    "MaternalNet": partnerships.MaternalNet,
    "Mobility": mobility.Mobility,
    "gravity": mobility.gravity,
    "register": mobility.register,
    "modify": modifiers.modify,
    "Delivery": deliveries.Delivery,
    "vaccinate": deliveries.vaccinate,
    "screen": deliveries.screen,
    "treat": deliveries.treat,
    "seed": deliveries.seed,
    "update": deliveries.update,
    "capacity": deliveries.capacity,
    "Vaccine": products.Vaccine,
    "Diagnostic": products.Diagnostic,
    "Treatment": products.Treatment,
    "attr": histories.attr,
    "Strains": strains.Strains,
    "immunity": strains.immunity,
    "likelihood": likelihoods.likelihood,
    "Module": modules.Module,
    "Connector": modules.Connector,
    "Intervention": modules.Intervention,
    "Analyzer": modules.Analyzer,
}
# What operators and small functions build. Each has an attribute for every argument of its constructor.
PIECES: dict[str, Any] = {
    "Number": expressions.Number,
    "Op": expressions.Op,
    "ByNetwork": expressions.ByNetwork,
    "Function": expressions.Function,
    "Apply": expressions.Apply,
    "Par": parameters.Par,
    "PlacePar": parameters.PlacePar,
    "Named": parameters.Named,
    "Quantity": units.Quantity,
    "Unit": units.Unit,
    "Distribution": distributions.Distribution,
    "Column": distributions.Column,
    "Foreign": distributions.Foreign,
    "States": transitions.States,
    "Count": transitions.Count,
    "Parents": transitions.Parents,
    "Arrow": transitions.Arrow,
    "AnyOf": transitions.AnyOf,
    "FromEach": transitions.FromEach,
    "RenewalSteps": renewal.RenewalSteps,
    "Shares": disease.Shares,
    "Reference": disease.Reference,
    "Stack": varying.Stack,
    "By": varying.By,
    "Date": varying.Date,
    "TimeSeries": varying.TimeSeries,
    "Seasonal": varying.Seasonal,
    "Periodic": varying.Periodic,
    "RandomWalk": trends.RandomWalk,
    "Autoregressive": trends.Autoregressive,
    "Spline": trends.Spline,
    "GaussianProcess": trends.GaussianProcess,
    "Noise": varying.Noise,
    "Bins": bins.Bins,
    "PerAct": partnerships.PerAct,
    "Uids": analyzers.Uids,
    "Comparison": conditions.Comparison,
    "Compared": conditions.Compared,
    "Joined": conditions.Joined,
    "Not": conditions.Not,
    "Holds": conditions.Holds,
    "InState": conditions.InState,
    "Ever": conditions.Ever,
    "Coordinate": conditions.Coordinate,
    "Matched": conditions.Matched,
    "Table": tables.Table,
    "TypedColumn": tables.TypedColumn,
    "DateRange": tables.DateRange,
    "Cases": cases.Cases,
    "CaseGroups": cases.CaseGroups,
    "TimeIn": histories.TimeIn,
    "Since": histories.Since,
    "Times": histories.Times,
    "Mother": histories.Mother,
    "Schedule": schedules.Schedule,
    "On": schedules.On,
    "Trigger": schedules.Trigger,
    "Dimension": dimensions.Dimension,
    "Split": dimensions.Split,
    "Edges": edges.Edges,
    "ode": solvers.ode,
    "binomial": solvers.binomial,
    "tau": solvers.tau,
    "gillespie": solvers.gillespie,
    "abm": solvers.abm,
}
_TAGS = {kind: tag for tag, kind in (CALLED | PIECES).items()}
_ARRAY_FUNCTIONS = ("where", "clip", "interp", "sum", "prod", "mean", "min", "max", "dot", "round", "cumsum", "abs")
_OPERATORS = ("lt", "le", "gt", "ge", "eq", "ne", "add", "sub", "mul", "truediv", "pow", "neg")


@functools.cache
def fields_of(piece: str) -> tuple[str, ...]:
    return tuple(inspect.signature(PIECES[piece]).parameters)


@functools.cache
def constants() -> dict[str, Any]:
    """The objects that are known by identity: the library's own, and functions that only do arithmetic."""
    ufuncs = [name for name, each in vars(np).items() if isinstance(each, np.ufunc) and hasattr(jnp, name)]
    special, kinds = jax.scipy.special, (*vars(families).values(), *vars(fit_families).values())
    return {
        **{f"ss.{end}": end for end in (transitions.unborn, transitions.dead, transitions.outside, transitions.stay)},
        "ss.exact": likelihoods.exact,
        "ss.person": conditions.person,
        "respiratory admission": respiratory.admission_by_age,
        "respiratory fatality": respiratory.fatality_by_age,
        "zero": expressions.ZERO,
        "one": expressions.ONE,
        "every step": schedules.EVERY_STEP,
        **{f"family.{x.name}": x for x in kinds if isinstance(x, type) and hasattr(x, "name")},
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
    """The tag of a value's class or, for a user's subclass, of the library's class that it extends."""
    if (tag := _TAGS.get(type(value))) in PIECES:
        return tag
    return next((tag for tag in map(_TAGS.get, type(value).__mro__) if tag in CALLED), None)
