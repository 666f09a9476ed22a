"""The value that a parameter starts with: one for each of its levels, and as `pars=` overrides it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...backend.arrays import as_floats, namespace
from ...model.dimensions import Dimension
from ...model.parameters import Innovations, Par, fitted_to, plain_value
from ...options import require_memory
from ..features.strains import strain_survey
from .sim_groups import SimGroups


def dimensions_of(par: Par, name: str, groups: SimGroups) -> list[Dimension]:
    """The dimensions of a parameter's `by=`."""
    diseases = groups.scenario.diseases
    return [strain_survey.listed_for(diseases, name, x) or groups.dimensions[groups.axis(x)] for x in par.by]


def by_level(par: Par, name: str, groups: SimGroups) -> Par:
    """The parameter, with a value for each level of its `by=`."""
    if not par.by:
        return par
    shape = tuple(map(len, dimensions_of(par, name, groups)))
    if isinstance(par, Innovations):
        shape = (len(par.value), *shape)
        require_memory(100 * math.prod(shape), f"A trend of {math.prod(shape):,} steps", "Make every= longer")
        return par.replace(value=as_floats(np.zeros(shape)))
    return par.replace(value=fitted_to(shape, par.value, f"{name}, by {' and '.join(par.by)},"))


def overridden(par: Par, name: str, overrides: Mapping[str, Any]) -> Par:
    """The parameter, with any value or declaration that is given for its full or its short name."""
    given = overrides.get(name, overrides.get(name.partition(".")[2]))
    if isinstance(given, Par):
        # The value is set below, where a walk's can be of another length.
        par, given = par.redeclared(given.replace(value=par.value), name), given.value
    if given is not None:
        value = plain_value(given, par.unit, name)
        if isinstance(par, Innovations) and np.ndim(value) and np.shape(value)[1:] == np.shape(par.value)[1:]:
            # A trend that was fitted to a shorter run takes no further steps.
            value = namespace(value).concatenate([value, par.value])[: len(par.value)]
        par = par.replace(value=fitted_to(np.shape(par.value), value, name))
    par.check_start(name)
    return par
