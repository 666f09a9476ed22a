"""`ss.save` and `ss.load`."""

import os
import warnings
from typing import Any

import jax
import numpy as np

from ...ensembles.digests import digest
from ...errors import CapabilityError, use_of_earlier_work, waiving
from ...inference.fitting import Fit
from ...multisim import MultiSim
from ...sim import Sim
from ...version import __version__
from .archive import damaged, read_archive, write_archive
from .changes import ENDED, differences
from .earlier_releases import UNCONDITIONED, EndedFit, History, history_of, keep_history
from .migrations import migrated, noting_misreadings
from .record_reader import RecordReader, Rehearsal
from .record_writer import RecordWriter
from .rereading import KEPT
from .saved_results import MismatchError
from .saved_work import read_fit, read_multisim, read_sim, sims_of, write_fit, write_multisim, write_sim
from .supplied_code import AS_GIVEN, Supplied

_KINDS: dict[str, tuple[type, Any, Any]] = {
    "Sim": (Sim, write_sim, read_sim),
    "MultiSim": (MultiSim, write_multisim, read_multisim),
    "Fit": (Fit, write_fit, read_fit),
}


def save(path: str | os.PathLike[str], x: Sim | MultiSim | Fit) -> None:
    """Write a sim with its results and notes, a MultiSim or a fit to one file, which `ss.load` opens.

    The file holds the model's tables and networks, but not your own functions and classes.

    Args:
        path: The file to write. A crash leaves any old one whole.
        x: The sim, MultiSim or fit.

    Examples:
        >>> ss.save("baseline.ssj", ss.Sim(ss.SIR()).run())
    """
    kind = next((name for name, (each, _, _) in _KINDS.items() if isinstance(x, each)), None)
    if kind is None or not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"ss.save takes a path, and then a sim, a MultiSim or a fit; not {type(path).__name__} and "
            f"{type(x).__name__}. For results alone, use to_csv() or to_xarray()."
        )
    writer = RecordWriter()
    writer.note_owners(sims := sims_of(x))
    for sim in sims:
        # Only a sim that came from a file may be saved though it is refused, and that is lowered already.
        _ = sim.lowered
    past = history_of(x)
    with waiving("opened" if past and past.is_earlier else None):
        saved = _KINDS[kind][1](writer, x)
        _require_faithful(writer)
    history = {"history": past._asdict()} if past else {}
    manifest = {"written by": __version__, "holds": kind, **history, **saved, "objects": writer.records}
    write_archive(path, manifest, writer.arrays)


def load(path: str | os.PathLike[str], code: Any = None) -> Any:
    """Open what `ss.save` wrote. Nothing in the file is run.

    It warns if the file has been edited, and of whatever a new run would do otherwise than the saved one did.

    Args:
        path: The file to read.
        code: The functions and classes of your own that the model used, as a list or a dict by name; or a sim that was
            made with them.

    Returns:
        The sim, MultiSim or fit, with its results.

    Examples:
        >>> ss.save("baseline.ssj", ss.Sim(ss.SIR()).run())
        >>> ss.load("baseline.ssj").results["I"].values.shape
        (101,)
    """
    manifest, arrays, is_edited = read_archive(path)
    try:
        with waiving("opened" if _is_earlier(manifest) else None) as refusals:
            work, history, changed = _read(path, manifest, arrays, code)
    except Exception as error:
        if is_edited:
            error.add_note(f"{path} has been edited since it was saved. Open the original.")
        raise
    keep_history(work, history := history._replace(is_edited=is_edited or history.is_edited))
    for name in dict.fromkeys(changed):
        warnings.warn(f"{name} is not as it was when {path} was saved. {AS_GIVEN}", stacklevel=2)
    if history.is_edited:
        warnings.warn(
            f"{path} was edited after ss.save wrote it, so its results may not be those of its model. Open the "
            "original, and make any change with sim.new(...).",
            stacklevel=2,
        )
    if lines := [*history.differences, *(f"A new run raises: {text}" for text in dict.fromkeys(map(str, refusals)))]:
        opening = f"{path} holds work from an earlier starsim-jax. Its results and draws are as they were saved, but:"
        warnings.warn("\n- ".join([opening, *lines]), stacklevel=2)
    return work


def _is_earlier(manifest: dict[str, Any]) -> bool:
    return manifest.get("version") == 1 or bool(manifest.get("history", {}).get("is_earlier"))


def _read(
    path: Any, manifest: dict[str, Any], arrays: dict[str, np.ndarray], code: Any
) -> tuple[Any, History, list[str]]:
    """The work, its history, and the code that is not as it was."""
    try:
        is_first, history = manifest["version"] == 1, History(**manifest.get("history", {}))
        with noting_misreadings(is_first) as misread:
            manifest, in_records = migrated(manifest, arrays)
            records = manifest["objects"]
            reader = RecordReader(records, arrays, Supplied(path, records, code), use_of_earlier_work() is not None)
            work = _KINDS[manifest["holds"]][2](reader, manifest)
    except MismatchError as error:
        raise ValueError(
            f"The model made from {path} is not the one that was saved: {error}. Pass the code that it was saved with."
        ) from None
    except (LookupError, RecursionError) as error:
        raise damaged(path, repr(error)) from error
    of_data, lines, alters_runs = list(dict.fromkeys(reader.rereadings)), list[str](), False
    if is_first:
        lines, alters_runs = differences(work, sims_of(work), misread, [*of_data, *in_records])
        history = History(True, lines, _has_other_values(work))
    elif of_data:
        lines, alters_runs = [*history.differences, *of_data, *[ENDED] * isinstance(work, Fit)], True
    if of_data not in ([], [KEPT]) and isinstance(work, Fit) and work.particles:
        lines.append(UNCONDITIONED)
    history = history._replace(differences=list(dict.fromkeys(lines)) or history.differences)
    if alters_runs and type(work) is Fit:
        work = EndedFit(work, [])
    return work, history, reader.changed


def _has_other_values(work: Any) -> bool:
    """Version 1 has no checksum, but a sim's results repeat its parameters."""
    if not isinstance(work, Sim) or work._results is None or work.lowered.python_parts:
        return False
    pairs = ((work.results.pars[name], value) for name, value in work.declared_model.pars.items())
    return any(
        np.shape(a) == np.shape(b) and not np.allclose(a, b, rtol=1e-5, atol=0, equal_nan=True) for a, b in pairs
    )


def _require_faithful(writer: RecordWriter) -> None:
    """Make each sim again now, while the user still has it, so that no file opens as another model."""
    reader = Rehearsal(writer)
    for sim, saved in writer.sims:
        if _essence(sim) != _essence(reader.whole(saved)):
            raise CapabilityError(
                "This sim cannot be saved, since declaring it again gives another model. One of its parts, or another "
                "package's object that one of its functions reads, was changed after the sim was made. Put that back, "
                "or make the sim again. To keep only these results, use to_xarray() or to_csv()."
            )


def _essence(sim: Sim) -> str:
    lowered = sim.lowered
    program, numbers = lowered.program, jax.tree.map(np.asarray, (lowered.values, lowered.constants))
    # What Python calls back holds the user's objects, whose copies are not equal to them.
    is_opaque = lowered.python_parts or program.nodes("python")
    return digest(([each.full_name for each in program.readouts] if is_opaque else program, numbers))
