"""A second lane on a fixed delay, for those who enter it at a time point and so must leave it at one.

Everyone else arrives and leaves somewhere within a step. Seeds, and those whom a delivery moves, arrive all at once.
"""

from dataclasses import replace

from ..dynamics import acts_on
from ..nodes import ZERO
from ..program import Block, ErlangChain, Program


def lane_of(chain: ErlangChain) -> int:
    """The stages of a conveyor's second lane, which lie between its slots and those who are due."""
    return 0 if chain.conveyor is None else chain.stages - 2 - chain.conveyor.leaving.shape[0]


def with_lanes(program: Program) -> Program:
    diseases = list(program.diseases)
    for index, disease in enumerate(diseases):
        flows = [flow for flow in program.flows if flow.disease_index == index]
        entered = {state for state, count in enumerate(disease.initial) if count is not ZERO}
        entered |= {flow.dest for flow in flows if flow.timing == "pulse" and flow.dest is not None}
        fixed = {i for i, x in enumerate(disease.blocks) if x.conveyor and x.conveyor.at_once is None}
        # Those who start midway through a delay are spread over its first lane.
        fixed = {i for i in fixed if disease.blocks[i].state not in disease.midway}
        for _ in fixed:
            laned = {i for i in fixed if disease.blocks[i].state in entered}
            releases = (x for x in flows if x.timing == "release" and laned.intersection(acts_on(x, disease)))
            entered |= {flow.dest for flow in releases if flow.dest is not None}
        blocks = (_laned(x) if i in fixed and x.state in entered else x for i, x in enumerate(disease.blocks))
        diseases[index] = replace(disease, blocks=tuple(blocks))
    return replace(program, diseases=tuple(diseases))


def _laned(block: Block) -> Block:
    chains = (replace(x, stages=x.stages + x.conveyor.leaving.shape[0]) if x.conveyor else x for x in block.chains)
    return replace(block, chains=tuple(chains))
