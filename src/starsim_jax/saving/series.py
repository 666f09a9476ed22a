"""Results in a file: each series with what its axes mean, so that it can be read without the library."""

import dataclasses
from typing import Any

import jax
import numpy as np

from ..agents.layout import LOG, TRANSMISSIONS
from ..program.program import Readout
from ..results.results import Results
from ..simulator import Model
from .values import ValueReader, ValueWriter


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


def read_results(reader: ValueReader, saved: dict[str, Any], model: Model) -> Results:
    series = {name: reader.fields(each) for name, each in saved["series"].items()}
    t, status, pars, records = (reader.read(saved[name]) for name in ("t", "status", "pars", "records"))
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
        if name not in results.keys():  # noqa: SIM118
            raise MismatchError(f"it has no result {name}")
        if any(each[part] != now for part, now in _described(results, name).items()):
            raise MismatchError(f"its result {name} has other groups")
        if (results[name].formula is None) != ("values" in each) or not _agrees(results[name], each):
            raise MismatchError(f"its result {name} is worked out in another way")
    return results


def _agrees(series: Any, saved: dict[str, Any]) -> bool:
    with np.errstate(all="ignore"):
        return "total" not in saved or np.allclose(series.values, saved["total"], rtol=1e-4, equal_nan=True)
