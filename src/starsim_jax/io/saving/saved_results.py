"""Results in a file: each series with what its axes mean, so that it can be read without the library."""

import dataclasses
from typing import Any

import jax
import numpy as np

from ...agents.layout import LOG, TRANSMISSIONS
from ...model.dimensions import Dimension
from ...program.program import Readout
from ...results.results import Results
from ...solvers.model import Model
from ...solvers.status import renumbered
from .plain_values import ValueReader, ValueWriter


class MismatchError(Exception):
    """The model that was made again is not the one that was saved."""


def _described(results: Results, name: str) -> dict[str, Any]:
    series = results[name]
    return {"kind": series.kind, "dimensions": {each.name: list(each.levels) for each in series.dimensions}}


def _by_name(records: dict[str, Any]) -> dict[str, Any]:
    """The kernel's columns and codes are its own to change, so a file names them."""
    named = dict(records)
    if "infection_log" in named:
        named["infection_log"] = dict(zip(LOG, np.moveaxis(named["infection_log"], -1, 0), strict=True))
    if "modes" in named:
        named["modes"] = {"codes": named["modes"], "names": list(TRANSMISSIONS)}
    return named


def _by_position(named: dict[str, Any]) -> dict[str, Any]:
    records = dict(named)
    if log := named.get("infection_log"):
        records["infection_log"] = np.stack([log[column] for column in LOG], -1)
    # An earlier release kept this by agent, for a branching process alone.
    if (by_agent := records.pop("still_infected", None)) is not None and log:
        records["unfinished"] = np.take_along_axis(by_agent, log["target"], -1)
    if modes := named.get("modes"):
        records["modes"] = np.array([*map(TRANSMISSIONS.index, modes["names"])], modes["codes"].dtype)[modes["codes"]]
    return records


def write_results(writer: ValueWriter, results: Results, model: Model) -> dict[str, Any]:
    results, series = jax.device_get(results), {}
    declared = {each.full_name for each in model.program.readouts}
    for name in results:
        parts, factors = results.arrays[name]
        if results[name].formula is None:
            arrays = {"values": parts[0]}
        else:
            arrays = {"total": results[name].values, "parts": list(parts), "factors": list(factors)}
        series[name] = writer.fields(_described(results, name) | arrays | {"from code": name not in declared})
    others = dict(t=results.t, status=results.status, pars=results.pars, records=_by_name(results.records))
    return {"series": series, **writer.fields(others), "no R0 because": results.program.hides_R0}


def read_results(reader: ValueReader, saved: dict[str, Any], model: Model, is_earlier: bool) -> Results:
    """With `is_earlier`, an earlier release made them, and any series that the model now gives otherwise is kept."""
    series = {name: reader.fields(each) for name, each in saved["series"].items()}
    t, status, pars, records = (reader.read(saved[name]) for name in ("t", "status", "pars", "records"))
    status = renumbered(status, model.solver)
    added = (Readout(*name.split(".", 1), x["kind"], (), ()) for name, x in series.items() if x["from code"])  # type: ignore[call-arg]
    readouts = (*model.program.readouts, *added)
    program = dataclasses.replace(model.program, readouts=readouts, hides_R0=saved["no R0 because"])
    arrays = {
        name: ((x["values"],), ()) if "values" in x else (tuple(x["parts"]), tuple(x["factors"]))
        for name, x in series.items()
    }
    constants = tuple(np.broadcast_to(x, (*t.shape[:-1], *x.shape)) for x in model.constants)
    results = Results(t, status, arrays, dict(model.pars) | pars, constants, program, _by_position(records))  # type: ignore[arg-type]
    for name, each in series.items():
        if (problem := _mismatch(results, name, each)) and not is_earlier:
            raise MismatchError(problem)
        if problem:
            results = _as_saved(results, name, each)
    return results


def _mismatch(results: Results, name: str, saved: dict[str, Any]) -> str | None:
    if name not in results.keys():  # noqa: SIM118
        return f"it has no result {name}"
    if any(saved[part] != now for part, now in _described(results, name).items()):
        return f"its result {name} has other groups"
    (readout,) = (each for each in results.program.readouts if each.full_name == name)
    is_alike = len(readout.parts) == len(saved.get("parts", [0])) and len(readout.factors) == len(
        saved.get("factors", ())
    )
    if (readout.formula is None) != ("values" in saved) or (
        "total" in saved and not (is_alike and _agrees(results[name], saved))
    ):
        return f"its result {name} is worked out in another way"
    return None


def _as_saved(results: Results, name: str, saved: dict[str, Any]) -> Results:
    """The results with one series described by the file alone. Of a ratio, which has no formula there, its total."""
    program, is_plain = results.program, "values" in saved
    dimensions, axes = list(program.dimensions), []
    for title, levels in saved["dimensions"].items() if is_plain else ():
        known = [(each.name, list(each.levels)) for each in dimensions]
        if (title, levels) not in known:
            dimensions.append(Dimension(title, tuple(levels)))
        axes.append([*known, (title, levels)].index((title, levels)))
    module, _, own = name.partition(".") if "." in name else ("", "", name)
    readouts = {each.full_name: each for each in program.readouts}
    readouts[name] = Readout(module, own, saved["kind"], tuple(axes), ())
    has_Rt = len(dimensions) == len(program.dimensions) and saved["kind"] != "state"
    program = dataclasses.replace(
        program,
        dimensions=tuple(dimensions),
        readouts=tuple(readouts.values()),
        hides_R0=program.hides_R0 if has_Rt else "an earlier release saved these results by other groups; run it again",
    )
    arrays = results.arrays | {name: ((saved["values" if is_plain else "total"],), ())}
    return dataclasses.replace(results, program=program, arrays=arrays)


def _agrees(series: Any, saved: dict[str, Any]) -> bool:
    with np.errstate(all="ignore"):
        return "total" not in saved or np.allclose(series.values, saved["total"], rtol=1e-4, equal_nan=True)
