"""Calling the functions whose values Python supplies, and putting those where the solver reads them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ...backend.arrays import share_of
from ...errors import CapabilityError
from ...lowering.survey.slots import SEEDINGS, HostCallback
from ...lowering.user_functions.function_views import no_agents
from ...model.analyzers import Uids
from ...model.expressions import Expr
from .agent_arrays import AgentArray, as_uids, by_uid, living_uids
from .lent_memory import Memory

if TYPE_CHECKING:
    from .run import Run

_CONDITIONS = ("who", "source", "target", "debut")


def _is_uids(value: Any) -> bool:
    return (
        not isinstance(value, AgentArray)
        and np.ndim(value) == 1
        and (np.asarray(value).dtype.kind in "iu" or not len(value))
    )


def _is_zeros_and_ones(memory: Memory, value: Any) -> bool:
    """Whether whole numbers are a mask, as `np.where(condition, 1, 0)` gives, and not the uids 0 and 1."""
    return len(value) > 2 and len(value) in (len(memory.living), memory.made) and bool(np.isin(value, (0, 1)).all())


def _as_mask(memory: Memory, uids: np.ndarray) -> np.ndarray:
    mask = np.zeros(memory.made)
    mask[uids] = 1.0
    return mask


def _for_agents(memory: Memory, each: HostCallback, value: Any) -> np.ndarray:
    if each.slot.role.split()[0] in _CONDITIONS and _is_uids(value) and not _is_zeros_and_ones(memory, value):
        return _as_mask(memory, as_uids(memory, value))
    is_by_group = (
        not isinstance(value, AgentArray)
        and np.ndim(value) == len(memory.shape) > 0
        and np.size(value) != len(memory.living)
    )
    values = (memory.by_agent(value) if is_by_group else by_uid(memory, value)).astype(float)
    if np.isnan(values[memory.living]).any():
        raise ValueError("It gave NaN for some agents.")
    return values


def _transmitted(run: Run, each: HostCallback) -> np.ndarray:
    """Call a disease's own `transmit()`, and give the infections that it asks for, by agent or by group.

    A number for several groups is shared between them, as their susceptible are.
    """
    disease, memory = run.scenario.diseases[each.disease_index], run.memory
    live, state = run.modules[disease.name], disease.states.index(disease.events[each.slot.owner].source)  # type: ignore[union-attr]
    given, at_risk = live.transmit(getattr(live, each.slot.owner)), run.values.counts(each.disease_index, state)
    if given is None:
        raise ValueError("It returned nothing. Give the uids of those infected or, as compartments, their number.")
    if isinstance(given, AgentArray) or _is_uids(given):
        if memory is None:
            raise CapabilityError(no_agents("Infecting agents by their uids"))
        return _as_mask(memory, living_uids(memory, given))
    numbers = np.asarray(given, float)
    if numbers.ndim not in (0, at_risk.ndim) or not (np.isfinite(numbers) & (numbers >= 0)).all():
        raise ValueError(f"It must give uids, or numbers of zero or more: one, or one for each group, {at_risk.shape}.")
    shared = tuple(axis for axis in range(at_risk.ndim) if not numbers.ndim or numbers.shape[axis] == 1)
    chances = np.asarray(share_of(numbers, at_risk.sum(shared, keepdims=True)))
    if memory is None:
        return chances * at_risk
    return 1.0 * (run.uniforms(each.slot.owner, np.arange(memory.made)) < memory.by_agent(chances))


def supply(run: Run, is_start: bool) -> None:
    """Call the user's Python functions, and put their values among the model's constants.

    At the start, only what seeds the agents and forms their ties is asked for.
    """
    constants, networks = (
        dict(zip(run.model.program.constants, run.model.constants, strict=True)),
        run.sim.networks.keys(),
    )
    for each in run.lowered.host_callbacks:
        if is_start != (each.slot.role in SEEDINGS) and not (
            is_start and (each.slot.module in networks or each.slot.role == "value")
        ):
            continue
        module = run.modules.get(each.slot.module)
        with run.calling(
            f"the function in the {each.slot}" if each.function else f"transmit() of {each.slot.module}", module
        ):
            value = _transmitted(run, each) if each.function is None else run.call_function(each.function, module)
            if value is None:
                raise ValueError("It returned nothing.")
            value = (
                run.values.of(value, each.disease_index)
                if isinstance(value, Expr) and not isinstance(value, Uids)
                else value
            )
            if run.memory and each.node.op == "own":
                run.memory.column(each.node)[:] = _for_agents(run.memory, each, value)
            elif np.shape(value) not in ((), each.node.shape) or isinstance(value, AgentArray):
                raise ValueError(
                    "It reads a module's code, so it must give one number. Multiply by values by group outside it."
                )
            else:
                constants[each.node] = np.broadcast_to(np.asarray(value, constants[each.node].dtype), each.node.shape)
                run.stepped_model.change(constants=tuple(constants.values()))
