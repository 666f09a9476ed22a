"""The arguments of `ss.Sim`, and the scenario that they declare."""

import copy
import dataclasses
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

from .errors import CapabilityError, refuse, require_name, whole_number
from .io.simdata import SimData
from .lowering.public_disease import Disease
from .model.analyzers import read_analyzers
from .model.census import populated
from .model.deliveries import Delivery
from .model.demography import Demography, birth
from .model.dimensions import read_splits
from .model.expressions import optional_expr
from .model.mixing import Network, RandomNet
from .model.mobility import Mobility, register
from .model.modules import Code, Module, code_parameters
from .model.partnerships import DegreeNet
from .model.people import Births, Deaths, People
from .model.products import Diagnostic, Treatment, Vaccine
from .model.scenario import Intervention, Scenario
from .model.timeline import Timeline
from .model.transitions import State
from .solvers.abm import abm
from .solvers.solver_choice import named_solver


@dataclasses.dataclass(frozen=True, eq=False)
class Arguments:
    """`sim.pars`: the arguments that a sim was made with."""

    modules: Any
    networks: Any
    people: Any
    total_pop: Any
    n_agents: Any
    start: Any
    stop: Any
    dt: Any
    unit: Any
    solver: Any
    stratify: Any
    aging: bool | str
    demographics: Any
    analyzers: Any
    interventions: Any
    connectors: Any
    burn_in: Any
    branching: bool
    until: Any
    data: tuple[SimData, ...] | None
    pars: Mapping[str, Any]
    approximations: str | None
    rand_seed: int
    verbose: int | None


def parts_in(given: Any) -> list[Any]:
    """The parts in an argument that takes none, one, or a list or tuple of them."""
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _in_compartmental_form(parts: list[Any], sim: Any) -> tuple[list[Any], tuple[str, ...]]:
    """The parts, with each that has a form for compartments replaced by it; and a note for each."""
    replaced, notes = [], []
    for part in parts:
        has_form = hasattr(type(part), "compartmental_form")
        replaced += parts_in(part.compartmental_form(sim)) if has_form else [part]
        notes += (
            [getattr(type(part), "compartmental_note", f"{part.name} is taken in its compartmental form")]
            if has_form
            else []
        )
    return replaced, tuple(notes)


def _with_own_births(parts: list[Any]) -> Iterator[Any]:
    """A birth that the user declares for a pregnancy's delivery takes the place of its own."""
    events = [x for part in parts for x in (part.events.values() if isinstance(part, Disease) else [part])]
    for part in parts:
        delivery = part.events.get("delivery") if isinstance(part, Disease) and not part.is_disease else None
        if delivery and any(
            isinstance(x, birth) and x.cause is delivery and x not in part.events.values() for x in events
        ):
            if getattr(part, "fetal_agents", False):
                raise ValueError(
                    "With fetal_agents=True, children exist from conception, so a delivery cannot add more."
                )
            part = copy.copy(part)
            part.events = {name: event for name, event in part.events.items() if name != "births"}
        yield part


def _people_of(arguments: Arguments, parts: list[Any]) -> People | None:
    given = [part for part in parts if isinstance(part, People)]
    if len(given) > 1:
        raise ValueError("A sim has one ss.People.")
    if given and given[0].n_agents and arguments.n_agents not in (None, given[0].n_agents):
        raise ValueError(
            f"n_agents is {arguments.n_agents} in the sim and {given[0].n_agents} in ss.People. Give it once."
        )
    is_needed = any(isinstance(x, Births | Deaths) or (isinstance(x, Disease) and not x.is_disease) for x in parts)
    return given[0] if given else People() if is_needed else None


def _check_part(part: Any) -> None:
    if isinstance(part, type) and issubclass(part, Code):
        raise TypeError(f"{part.__name__} is a class. Give the sim one of them: {part.__name__}().")
    if not isinstance(part, Disease | Demography | Network | Mobility | register | Intervention | Module | People):
        raise TypeError(
            f"A sim is made of diseases, networks, demography and interventions, not {part!r}. Put transitions in "
            "ss.Disease(...), a contact matrix in ss.contacts(...), a graph in ss.StaticNet(...), a product in "
            "ss.Delivery(...), and code in a subclass of ss.Module."
        )
    if isinstance(part, Module):
        require_name(part.name, "A module's")
    if not isinstance(part, Disease) or (own := part.options["solver"]) is None:
        return
    if not (isinstance(own, abm) and own == abm(step=own.step)):
        raise TypeError(
            f"solver= of {part.name} is how its agents are moved: ss.solvers.abm(step=...), with no other option."
        )


class _Population(Disease):
    """Holds the people of a sim that declares no states."""

    is_disease = False


def _require_between(timeline: Timeline, first: str, last: str, argument: str) -> None:
    earliest, latest = timeline.times_of([first, last], argument)
    if timeline.start < earliest or timeline.stop > latest:
        raise ValueError(
            f"{argument} holds from {first} to {last}, but the sim runs from {timeline.label(timeline.start)} to "
            f"{timeline.label(timeline.stop)}. Change it, or the sim's start= or stop=."
        )


def _refuse_without_disease(arguments: Arguments, deliveries: tuple[Delivery, ...]) -> None:
    needs = [
        f"ss.{type(x.product).__name__}" for x in deliveries if isinstance(x.product, Vaccine | Diagnostic | Treatment)
    ]
    needs += ["until= as a number of cases"] * isinstance(arguments.until, numbers.Real)
    needs += ["The infection log"] * ("infection_log" in read_analyzers(parts_in(arguments.analyzers)))
    for what in needs:
        raise CapabilityError(
            f"{what} needs a disease with declared states, and this sim has none. Declare them in ss.Disease, which "
            "may still have a step(); or write this part as code too."
        )


# The attributes of `Results`, and the columns of its frames. The list is fixed, so that a new method cannot refuse a
# saved sim. A part that has such a method's name is still read as `results['name']`.
_RESERVED_NAMES = frozenset(
    {"arrays", "constants", "date", "dates", "infection_log", "keys", "modes", "ok", "overview_card", "pars"}
    | {"program", "records", "run", "status", "t", "to_csv", "to_df", "to_xarray"}
)


def _refuse_hidden_names(scenario: Scenario) -> None:
    """`results.t` is the time, so it could not also be a part's results; nor could a table's column be."""
    reporting = [x for x in scenario.code if x.keeps_states or x._defined("results")]
    parts: Any = (*scenario.diseases, *scenario.demography, *scenario.mobility, *reporting)
    for name in sorted(_RESERVED_NAMES.intersection([*(part.name for part in parts), *scenario.names.values()])):
        refuse(
            ValueError(f"A part of the sim is named {name!r}, which the results use for their own. Give another name=.")
        )


def scenario_of(arguments: Arguments, sim: Any) -> Scenario:
    given = (
        arguments.modules,
        arguments.networks,
        arguments.demographics,
        arguments.interventions,
        arguments.connectors,
        arguments.people,
        [each for each in parts_in(arguments.analyzers) if not isinstance(each, str)],
    )
    parts = [part for each in given for part in parts_in(each)]
    for part in parts:
        _check_part(part)
    people, solver, notes = _people_of(arguments, parts), named_solver(arguments.solver), tuple[str, ...]()
    if solver is not None and not solver.has_agents:
        parts, notes = _in_compartmental_form(parts, sim)
    parts = [
        DegreeNet(x.contacts, x.dur, name=x.name) if isinstance(x, RandomNet) and x.dur is not None else x
        for x in _with_own_births(parts)
    ]
    parts += [each for part in parts if isinstance(part, Disease) for each in part.updates.values()]
    if arguments.branching not in (True, False):
        raise TypeError(f"branching= is True or False, not {arguments.branching!r}.")
    if isinstance(arguments.until, bool):
        raise TypeError(f"until= is a number of cases, or a condition such as I.n > 100, not {arguments.until}.")
    start, stop, data = arguments.start, arguments.stop, arguments.data
    timeline = Timeline.build(start, stop, arguments.dt, arguments.unit)
    if stop is None and data is not None:
        last = max(*(each.last_time(timeline) for each in data), timeline.start + timeline.dt)
        timeline = Timeline.build(start, last, arguments.dt, timeline.unit, reach_stop=True)

    def of_kind(kind: Any) -> tuple[Any, ...]:
        return tuple(part for part in parts if isinstance(part, kind))

    code = tuple(x for x in parts if isinstance(x, Module) or (isinstance(x, Disease) and x.has_code))
    diseases = tuple(disease for disease in of_kind(Disease) if disease.states)
    for span in filter(None, (disease.holds_between for disease in diseases)):
        _require_between(timeline, *span)
    if not diseases and (code or people):
        _refuse_without_disease(arguments, of_kind(Delivery))
        diseases = (_Population(State("alive"), name="population"),)
    needs_sexes = any(getattr(network, "needs_sexes", False) for network in of_kind(Network))
    splits, total_pop, census = populated(
        read_splits(arguments.stratify),
        tuple(split for disease in diseases for split in disease.splits),
        arguments.total_pop,
        people or (People() if needs_sexes else None),
    )
    has_age_groups = any(x.dimension.is_age for x in (*splits, *(x for y in diseases for x in y.splits)))
    if arguments.aging not in (True, False, None, "cohorts"):
        refuse(ValueError(f'aging= is True, False or "cohorts", not {arguments.aging!r}.'))
    aging = arguments.aging or ("cohorts" if people is not None and has_age_groups else False)
    n_agents = None if arguments.n_agents is None else whole_number(arguments.n_agents, "n_agents=")
    scenario = Scenario(
        diseases,
        timeline,
        of_kind(Demography),
        of_kind(Network),
        splits,
        bool(aging),
        total_pop,
        n_agents or (people and people.n_agents),
        {name: value for name, value in arguments.pars.items() if not code_parameters(code, name)},
        read_analyzers(parts_in(arguments.analyzers)),
        of_kind(Intervention),
        of_kind(Mobility | register),
        arguments.burn_in,
        bool(arguments.branching) or _has_no_depletion(diseases),
        optional_expr(arguments.until),
        exact_dwells=getattr(solver, "dwells", None) == "exact",
        stepping=getattr(solver, "step", "wholestep" if getattr(solver, "substeps", None) == 1 else "midstep"),
        cohorts=aging == "cohorts",
        people=people,
        code=code,
        approximated=notes,
        accuracy="tolerance" if solver is None else solver.accuracy,
        is_random=solver is not None and solver.is_random,
        census=census,
        allows_approximations=arguments.approximations == "allow",
    )
    _refuse_hidden_names(scenario)
    return scenario


def _has_no_depletion(diseases: tuple[Disease, ...]) -> bool:
    """Whether they are renewal processes that never use up the susceptible, as in a branching process."""
    is_free = [not getattr(each.options.get("renewal"), "depletion", True) for each in diseases]
    if any(is_free) and not all(is_free):
        raise ValueError("depletion=False must be given to all of a sim's diseases, or to none. Run them apart.")
    return any(is_free)
