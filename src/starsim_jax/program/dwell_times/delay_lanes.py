"""A second lane on a fixed delay, for those who enter it at a time point and so must leave it at one.

Everyone else arrives and leaves somewhere within a step. Seeds, and those whom a delivery moves, arrive all at once.
"""

from ..program import ErlangChain


def lane_of(chain: ErlangChain) -> int:
    """The stages of a conveyor's second lane, which lie between its slots and those who are due."""
    return 0 if chain.conveyor is None else chain.stages - 2 - chain.conveyor.leaving.shape[0]
