"""About how fast an epidemic can grow, for choosing inner steps and for checking other values against them."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from .dynamics import acts_on
from .leaves import count_node
from .nodes import ONE, TIME, ZERO, Node, Varies, operation, static, substituted, total, walk
from .program import EVERYONE, DiseaseLayout, Flow

# The share of people in each state but the first. It is not zero, since a user's function may divide by a count.
_FEW = 1e-6
# The times at which a rate that changes is tried.
_SAMPLES = 48


def growth_rates(flows: Sequence[Flow], diseases: Sequence[DiseaseLayout]) -> Iterator[Node]:
    """For each way of catching a disease from people, the growth rate in its fastest group, with all susceptible.

    These are the rates of an SEIR with exponential stays, which need no next-generation matrix.
    """
    for index, disease in enumerate(diseases):
        own = [x for x in flows if x.disease_index == index and x.timing == "hazard" and x.dest != EVERYONE]
        infections = [x for x in own if x.infects and x.source not in disease.environmental]
        infectious = sorted(disease.infectious - disease.environmental)
        recovery = _slowest([_exit_rate(own, disease, state) for state in infectious])
        for key in dict.fromkeys((x.source, x.block) for x in infections if x.source is not None or x.spares_source):
            alike = [x for x in infections if (x.source, x.block) == key]
            hazard = total(x.rate.share_of(disease.healthy) if x.spares_source else x.rate for x in alike)
            is_latent = all(x.dest is not None and x.dest not in disease.infectious for x in alike)
            onsets = [_exit_rate(own, disease, x.dest or 0) for x in alike if is_latent]
            betas = [disease.R0 * recovery] if disease.R0 else [_beta(hazard, diseases, index, x) for x in infectious]
            for beta in betas:
                excess = operation("not_negative", beta - recovery)
                if onsets and ZERO not in onsets:
                    onset = functools.reduce(functools.partial(operation, "maximum"), onsets)
                    root = operation("power", ONE + static(4.0) * excess.share_of(onset), static(0.5))
                    excess = static(2.0) * excess / (ONE + root)
                yield excess


def fastest_growth(growth: Node, number: Callable[..., np.ndarray | None], start: float, stop: float) -> float | None:
    """The most that one of those reaches in a run with no trigger on, or None if that is not known."""
    nodes = list(walk([growth]))
    fixed = {x: operation("passed", x.args[0], TIME) for x in nodes if x.op == "piece"}
    timed = substituted(growth, fixed | {x: static(np.zeros(x.shape)) for x in nodes if x.op == "switch"})
    values = [number(timed, {TIME: time}) for time in np.linspace(start, stop, _SAMPLES if growth.varies else 1)]
    return None if any(x is None or not np.isfinite(x) for x in values) else float(np.max(np.array(values)))


def _slowest(rates: Sequence[Node]) -> Node:
    return functools.reduce(functools.partial(operation, "minimum"), rates) if rates else ZERO


def _exit_rate(flows: Sequence[Flow], disease: DiseaseLayout, state: int) -> Node:
    """One over the mean stay in a state, by those of its exits that do not change; ZERO if it has none."""
    shares, stays = [], []
    for position, block in ((i, x) for i, x in enumerate(disease.blocks) if x.state == state):
        rates = [x.rate for x in flows if x.chain is None and position in acts_on(x, disease)]
        rates += [x.exit_rate for x in block.chains]
        if not (rates := [operation("largest", x) for x in rates if x.varies == Varies.NEVER]):
            return ZERO
        shares.append(ONE if block.share is None or block.share.varies else operation("largest", block.share))
        stays.append(shares[-1].share_of(total(rates)))
    return total(shares).share_of(total(stays))


def _beta(hazard: Node, diseases: Sequence[DiseaseLayout], index: int, state: int) -> Node:
    """What the hazard gains for the share of every group that is added to one state."""
    counts = {}
    for i, disease in enumerate(diseases):
        everyone = disease.healthy + static(np.zeros(disease.shape))
        for each, initial in enumerate(disease.initial):
            people = everyone * static(_FEW if each else 1.0)
            counts[count_node(i, each, disease.shape)] = (
                initial + ZERO * everyone if each in disease.environmental else people
            )
    added = count_node(index, state, diseases[index].shape)
    more = counts | {added: counts[added] * static(2.0)}
    return operation("largest", _at(hazard, more) - _at(hazard, counts)) / static(_FEW)


def _at(node: Node, counts: Mapping[Node, Node]) -> Node:
    """A node at fixed counts, and without its noise. Unlike `substituted`, it varies only as what is left does."""

    @functools.cache
    def rebuilt(each: Node) -> Node:
        if each.op == "noise":
            return static(np.ones(each.shape))
        if each.varies < Varies.WITH_COUNTS or not each.args:
            return counts.get(each, each)
        return operation(each.op, *map(rebuilt, each.args), data=each.data, shape=each.shape)

    return rebuilt(node)
