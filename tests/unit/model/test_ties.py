"""Lists of ties: which way they point, those given from both ends, and options that would go unused."""

from collections import Counter

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import starsim_jax as ss

CHAIN = pd.DataFrame(dict(source=[0, 1], target=[1, 2]))


def exposure(network, agents=3):
    """The weight with which each row can infect each column."""
    starts, neighbours, weights = network.ties(agents, None).trimmed()
    weights = weights if len(weights) else np.ones(len(neighbours))
    return sparse.csr_array((weights, neighbours, starts), (agents, agents)).toarray().T


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), max_size=20))
def test_a_tie_counts_as_often_as_either_of_its_ends_lists_it(pairs):
    listed = Counter(pairs)
    expected = [[max(listed[a, b], listed[b, a]) * (a != b) for b in range(5)] for a in range(5)]
    np.testing.assert_array_equal(exposure(ss.StaticNet(edges=pairs), 5), expected)


def test_ties_listed_both_ways_are_the_same_network_in_every_form(tmp_path):
    matrix = np.array([[0, 2, 0.5], [2, 0, 0], [0.5, 0, 0]])
    graph = nx.DiGraph(matrix)
    (frame := nx.to_pandas_edgelist(graph)).to_csv(tmp_path / "ties.csv", index=False)
    for network in (
        ss.StaticNet(edges=frame),
        ss.StaticNet(edges=frame[1:]),
        ss.StaticNet(edges=tmp_path / "ties.csv"),
        ss.StaticNet(edges=frame[["source", "target"]].to_numpy(), weights=frame.weight),
        ss.StaticNet(edges=[[0, 1], [0, 1], [1, 0], [2, 0]], weights=[1.5, 0.5, 2, 0.5]),
        ss.StaticNet(edges=sparse.csr_array(matrix)),
        ss.StaticNet(graph, directed=False),
        ss.StaticNet(graph, direction="forward"),
    ):
        np.testing.assert_array_equal(exposure(network), matrix)
        assert network.mean_degree(3) == pytest.approx(5 / 3)


@pytest.mark.parametrize(
    "ties",
    [CHAIN, CHAIN[["target", "source"]], CHAIN.to_numpy(), nx.DiGraph([(0, 1), (1, 2)]), sparse.eye_array(3, k=1)],
    ids=["frame", "turned frame", "array", "graph", "matrix"],
)
def test_a_directed_network_must_say_who_infects_whom(ties):
    np.testing.assert_array_equal(exposure(ss.StaticNet(ties, direction="forward")), np.eye(3, k=1))
    np.testing.assert_array_equal(exposure(ss.StaticNet(ties, directed=True, direction="reverse")), np.eye(3, k=-1))
    with pytest.raises(ValueError, match="Say which way infection goes"):
        ss.StaticNet(ties, directed=True)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        (dict(graph=nx.DiGraph([(0, 1)])), "Say which way"),
        (dict(edges=[["a", "b"], ["b", "a"]], weights=[1, 3]), "'a' and 'b' has the weight 1 one way round and 3"),
        (dict(edges=CHAIN, direction="forwards"), "Did you mean 'forward'"),
        (dict(edges=CHAIN, directed="forward"), "goes in direction="),
        (dict(edges=CHAIN, directed=False, direction="forward"), "was given directed=False"),
        (dict(edges=CHAIN, columns=["target", "source"], direction="forward"), "by their titles 'source' is"),
        (dict(graph=nx.path_graph(2), direction="forward"), "is undirected"),
        (dict(direction="forward"), "generated graph is undirected"),
        (dict(edges=CHAIN, seed=3), "seed= is for a generated graph"),
        (dict(labels=True), "labels= is for ties that are given"),
        (dict(sheet="ties"), "sheet= is for ties that are given"),
        (dict(edges=[[0, 1]], where=dict(setting="home")), "where= is for a file"),
        (dict(edges=sparse.eye_array(2), labels=True), "no labels"),
        (dict(graph=nx.Graph([(0, 1, dict(hours=2))])), "weights='hours'"),
        (dict(graph=nx.Graph([(0, 1, dict(hours=2)), (1, 2)]), weights="hours"), "between 1 and 2 .* no 'hours'"),
        (dict(edges=CHAIN.assign(weight=2, beta=[0.1, 0.2])), "'beta', of numbers, beside the weights"),
        (dict(edges=CHAIN.assign(day=[1, 2]), weights=False), "'day', but every tie"),
        (dict(edges=CHAIN.assign(Date=["2024-01-01", "2024-01-02"])), "'Date', but every tie"),
        (dict(edges=CHAIN.assign(Type="Directed")), "some ties are directed"),
        (dict(edges=CHAIN.assign(directed=[True, False]), direction="forward"), "some ties are undirected"),
    ],
)
def test_what_would_go_unused_is_refused(options, text):
    with pytest.raises(ValueError, match=text):
        ss.StaticNet(**options)


def test_the_remedies_for_unused_columns_work():
    frame = CHAIN.assign(Type="Undirected", Id=[7, 8], day=[1, 2], Weight=[2, 3])
    assert ss.StaticNet(edges=frame, where=dict(day=2)).edges.weights.tolist() == [3]
    assert ss.StaticNet(edges=frame, columns=["source", "target", "Weight"], weights=True).edges.weights.sum() == 5
    assert ss.StaticNet(nx.path_graph(2), labels=True).edges.names == (0, 1)
