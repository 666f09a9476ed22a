"""A program as reactions, the moves open to one person, which is how the stochastic solvers see it."""

import functools
from typing import NamedTuple

import numpy as np

from .dynamics import acts_on
from .nodes import Node, Varies, total
from .program import Flow, Program


class Reaction(NamedTuple):
    """A move at `rate`: along a `flow`, or with none to the next stage of the dwell on the axis `chain`.

    `stages` marks the stages of the block that it is open to, and is None if that is all of them.
    """

    name: str
    rate: Node
    flow: int | None
    chain: int | None = None
    stages: np.ndarray | None = None


class Reactions(NamedTuple):
    """One disease's reactions: each block's name, the reactions out of it and their total rate; and the inflows.

    Conveyors, pulses and the flows of continuous states are not among them.
    Names say what is drawn and lists are in their order, so that the order of declaration changes no draw.
    """

    names: list[str]
    exits: list[list[Reaction]]
    totals: list[Node]
    inflows: list[Reaction]


def drawn_flows(program: Program) -> dict[int, Flow]:
    """By index, the flows that move whole people at a hazard, and so are drawn."""
    flows = enumerate(program.flows)
    return {i: x for i, x in flows if x.timing == "hazard" and not program.diseases[x.disease_index].is_continuous(x)}


@functools.lru_cache(maxsize=64)
def reactions_of(program: Program, index: int) -> Reactions:
    disease = program.diseases[index]
    own = ((i, x) for i, x in drawn_flows(program).items() if x.disease_index == index)
    flows = sorted(own, key=lambda item: item[1].name)
    reactions = Reactions(
        [], [], [], [Reaction(f"{disease.name}: {x.name}", x.rate, i) for i, x in flows if x.source is None]
    )
    for position, block in enumerate(disease.blocks):
        name = f"{disease.name}.{disease.states[block.state]} {block.branch}"
        exits = [
            Reaction(
                f"{name}: {flow.name}",
                flow.rate,
                i,
                flow.chain,
                None if flow.chain is None else block.is_at(flow.chain),
            )
            for i, flow in flows
            if position in acts_on(flow, disease)
        ]
        # Everyone's own exits come first, so that adding demography leaves their draws as they were.
        exits.sort(
            key=lambda reaction: reaction.flow is not None and program.flows[reaction.flow].source != block.state
        )
        onward = [
            Reaction(f"{name}: stage of {chain.name}", chain.stage_rate, None, axis, ~block.is_at(axis))
            for axis, chain in sorted(enumerate(block.chains), key=lambda item: item[1].name)
            if not chain.conveyor and block.state not in disease.continuous
        ]
        reactions.names.append(name)
        reactions.exits.append(onward + exits)
        reactions.totals.append(
            total(reaction.rate for reaction in onward + exits if reaction.flow is None or reaction.chain is None)
        )
    return reactions


@functools.lru_cache(maxsize=128)
def reactions_by_kind(program: Program, index: int, is_nonlinear: bool) -> Reactions:
    """A disease's reactions whose rates read the counts, as infection's does; or else the others.

    `totals` are still of all of them.
    """
    reactions = reactions_of(program, index)

    def chosen(among: list[Reaction]) -> list[Reaction]:
        is_open = (reaction for reaction in among if reaction.stages is None or reaction.stages.any())
        return [reaction for reaction in is_open if (reaction.rate.varies == Varies.WITH_COUNTS) == is_nonlinear]

    return reactions._replace(exits=list(map(chosen, reactions.exits)), inflows=chosen(reactions.inflows))
