"""The agents' memory, which Python owns and lends to the kernel."""

import functools
import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from ...errors import CapabilityError
from ...program.agent_nodes import ORDER, column_name
from ...program.nodes import Node
from ...program.program import Program
from .. import layout
from ..tables.event_tables import orders_name
from ..tables.plan_tables import Tables

_BLOCK = 4096


class Memory:
    """The agents' memory, with NumPy views of its parts. Each agent stands for `scale` people."""

    def __init__(self, program: Program, tables: Tables, capacity: int, scale: float) -> None:
        self.program, self.offsets, self.capacity, self.scale = program, tables.offsets, capacity, scale
        self.words = np.zeros(tables.kept_words + 1, np.int64)
        self.shape = program.diseases[0].shape

    @property
    def address(self) -> np.ndarray:
        """As the kernel takes it: the high half, and then the low."""
        return np.array(divmod(self.words.ctypes.data, 2**32), np.uint32).view(np.int32)

    def part(self, key: Hashable, dtype: Any, count: int) -> np.ndarray:
        return np.frombuffer(self.words, dtype, count, 8 * self.offsets[key])

    def refresh(self) -> None:
        """To be called whenever the kernel has run."""
        for name in ("is_alive", "living"):
            vars(self).pop(name, None)

    @property
    def made(self) -> int:
        return int(self.words[layout.AGENTS_MADE])

    @functools.cached_property
    def is_alive(self) -> np.ndarray:
        return read_only(self.part(("codes", 0), np.uint8, self.made) != layout.NOWHERE)

    @functools.cached_property
    def living(self) -> np.ndarray:
        return read_only(np.flatnonzero(self.is_alive))

    @property
    def groups(self) -> np.ndarray:
        return self.part("groups", np.int32, self.made) if math.prod(self.shape) > 1 else np.zeros(self.made, np.int32)

    def by_agent(self, by_group: Any) -> np.ndarray:
        if np.size(by_group) == 1:
            return np.broadcast_to(np.reshape(by_group, ()), self.made)
        return np.broadcast_to(by_group, self.shape).ravel()[self.groups]

    def in_states(self, disease_index: int, states: Any) -> np.ndarray:
        wanted = np.zeros(layout.NOWHERE + 1, bool)
        wanted[
            [code for code, block in enumerate(self.program.diseases[disease_index].blocks) if block.state in states]
        ] = True
        return read_only(wanted[self.part(("codes", disease_index), np.uint8, self.made)])

    def counts(self, disease_index: int, state: int) -> np.ndarray:
        """The people in a state, by group."""
        before, size = (
            sum(len(each.states) for each in self.program.diseases[:disease_index]) + state,
            math.prod(self.shape),
        )
        return self.part("counts", float, (before + 1) * size)[-size:].reshape(self.shape) * self.scale

    def column(self, node: Node) -> np.ndarray:
        name = column_name(node)
        if ("column", name) not in self.offsets:
            raise CapabilityError(
                "This run does not keep that value for its agents. Make it a member of a disease, such as "
                "ill_for=(E | I).time; or, in a sim with no code, add any ss.Module."
            )
        return self.part(("column", name), float, self.made)

    def order(self, disease_index: int, uids: np.ndarray, state: int) -> None:
        """Have the kernel's next call move these agents, who must be alive."""
        self.column(ORDER)[uids] = state
        blocks = -(-self.capacity // _BLOCK)
        bits = self.part(("called", orders_name(self.program.diseases[disease_index].name)), np.int64, 65 * blocks)
        np.bitwise_or.at(bits, uids >> 12, 1 << (uids >> 6 & 63))
        np.bitwise_or.at(bits, blocks + (uids >> 6), 1 << (uids & 63))


def read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
