"""How large a table may be."""

from ...options import options, require_memory

# Bytes held at worst, for each byte of a file and for each cell, from reading to lining up with a sim.
_FOR_A_BYTE, _FOR_A_CELL = 50, 160


def most_bytes() -> float:
    return options.max_memory / _FOR_A_BYTE


def require_room(size: int, name: str, is_least: bool = False) -> None:
    """`is_least` says that the file is known only to be this large or more."""
    what = f"Reading {name} at {size / 1e6:,.3g} MB{' or more' * is_least}"
    require_memory(size * _FOR_A_BYTE / 8, what, "Save only the rows and columns needed")


def require_cells(count: int, name: str) -> None:
    require_memory(count * _FOR_A_CELL / 8, f"Reading {name} with {count:,} cells", "Delete what is outside the table")
