"""`ss.save` and `ss.load`."""

import os
import warnings
from typing import Any

import jax
import numpy as np

from ..ensembles.digests import digest
from ..errors import CapabilityError
from ..inference.fit import Fit
from ..multisim import MultiSim
from ..sim import Sim
from ..version import __version__
from .archive import damaged, read_archive, write_archive
from .reading import Reader, Rehearsal
from .series import MismatchError
from .supplying import AS_GIVEN, Supplied
from .work import read_fit, read_multisim, read_sim, sims_of, write_fit, write_multisim, write_sim
from .writing import Writer

_KINDS: dict[str, tuple[type, Any, Any]] = {
    "Sim": (Sim, write_sim, read_sim),
    "MultiSim": (MultiSim, write_multisim, read_multisim),
    "Fit": (Fit, write_fit, read_fit),
}


def save(path: str | os.PathLike[str], x: Sim | MultiSim | Fit) -> None:
    """Write a sim with its results and notes, a MultiSim or a fit to one file, which `ss.load` opens.

    The file holds the model's tables and networks, but not your own functions and classes.
    """
    kind = next((name for name, (each, _, _) in _KINDS.items() if isinstance(x, each)), None)
    if kind is None or not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"ss.save takes a path, and then a sim, a MultiSim or a fit; not {type(path).__name__} and "
            f"{type(x).__name__}. For results alone, use to_csv() or to_xarray()."
        )
    writer = Writer()
    writer.note_owners(sims_of(x))
    saved = _KINDS[kind][1](writer, x)
    _require_faithful(writer)
    manifest = {"written by": __version__, "holds": kind, **saved, "objects": writer.records}
    write_archive(path, manifest, writer.arrays)


def load(path: str | os.PathLike[str], code: Any = None) -> Any:
    """Open what `ss.save` wrote. Nothing in the file is run.

    `code` is a list of the functions and classes of your own that the model used, or a sim that was made with them.
    """
    manifest, arrays = read_archive(path)
    try:
        reader = Reader(manifest["objects"], arrays, Supplied(path, manifest["objects"], code))
        work = _KINDS[manifest["holds"]][2](reader, manifest)
    except MismatchError as error:
        raise ValueError(
            f"The model made from {path} is not the one that was saved: {error}. Pass the code that it was saved with."
        ) from None
    except (LookupError, RecursionError) as error:
        raise damaged(path, repr(error)) from error
    for name in dict.fromkeys(reader.changed):
        warnings.warn(f"{name} is not as it was when {path} was saved. {AS_GIVEN}", stacklevel=2)
    return work


def _require_faithful(writer: Writer) -> None:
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
