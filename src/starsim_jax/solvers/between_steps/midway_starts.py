"""People who start part of the way through a dwell time, as the pregnant do."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ...backend.arrays import share_of
from ...program.dynamics import acts_on
from ...program.nodes import ONE, Environment, evaluate, total
from ...program.program import Program
from ...program.shapes import ByCompartment


def _time_spent(program: Program, index: int, position: int, env: Environment) -> Float[Array, "stages *groups"]:
    """How long someone who enters a state spends in each stage of one of its blocks; on a conveyor, in steps."""
    disease = program.diseases[index]
    block = disease.blocks[position]
    own = [
        x
        for x in program.flows
        if x.disease_index == index and x.source == block.state and position in acts_on(x, disease)
    ]
    hazard = evaluate(total(x.rate for x in own if x.chain is None and x.timing == "hazard"), env)
    share = jnp.broadcast_to(evaluate(block.share or ONE, env), (1, *disease.shape))
    if not block.chains:
        return share_of(share, hazard)
    (chain,) = block.chains
    stage = np.arange(chain.stages).reshape((-1,) + (1,) * len(disease.shape))
    if chain.conveyor is None:
        stage_rate, first = evaluate(chain.stage_rate, env), 0 if chain.first is None else evaluate(chain.first, env)
        return (
            share * (stage >= first) * (stage_rate / (stage_rate + hazard)) ** (stage - first) / (stage_rate + hazard)
        )
    staying = jnp.cumprod(1 - evaluate(chain.conveyor.leaving, env), 0)[:-1]
    slots = staying * jnp.exp(-hazard * program.timeline.dt * stage[1:-2])
    due = jnp.broadcast_to(jnp.exp(-hazard * evaluate(chain.conveyor.mean, env)), slots[:1].shape)
    return share * jnp.concatenate([0 * due, slots, due, 0 * due])


def spread_midway(
    program: Program, index: int, env: Environment, counts: ByCompartment, is_whole: bool
) -> ByCompartment:
    """A disease's counts, with those in its `midway` states over their stages as a steady inflow would leave them."""
    disease = program.diseases[index]
    for state in disease.midway:
        positions = [i for i, block in enumerate(disease.blocks) if block.state == state]
        if max(len(disease.blocks[i].chains) for i in positions) != 1:
            continue
        rows = slice(disease.rows[positions[0]].start, disease.rows[positions[-1]].stop)
        weights = jnp.concatenate([_time_spent(program, index, i, env) for i in positions])
        so_far = jnp.cumsum(weights / weights.sum(0), 0) * counts[rows].sum(0)
        so_far += lax.stop_gradient(jnp.round(so_far) - so_far) if is_whole else 0.0
        counts = counts.at[rows].set(jnp.diff(so_far, axis=0, prepend=0.0))
    return counts
