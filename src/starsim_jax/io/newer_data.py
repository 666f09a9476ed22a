"""Newer tables, read with the options of those that they replace."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from .dataset import Dataset, read_tables
from .linelist import linelist
from .remembered_calls import CALL
from .simdata import SimData
from .tables.sources import Source

# The options that end a table, and so would leave out whatever is new in it.
_ENDINGS = ("stop", "as_of", "last_row")


def read_as_before(earlier: Sequence[SimData], given: Any, options: Mapping[str, Any]) -> tuple[SimData, ...]:
    """The tables that `given` holds. A file or a frame has the options of the one in its place, and then `options`."""
    parts = list(given) if isinstance(given, list | tuple) else [given]
    if given is None or not parts:
        raise ValueError("fit.update needs the data: all of them, the old with the new.")
    if all(isinstance(each, SimData | Dataset) for each in parts):
        for name in options:
            raise TypeError(f"{name}= is for reading a file or a frame, and these data have been read already.")
        return read_tables(parts)
    if len(parts) != len(earlier):
        raise ValueError(
            f"The fit has {len(earlier)} table{'s' * (len(earlier) > 1)} of data, so fit.update cannot tell how to "
            f"read {len(parts)}. Give as many, in the same order; or give each as an ss.SimData."
        )
    pairs = zip(earlier, parts, strict=True)
    return read_tables([new if isinstance(new, SimData | Dataset) else _like(old, new, options) for old, new in pairs])


def options_of(data: SimData) -> dict[str, Any]:
    """The arguments that make a table again, by name. Its `source` is what was read."""
    call = vars(data)[CALL]
    return dict(zip(inspect.signature(type(data)).parameters, call.args, strict=False)) | call.keywords


def _like(old: SimData, source: Any, changes: Mapping[str, Any]) -> SimData:
    kind, call = linelist if isinstance(old, linelist) else SimData, vars(old)[CALL]
    if call.spent is None:
        raise ValueError(
            f"The saved fit does not hold all the options that {old.table.name} was read with. Give fit.update the new "
            f"data with them, as ss.{kind.__name__}(source, ...)."
        )
    options = call.spent | options_of(old)
    changes = {**(source.options if isinstance(source, Source) else {}), **changes}
    for name in (name for name in _ENDINGS if options.get(name) is not None and name not in changes):
        raise ValueError(
            f"The fit's data were read with {name}={options[name]!r}, which would leave out the newer ones. Say where "
            f"these end, or None for all of them: fit.update(data, {name}=...)."
        )
    return kind(**options | changes | {"source": source})
