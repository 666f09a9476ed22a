"""Networks of agents whose ties are fixed: given, or generated."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backend.native.loading import callable_from_python
from ..errors import refuse, unknown, whole_number
from ..io.remembered_calls import remembered, stand_in
from ..io.tables import check_options
from ..options import require_memory
from .edges import Edges, read_edges
from .expressions import ONE
from .mixing import Network
from .reciprocal_ties import pair_keys

GENERATORS = ("erdos_renyi", "small_world")
DIRECTIONS = ("forward", "reverse")
# Ties are generated this many at a time, so that no array but their own grows with the network.
_CHUNK = 2**18


class Ties(NamedTuple):
    """A network as adjacency lists, in compressed sparse rows.

    Those who can infect agent `i` are `neighbours[starts[i]:starts[i + 1]]`, in rising order.

    The arrays end in spare capacity, so that graphs of about one size share their compiled code.
    """

    starts: np.ndarray
    neighbours: np.ndarray
    weights: np.ndarray

    def trimmed(self) -> "Ties":
        starts, neighbours, weights = map(np.asarray, self)
        return Ties(starts, neighbours[: starts[-1]], weights[: starts[-1]])


class StaticNet(Network):
    """A network of agents that never changes, given or generated.

    With it, `beta` is the hazard along one tie.

    Args:
        graph: The ties: an array of shape (ties, 2), a file or a data frame, a SciPy sparse matrix, or a NetworkX
            graph. A loop is left out. An undirected tie that is listed both ways is one tie, and one that is repeated
            the same way round counts again. Or the name of a generator: `"erdos_renyi"` or `"small_world"`.
        edges: Another name for `graph`.
        n_contacts: With no ties given, the mean degree of a graph that is drawn, by default Erdos-Renyi. The default is
            10.
        directed: False takes a directed graph, or half of a matrix, as undirected. True needs `direction`.
        weights: A number for each tie, which multiplies its hazard; the name of a column or an attribute; or False for
            none. By default they are those called `weight`, or a matrix's entries.
        rewire: Makes the drawn graph a ring of near neighbours, with this share of its ties moved at random (Watts and
            Strogatz). For `"small_world"`, the default is 0.1.
        seed: The seed of the drawn graph, which is the same in every run.
        name: Its name in a dict of `beta`, and in the infection log.
        labels: Whether numbers are names, and not ids from 0.
        direction: Makes the network directed: `"forward"` if the first of a tie (its source, or a matrix's row) infects
            the second, and `"reverse"` if the second infects the first, as in epiworld.
        **read: The options of `ss.table`. With `repeated="sum"`, a table or a log of contacts has one tie for each
            pair, weighted by its number of rows or the sum of their weights.

    Examples:
        >>> chain = ss.StaticNet(edges=[[0, 1], [1, 2], [2, 3]], weights=[1, 0.5, 2], name="chain")
        >>> ss.Sim(ss.SIR(beta=0.2, init_n=ss.uids([0])), networks=chain)
        Sim(sir; day 0 to 100; not run)
    """

    contacts, has_ties = ONE, True

    @remembered
    def __init__(
        self,
        graph: Any = None,
        edges: Any = None,
        n_contacts: float | None = None,
        directed: bool | None = None,
        weights: Any = None,
        rewire: float | None = None,
        seed: int = 0,
        name: str = "staticnet",
        labels: bool = False,
        direction: str | None = None,
        **read: Any,
    ) -> None:
        check_options(read, StaticNet, "ss.StaticNet")
        self.name, self.seed, self.rewire = name, whole_number(seed, "seed=", least=0), rewire
        self.edges: Edges | None = None
        self._built: tuple[Any, Ties] | None = None
        label = f"the network {name!r}"
        self.direction, directed = direction, _is_directed(directed, direction, label)
        if graph is not None and edges is not None:
            raise ValueError("ss.StaticNet takes its ties as graph= or as edges=, and not both.")
        is_generator = isinstance(graph, str) and graph.isidentifier()
        if is_generator and graph not in GENERATORS:
            raise ValueError(unknown("generator", graph, GENERATORS))
        if (source := edges if graph is None else graph) is not None and not is_generator:
            if n_contacts is not None or rewire is not None:
                raise ValueError(f"n_contacts= and rewire= are for a generated graph, but {label} was given its ties.")
            self.edges = read_edges(source, weights, directed, labels, read, label)
            if self.edges.is_directed and direction is None:
                raise ValueError(
                    f"Say which way infection goes in {label}, which is directed: direction='forward' if the first of "
                    "each tie (its source, or a matrix's row) infects the second, or direction='reverse' if the second "
                    "infects the first, as in epiworld. For ties that go both ways, give directed=False."
                )
            if seed:
                refuse(ValueError(f"seed= is for a generated graph, but {label} was given its ties. Leave it out."))
            stand_in(source, self.edges)
            if np.ndim(weights):
                stand_in(weights, None)
            return
        if directed or weights is not None:
            raise ValueError("A generated graph is undirected and unweighted. For others, give the ties as edges=.")
        for unused in [*read, *["labels"] * bool(labels)][:1]:
            refuse(ValueError(f"{unused}= is for ties that are given, but those of {label} are generated."))
        self.n_contacts = 10 if n_contacts is None else n_contacts
        if not isinstance(self.n_contacts, int | float | np.number) or not 0 <= self.n_contacts < math.inf:
            raise ValueError(f"n_contacts of {label} must be a plain number, zero or more, not {n_contacts!r}.")
        if graph == "small_world" and rewire is None:
            self.rewire = 0.1
        if self.rewire is not None and (
            graph == "erdos_renyi"
            or not (isinstance(self.rewire, int | float) and 0 <= self.rewire <= 1)
            or self.n_contacts % 2
        ):
            raise ValueError("A small world needs an even n_contacts, and a share from 0 to 1 as rewire=.")

    @property
    def is_directed(self) -> bool:
        return self.edges is not None and self.edges.is_directed

    @functools.cached_property
    def repeats(self) -> int:
        """How many of the given ties repeat an earlier one."""
        if self.edges is None:
            return 0
        keys = pair_keys(self.edges.pairs, self.is_directed)
        keys.sort()
        return int(np.count_nonzero(keys[1:] == keys[:-1]))

    def mean_degree(self, agents: int) -> float:
        """The mean number of ties along which an agent can be infected, each counted by its weight."""
        if (edges := self.edges) is None:
            return float(self.n_contacts)
        is_tie = edges.pairs[:, 0] != edges.pairs[:, 1]
        total = is_tie.sum() if edges.weights is None else edges.weights[is_tie].sum()
        return float(total) * (1 if edges.is_directed else 2) / agents

    def numbers_held(self, agents: int) -> float:
        """About how many floats' worth of memory its ties take while they are built."""
        if self.edges is None:
            return agents * (self.n_contacts + 0.5)
        return len(self.edges.pairs) * (1 + 2 * (self.edges.weights is not None)) + agents / 2

    def ties(self, agents: int, ids: Any) -> Ties:
        """The lists of neighbours, which are kept for the next sim. `ids` gives the agent of each name."""
        edges = self.edges
        numbers = None if edges is None or edges.names is None else np.array([ids[x] for x in edges.names], np.int32)
        key = (agents, None if numbers is None else numbers.tobytes())
        if self._built is None or self._built[0] != key:
            pairs = self._generated(agents) if edges is None else edges.pairs
            pairs = pairs if numbers is None else numbers[pairs]
            pairs = np.ascontiguousarray(pairs[:, ::-1]) if self.direction == "forward" else pairs
            self._built = key, _lists(pairs, edges and edges.weights, agents, self.is_directed, is_simple=edges is None)
        return self._built[1]

    def _generated(self, agents: int) -> np.ndarray:
        if self.n_contacts > agents - 1:
            raise ValueError(
                f"{agents:,} agents cannot each have {self.n_contacts:g} ties. Lower n_contacts of {self.name}."
            )
        rng = np.random.default_rng(self.seed)
        if self.rewire is None:
            return _erdos_renyi(agents, self.n_contacts / max(agents - 1, 1), rng)
        return _small_world(agents, int(self.n_contacts) // 2, self.rewire, rng)


def _is_directed(directed: bool | None, direction: str | None, label: str) -> bool | None:
    """Whether the options make a network directed. None leaves it to the graph or the matrix."""
    if direction is not None and direction not in DIRECTIONS:
        raise ValueError(unknown(f"direction of {label}:", direction, DIRECTIONS))
    if directed not in (None, True, False):
        refuse(ValueError(f"directed= of {label} is True or False, not {directed!r}. Which way goes in direction=."))
    if direction and directed is not None and not directed:
        raise ValueError(f"direction= is for a directed network, but {label} was given directed=False.")
    return True if direction else None if directed is None else bool(directed)


def _small_world(agents: int, each_side: int, rewire: float, rng: np.random.Generator) -> np.ndarray:
    pairs = np.empty((agents * each_side, 2), np.int32)
    for start in range(0, len(pairs), _CHUNK):
        near, step = np.divmod(np.arange(start, min(start + _CHUNK, len(pairs))), each_side)
        far, is_moved = (near + step + 1) % agents, rng.random(len(near)) < rewire
        far[is_moved] = rng.integers(agents, size=is_moved.sum())
        pairs[start : start + _CHUNK, 0], pairs[start : start + _CHUNK, 1] = near, far
    return pairs


def _erdos_renyi(agents: int, chance: float, rng: np.random.Generator) -> np.ndarray:
    """The edge list of an Erdos-Renyi random graph.

    The gaps between the pairs that are tied, in a list of all pairs, are geometric (Batagelj and Brandes, 2005).
    """
    possible = agents * (agents - 1) // 2
    pairs = np.empty((int(possible * chance + 10 * math.sqrt(possible * chance)) + 100, 2), np.int32)
    count, last = 0, -1
    while chance > 0 and last < possible:
        size = min(_CHUNK, len(pairs), 2**62 // (possible + 1))
        indices = last + np.cumsum(np.minimum(rng.geometric(chance, size), possible + 1))
        last, indices = int(indices[-1]), indices[indices < possible]
        high = ((1 + np.sqrt(1 + 8.0 * indices)) / 2).astype(np.int64)
        high += (high * (high + 1) // 2 <= indices).astype(int) - (high * (high - 1) // 2 > indices)
        pairs[count : count + len(high)] = np.stack([high, indices - high * (high - 1) // 2], 1)
        count += len(high)
    return pairs[:count]


def _aligned(size: int, dtype: type) -> np.ndarray:
    """Zeros that start on a 64-byte boundary, which JAX then shares instead of copying."""
    raw = np.zeros(size * np.dtype(dtype).itemsize + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][: len(raw) - 64].view(dtype)


def _lists(pairs: np.ndarray, weights: Any, agents: int, is_directed: bool, is_simple: bool) -> Ties:
    ends = 1 if is_directed else 2
    if len(pairs) * ends >= 2**31:
        raise MemoryError(f"A network can hold 2^30 ties, or 2^31 directed ones, not {len(pairs):,}.")
    grain = max(2 ** (len(pairs) * ends).bit_length() // 8, 1024)
    size = -(-len(pairs) * ends // grain) * grain
    ties = Ties(_aligned(agents + 1, np.int32), _aligned(size, np.int32), _aligned(size * (weights is not None), float))
    given = 0 if weights is None else weights.ctypes.data
    fill = callable_from_python("neighbour_lists")
    fill(pairs.ctypes.data, given, len(pairs), agents, ends, is_simple, *(each.ctypes.data for each in ties))
    return ties


def reversed_ties(ties: Ties) -> Ties:
    """The network with every tie reversed: those whom each agent can infect, from those who can infect it."""
    agents, ties = len(ties.starts) - 1, ties.trimmed()
    pairs = np.stack([ties.neighbours, np.repeat(np.arange(agents, dtype=np.int32), np.diff(ties.starts))], 1)
    return _lists(pairs, ties.weights if len(ties.weights) else None, agents, is_directed=True, is_simple=False)


class Nodes(NamedTuple):
    """How many agents the given graphs call for, if any is given, and the agent of each name, if they have names."""

    size: int | None
    ids: Any


def nodes_of(networks: Sequence[Network], n_agents: int | None) -> Nodes:
    """The agents that the given graphs call for.

    Raises if the graphs do not fit each other or `n_agents`. Names are matched between them.
    """
    given = [(each.name, each.edges) for each in networks if isinstance(each, StaticNet) and each.edges is not None]
    names = list(dict.fromkeys(name for _, edges in given for name in edges.names or ()))
    sizes = {name: edges.size or int(edges.pairs.max(initial=-1)) + 1 for name, edges in given if edges.names is None}
    ids: Any = {name: index for index, name in enumerate(names)} or None
    if names and any(sizes.values()):
        # A graph of some of the agents, such as one school's, names them by their ids.
        if not all(isinstance(name, int | np.integer) and name >= 0 for name in names):
            raise ValueError("Some networks name their nodes and others number them. Use the same labels in all.")
        ids = range(max(max(names) + 1, *sizes.values(), n_agents or 0))
    sizes |= {name: len(ids) for name, edges in given if edges.names}
    count = n_agents or max(sizes.values(), default=0) or None
    for name, edges in given:
        if count and name in sizes and (sizes[name] > count or (edges.size and sizes[name] != count)):
            has = f"{sizes[name]:,} nodes" if edges.size or ids else f"the id {sizes[name] - 1:,}, where ids start at 0"
            other = f"n_agents is {count:,}" if n_agents else f"another has {count:,}"
            raise ValueError(f"The network {name!r} has {has}, but {other}. Make them agree, or leave out n_agents=.")
    if count:
        remedy = "Use fewer, with n_agents=" if n_agents else "If the ids are labels, give labels=True"
        require_memory(count, f"A population of {count:,} agents", remedy)
    return Nodes(count, ids)
