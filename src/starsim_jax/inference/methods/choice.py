"""Which methods suit which solvers."""

import functools
from collections.abc import Callable
from typing import Any

from ...errors import CapabilityError, unknown
from ..density import LogDensity
from ..fit_target import Fittable
from ..posterior import Posterior
from ..recentring import GroupCurvature, Recentring
from . import (
    abc_smc,
    chains,
    chees,
    estimates,
    gradient_ascent,
    hamiltonian,
    if2,
    iterated_filtering,
    laplace_draws,
    method_base,
    nelder_mead,
    nuts,
    optimisers,
    pmcmc,
)
from .abc_smc import ABC
from .chees import ChEES
from .iterated_filtering import GradientAscent, IteratedFiltering
from .laplace_draws import LaplaceDraws
from .method_base import Method
from .nelder_mead import NelderMead
from .nuts import NUTS
from .optimisers import LBFGS, Optax
from .pmcmc import PMCMC
from .short_chains import ChainCheck

METHODS = ("lbfgs", "adam", "nuts", "chees", "laplace", "if2", "pmcmc", "search", "abc")
_FOR_ANY: dict[str, Any] = {"search": NelderMead, "abc": ABC}
_FOR_ODE: dict[str, Any] = {"lbfgs": LBFGS, "adam": Optax, "nuts": NUTS, "chees": ChEES, "laplace": LaplaceDraws}
_FOR_ODE |= _FOR_ANY
_FOR_FILTER: dict[str, Any] = {"if2": IteratedFiltering, "adam": GradientAscent, "pmcmc": PMCMC} | _FOR_ANY
SAMPLERS = [name for name in METHODS if (_FOR_ODE | _FOR_FILTER)[name].gives_draws]
# The named tuples that the methods' states are made of. Saved fits hold these tags and the tuples' fields, so
# neither may change.
STATE_TYPES: dict[str, type] = {
    "base.Outcome": method_base.MethodResult,
    "optimisers.Optimum": optimisers.Optimum,
    "optimisers.Descents": optimisers.LBFGSState,
    "optimisers.Stepping": optimisers.OptaxState,
    "search.Searching": nelder_mead.NelderMeadState,
    "chains.Sampling": chains.MCMCState,
    "hamiltonian.Coordinates": hamiltonian.Coordinates,
    "recentring.Recentring": Recentring,
    "recentring.GroupCurvature": GroupCurvature,
    "nuts.Chain": nuts.NUTSChain,
    "nuts.Averaging": nuts.DualAveraging,
    "chees.Ensemble": chees.Ensemble,
    "laplace.State": laplace_draws.LaplaceState,
    "laplace.WeightCheck": laplace_draws.WeightCheck,
    "laplace.ChainCheck": ChainCheck,
    "laplace.Batch": laplace_draws.LaplaceBatch,
    "pmcmc.Chain": pmcmc.ParticleChain,
    "pmcmc.Proposal": pmcmc.Proposal,
    "iterated.Climb": iterated_filtering.MaximisationState,
    "swarm.Swarm": if2.IF2State,
    "ascent.Ascent": gradient_ascent.Ascent,
    "estimates.Estimate": estimates.Estimate,
    "abc_smc.Evolving": abc_smc.ABCState,
    "abc_smc.Generation": abc_smc.Generation,
    "abc_smc.Kept": abc_smc.Accepted,
}


def check_name(method: Any) -> None:
    if not (method is None or method in METHODS or hasattr(method, "update")):
        raise ValueError(unknown("method", method, METHODS) + " An optax optimiser works too: optax.adam(0.01).")


def has_filter(sim: Fittable) -> bool:
    solver = sim.declared_model.solver
    return solver.is_random and not solver.has_agents and not sim.lowered.python_parts


def refusal(sim: Fittable, what: str) -> CapabilityError:
    """The error for what does not suit this sim, which names what does."""
    solver = sim.declared_model.solver
    if has_filter(sim):
        return CapabilityError(
            f"{what} needs an exact likelihood and gradient, but those of solver='{solver}' are random estimates. Use "
            "method='if2' for the best point, 'pmcmc' for the posterior, or 'search' or 'abc' without a likelihood; "
            "ss.fit.ParticleFilter in a loop of your own; or sim.new(solver='ode')."
        )
    if solver.has_agents or sim.lowered.python_parts:
        kind = "is stepped from Python" if sim.lowered.python_parts else "has agents"
        return CapabilityError(
            f"{what} cannot be used, since this sim {kind}, and so has no gradient or particle filter. Use "
            "method='search' for the best point, or 'abc' for the posterior. For 'if2' and 'pmcmc', declare the "
            "model for solver='binomial', 'tau' or 'gillespie'."
        )
    return CapabilityError(
        f"{what} is for solver='binomial', 'tau' or 'gillespie', and this sim is an ODE. Use method='lbfgs' for the "
        "best point, or 'nuts' for the posterior."
    )


def method_for(sim: Fittable, posterior: Posterior, given: Any) -> Callable[..., Method]:
    """What makes the method, from a sim, its posterior, a seed and any settings."""
    suited = _FOR_ODE if isinstance(posterior, LogDensity) else _FOR_FILTER if has_filter(sim) else _FOR_ANY
    if given is None:
        given = "search" if suited is _FOR_FILTER and not posterior.has_likelihood else next(iter(suited))
    name = given if isinstance(given, str) else "adam"
    if name not in suited:
        raise refusal(sim, f"method={given!r}" if isinstance(given, str) else "An optax optimiser")
    return functools.partial(suited[name], given) if name == "adam" else suited[name]
