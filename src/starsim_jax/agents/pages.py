"""Large pages for the agents' memory. Events visit it at random, and small pages would each have to be looked up."""

import mmap
from typing import Any

from numba import types

from ..native.machine import compiled

_PAGE, _ADVICE = 2**21, getattr(mmap, "MADV_HUGEPAGE", 0)

if _ADVICE:
    _madvise: Any = types.ExternalFunction("madvise", types.int32(types.int64, types.int64, types.int32))

    @compiled
    def use_large_pages(address: int, size: int) -> None:
        """As NumPy does for its own arrays. It is only advice, so a refusal changes nothing."""
        first = (address + _PAGE - 1) & -_PAGE
        if size >= 2 * _PAGE:
            _madvise(first, (address + size - first) & -_PAGE, types.int32(_ADVICE))

else:

    @compiled
    def use_large_pages(address: int, size: int) -> None:
        """Only Linux takes such advice."""
