"""Routes of contact: pools, networks and contact matrices, in the model's own groups."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from ...model.dimensions import Dimension
from ...model.mixing import MixingPool, MixingPools, RandomNet, contacts
from ...model.networks import StaticNet
from ...model.partnerships import DynamicNetwork
from ...program.nodes import ONE, ZERO, Node, operation, static, total
from ..expressions.compiler import Compiler
from ..features import places, pregnancy
from ..features.partner_change import Partnering, partnering
from ..survey.agent_reasons import network_reason

# The share of contacts with no counterpart, above which a matrix that balances better transposed gets a note.
_IMBALANCE = 0.1


@dataclass(frozen=True)
class Route:
    """People meet those in `source`, `contacts` times per unit time, mixed by `matrix` along `axes`."""

    name: str
    axes: tuple[int, ...] = ()
    matrix: Node | None = None
    contacts: Node = ONE
    source: Node = ONE
    commuting: places.Commuting = places.NO_COMMUTING
    partners: Partnering | None = None
    # What tells apart the routes of one network.
    part: str = ""


def lower_routes(compiler: Compiler) -> list[Route]:
    routes = []
    for network in compiler.context.scenario.networks:
        if isinstance(network, MixingPool):
            routes.append(_pool(compiler.at("", "n_contacts", network.name), network))
        elif isinstance(network, StaticNet):
            routes.append(_static(compiler, network))
        elif isinstance(network, MixingPools):
            routes += _pools(compiler.at("", "n_contacts", network.name), network)
        elif isinstance(network, DynamicNetwork):
            routes.append(Route(network.name, partners=partnering(compiler, network)))
        elif isinstance(network, contacts):
            routes.append(_matrix(compiler.at("", network.name, ""), network))
    mixed = {axis for route in routes for axis in route.axes}
    commuting = places.commuting_of(compiler, mixed, has_partners=any(route.partners for route in routes))
    born = pregnancy.is_born(compiler)
    return [
        replace(x, commuting=commuting, contacts=x.contacts * born, source=x.source * born)
        for x in routes or [Route("")]
    ]


def _pools(compiler: Compiler, pools: MixingPools) -> list[Route]:
    """A route for each source."""
    assert compiler.expr is not None
    matrix, shape = compiler.array(compiler.expr), (len(pools.targets), len(pools.sources))
    if matrix.shape != shape:
        raise ValueError(
            f"The {compiler.slot} has the shape {matrix.shape}. It needs a row for each of its {shape[0]} targets, and "
            f"a column for each of its {shape[1]} sources."
        )
    compiler.context.require_not_negative(matrix, compiler.slot)
    targets, routes = [compiler.at("", f"target {i + 1}").who() for i in range(shape[0])], []
    for j in range(shape[1]):
        each = operation("take", operation("transpose", matrix), ZERO, data=j)
        met = total(operation("take", each, ZERO, data=i) * target for i, target in enumerate(targets))
        routes.append(
            Route(pools.name, contacts=met, source=compiler.at("", f"source {j + 1}").who(), part=f" {j + 1}")
        )
    return routes


def _pool(compiler: Compiler, pool: MixingPool) -> Route:
    n_contacts, context = compiler.given(), compiler.context
    if isinstance(pool, RandomNet):
        number = context.number(n_contacts)
        rate = "" if number is None or number.size > 1 else f"{number.item():g} contacts per {context.timeline.unit} "
        context.remarks.approximate(
            f"RandomNet approximated by homogeneous mixing with {rate}(its mean number of contacts)",
            network_reason(pool),
        )
        # Those with more ties are met more often.
        return Route(pool.name, contacts=n_contacts, source=n_contacts if n_contacts.shape else ONE)
    source, target = (compiler.at("", role).who() for role in ("source", "target"))
    return Route(pool.name, contacts=n_contacts * target, source=source)


def _static(compiler: Compiler, network: StaticNet) -> Route:
    context = compiler.context
    degree = network.mean_degree(context.agents)
    if network.edges and not network.is_directed and 0 < len(network.edges.pairs) <= 2 * network.repeats:
        context.remarks.caution(f"the ties of {network.name} are repeated, and count each time; list each one once")
    context.remarks.approximate(
        f"StaticNet approximated by homogeneous mixing with {degree:.4g} contacts per {context.timeline.unit} (the "
        f"mean {'weighted ' if network.edges and network.edges.weights is not None else ''}degree of its graph)",
        network_reason(network),
    )
    return Route(network.name, contacts=context.constant(np.array(degree), network))


def _matrix(compiler: Compiler, network: contacts) -> Route:
    context, groups = compiler.context, compiler.context.groups
    assert compiler.expr is not None
    matrix, label = compiler.array(compiler.expr), f"The contact matrix {network.name!r}"
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{label} has the shape {matrix.shape}. It must be square: a row and a column for each group.")
    context.require(matrix, f"{label} holds {{}}. Contacts must be finite numbers, zero or more.")
    has_age = any(dimension.name == "age" for dimension in groups.dimensions)
    if network.ages is not None and not has_age:
        merged = _merged_by_age(compiler, matrix, network.bands(label), Dimension("age", (0,)), label)
        return Route(network.name, contacts=merged.reshape(()))
    axes = tuple(map(groups.axis, network.over([each.name for each in groups.dimensions[len(groups.added) :]])))
    if not set(axes) <= set(groups.axes[compiler.disease_index]):
        raise ValueError(f"{label} is over a dimension that only one disease has. Declare it on the sim.")
    matrix = _aligned(compiler, matrix, network, [groups.dimensions[axis] for axis in axes], label)
    count = math.prod(groups.shape(axes))
    if matrix.shape[0] != count:
        names = " and ".join(groups.dimensions[axis].name for axis in axes)
        raise ValueError(
            f"{label} is {matrix.shape[0]} by {matrix.shape[0]}, but there are {count} groups by {names}. "
            f"Give a {count} by {count} matrix or, for finer age bands, their lower bounds in ages=."
        )
    if network.reciprocal:
        places.refuse_unlike_places(compiler, axes, label)
    sizes = context.sizes(compiler.disease_index).sum(x for x in range(groups.rank) if x not in axes)
    order = np.arange(count).reshape(groups.shape(sorted(axes))).transpose(*axes, *set(range(groups.rank)) - set(axes))
    sizes = operation("select", _flat(sizes / sizes.sum(axes)), data=tuple(order.ravel().tolist()))
    return Route(network.name, axes, _balanced(compiler, matrix, sizes.reshape((count, 1)), network))


def _flat(node: Node) -> Node:
    return node.reshape((math.prod(node.shape),))


def _aligned(compiler: Compiler, matrix: Node, network: contacts, dimensions: list[Dimension], label: str) -> Node:
    """The matrix in the order and the bands of the model's levels, going by its own labels."""
    if len(dimensions) == 1 and (network.ages is not None or dimensions[0].is_age):
        if (bands := network.bands(label, len(dimensions[0]))) is not None:
            return _merged_by_age(compiler, matrix, bands, dimensions[0], label)
    elif network.ages is not None:
        raise ValueError(f"{label} is over several dimensions, so its bands cannot be merged. Leave out ages=.")
    if network.labels is None or len(network.labels) != math.prod(map(len, dimensions)):
        return matrix
    order = np.eye(len(network.labels))[network.order(dimensions, label)]
    return _transformed(matrix, order.T, order)


def _transformed(
    matrix: Node, rows: Float[np.ndarray, "groups bands"], columns: Float[np.ndarray, "bands groups"]
) -> Node:
    return operation("matmul", operation("matmul", static(rows), matrix), static(columns))


def _merged_by_age(compiler: Compiler, matrix: Node, ages: Any, dimension: Dimension, label: str) -> Node:
    """Contacts are summed over the bands that are met, and averaged by population over the bands that meet them."""
    has_sizes = hasattr(ages, "items")
    bounds = np.array([bound for bound, _ in ages.items()] if has_sizes else ages, dtype=float)
    if bounds.shape != matrix.shape[:1] or len(set(bounds)) != len(bounds):
        raise ValueError(f"{label} has {matrix.shape[0]} rows, but {len(set(bounds.flat))} different ages.")
    if not dimension.is_age or not set(dimension.levels) <= set(bounds) or bounds.min() < dimension.levels[0]:
        raise ValueError(
            f"{label} has bands from ages {[float(f'{b:g}') for b in bounds]}, which do not fit into the model's "
            f"{dimension.name} groups, {list(dimension.levels)}. Each group must start where a band does."
        )
    member = np.eye(len(dimension))[np.searchsorted(dimension.levels, bounds, "right") - 1]
    census = next((x.census for x in compiler.context.groups.splits if x.dimension == dimension), None)
    if has_sizes:
        sizes = np.array([size for _, size in ages.items()], dtype=float)
    elif census and census.fits_into(bounds.tolist()):
        sizes = np.array(list(census.within(bounds.tolist(), label).values()))
        # A group with nobody in it makes no contacts, whatever the weights of its bands.
        sizes += member @ (sizes @ member == 0)
    else:
        sizes = np.diff(Dimension("age", tuple(sorted(bounds))).edges)[np.argsort(np.argsort(bounds))]
        if len(bounds) > len(dimension):
            compiler.context.remarks.caution(
                f"{label[0].lower() + label[1:]} is merged from {len(bounds)} age bands into {len(dimension)}, with "
                "ages taken as even within each group; give ages={lower bound: population} to weight them"
            )
    weights = member.T * sizes
    if not (np.isfinite(sizes) & (sizes >= 0)).all() or not weights.sum(1).all():
        raise ValueError(f"The populations in ages= of {label[4:]} must be zero or more, with some in every group.")
    return _transformed(matrix, weights / weights.sum(1, keepdims=True), member)


def _balanced(compiler: Compiler, matrix: Node, sizes: Node, network: contacts) -> Node:
    meetings = matrix * sizes
    if network.reciprocal:
        return (meetings + operation("transpose", meetings)).share_of(sizes) * static(0.5)
    known, people = compiler.context.number(matrix), compiler.context.number(sizes)
    if known is not None and people is not None and known.any():
        imbalance, transposed = (abs(x - x.T).sum() / (2 * x.sum() or 1) for x in (known * people, known.T * people))
        if imbalance > 3 * _IMBALANCE or (imbalance > _IMBALANCE and imbalance > 1.5 * transposed):
            compiler.context.remarks.caution(
                f"{imbalance:.0%} of the contacts in the matrix {network.name!r} are not returned; check that row i "
                "holds the contacts of one person in group i, or balance it with reciprocal=True"
            )
    return matrix
