"""Conveyors as hazards and stages, which is the form that the next-generation matrix needs."""

from dataclasses import replace

import numpy as np

from .dynamics import acts_on
from .masses import MATCHED_STAGE_RATE, MATCHED_STAGES
from .nodes import ONE, ZERO, Node, operation, static, total
from .program import EVERYONE, Block, Conveyor, DiseaseLayout, ErlangChain, Flow, Program


def for_reproduction(program: Program) -> Program:
    """One hazard stands for a conveyor, unless the infected on it also change group or race a staged dwell time."""
    flows, diseases = list(program.flows), []
    for index, disease in enumerate(program.diseases):
        moves = [x for x in flows if x.disease_index == index and x.dest == EVERYONE and x.timing == "hazard"]
        disturbed = {
            block.chains[block.conveyor_axis]
            for position, block in enumerate(disease.blocks)
            if block.conveyor_axis is not None and block.state in disease.infected
            if len(block.chains) > 1 or any(position in acts_on(x, disease) for x in moves)
        }
        stage_rates = dict.fromkeys(disturbed, ZERO)
        for number, flow in enumerate(flows):
            if flow.disease_index != index or flow.chain is None:
                continue
            chain = disease.blocks[acts_on(flow, disease)[0]].chains[flow.chain]
            if chain in disturbed and chain.conveyor and flow.timing == "release":
                rate = flow.rate * static(program.timeline.dt * MATCHED_STAGE_RATE) / chain.conveyor.mean
                flows[number], stage_rates[chain] = replace(flow, rate=rate, timing="hazard"), stage_rates[chain] + rate
        blocks = (
            replace(
                block,
                chains=tuple(_staged(disease, x, stage_rates[x]) if x in stage_rates else x for x in block.chains),
            )
            for block in disease.blocks
        )
        diseases.append(replace(disease, blocks=tuple(blocks)))
    return without_conveyors(replace(program, diseases=tuple(diseases), flows=tuple(flows)))


def _of_distribution(
    op: str, disease: DiseaseLayout, conveyor: Conveyor, *first: Node, stages: tuple[int, ...] = ()
) -> Node:
    dist, rank = conveyor.dist, len(disease.shape)
    shapes = [x.shape for x in (*first, conveyor.mean)] + [conveyor.leaving.shape[1:], (1,) * rank * len(stages)]
    data, shape = (dist.family, dist.names, rank), stages + np.broadcast_shapes(*shapes)
    return operation(op, *first, conveyor.mean, dist.scale, *dist.args, data=data, shape=shape)


def _staged(disease: DiseaseLayout, chain: ErlangChain, stage_rate: Node) -> ErlangChain:
    assert chain.conveyor is not None
    weights = _of_distribution("matched_weights", disease, chain.conveyor, stages=(MATCHED_STAGES,))
    return ErlangChain(chain.name, MATCHED_STAGES, stage_rate, weights=weights)


def without_conveyors(program: Program, keeping_continuous: bool = False) -> Program:
    """Each conveyor as the hazard that leaves the same share to its state's other exits, and the same stay."""

    def plain(disease: DiseaseLayout, block: Block) -> Block:
        is_kept = keeping_continuous and block.state in disease.continuous
        return block if is_kept else replace(block, chains=tuple(x for x in block.chains if not x.conveyor))

    flows = list(program.flows)
    for index, flow in enumerate(program.flows):
        disease = program.diseases[flow.disease_index]
        if flow.chain is None or (keeping_continuous and disease.is_continuous(flow)):
            continue
        blocks = acts_on(flow, disease)
        if flow.timing == "release":
            flows[index], *others = (_collapsed(program, flow, block) for block in blocks)
            flows += others
        elif flow.timing == "early":
            flows[index] = replace(flow, rate=ZERO, chain=None, timing="hazard")
        else:
            earlier = disease.blocks[blocks[0]].chains[: flow.chain]
            flows[index] = replace(flow, chain=sum(not chain.conveyor for chain in earlier))
    diseases = tuple(replace(x, blocks=tuple(plain(x, block) for block in x.blocks)) for x in program.diseases)
    return replace(program, diseases=diseases, flows=tuple(flows))


def _collapsed(program: Program, release: Flow, block: int) -> Flow:
    disease = program.diseases[release.disease_index]
    conveyor = disease.blocks[block].chains[release.chain or 0].conveyor
    assert conveyor is not None
    exits = [
        x
        for x in program.flows
        if x.disease_index == release.disease_index and x.timing == "hazard" and x.dest != EVERYONE
    ]
    hazard = total(
        x.rate if x.chain is None else x.rate * static(1 / disease.blocks[block].stages[x.chain])
        for x in exits
        if block in acts_on(x, disease)
    )
    stay = _of_distribution("mean_stay", disease, conveyor, hazard)
    rate = release.rate * static(program.timeline.dt) * (ONE / stay - hazard)
    return replace(
        release,
        rate=rate,
        block=block if len(acts_on(release, disease)) > 1 else release.block,
        chain=None,
        timing="hazard",
    )
