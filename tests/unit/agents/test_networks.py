"""Transmission on networks: the two laws, push and pull, the ways to give a graph, and the infection log."""

import exact
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import starsim_jax as ss

LAWS = ["independent", "single"]
S, I, R = ss.states("S I R")


def stars(weights, count, chance, law, transmission="auto", **options):
    """Many hubs, each with its own infectious neighbours. Returns which neighbour infected each, from 1, or 0."""
    size = len(weights) + 1
    hubs, leaves = np.repeat(np.arange(count) * size, len(weights)), np.tile(np.arange(1, size), count)
    network = ss.StaticNet(edges=np.stack([hubs, hubs + leaves], 1), weights=np.tile(weights, count))
    disease = ss.Disease(infection=S >> I @ ss.probperday(chance) * I, init_n=ss.uids(hubs + leaves), **options)
    solver = ss.solvers.abm("wholestep", transmission, infection=law)
    log = (
        ss.Sim(disease, networks=network, stop=1, solver=solver, analyzers="infection_log").run().infection_log.to_df()
    )
    infectors = np.zeros(count, int)
    cases = log[log.t > 0]
    infectors[cases.target // size] = cases.source - cases.target
    return infectors


def law_of(weights, chance, law):
    """The chances of no infector, and of each."""
    weights = np.asarray(weights, float)
    if law == "single":
        p = weights * chance
        alone = [p[k] * np.prod(np.delete(1 - p, k)) for k in range(len(p))]
        return np.array([np.prod(1 - p), *alone]) / (np.prod(1 - p) + sum(alone))
    hazards = -np.log1p(-chance) * weights
    return np.array([np.exp(-hazards.sum()), *(-np.expm1(-hazards.sum()) * hazards / hazards.sum())])


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("transmission", ["push", "pull"])
def test_who_is_infected_and_by_whom_on_a_small_graph(law, transmission):
    weights = [1, 0.2, 2, 0, 0.7]
    infectors = stars(weights, 20_000, 0.3, law, transmission)
    assert exact.fits(infectors, law_of(weights, 0.3, law)) and 4 not in infectors
    assert not exact.fits(infectors, law_of(weights, 0.3, LAWS[law == LAWS[0]]))


@pytest.mark.slow
@pytest.mark.parametrize("law", LAWS)
def test_certain_contacts_many_likely_ones_and_a_hub(law):
    certain = stars([1, 0, 1], 4000, 1.0, law)
    assert exact.fits(certain, np.array([0, 0.5, 0, 0.5])) and set(certain) == {1, 3}
    assert exact.fits(stars([1] * 40, 2000, 0.9, law), law_of([1] * 40, 0.9, law))
    assert not stars([1, 1], 100, 1.0, law, rel_sus=0.0).any()
    disease = ss.Disease(infection=S >> I @ ss.probperday(2e-4) * I, init_n=ss.uids(range(1, 5001)))
    hub = ss.StaticNet(edges=np.stack([np.zeros(5000, int), np.arange(1, 5001)], 1))
    sim = ss.Sim(disease, networks=hub, stop=1, solver=ss.solvers.abm(infection=law), analyzers="infection_log")
    infectors = ss.parallel(sim, 3000, keep=lambda r: r.records["infection_log"][-1, 2]).results
    escape = 1 / (1 + 5000 * 2e-4 / (1 - 2e-4)) if law == "single" else (1 - 2e-4) ** 5000
    assert exact.fits(np.ceil(np.maximum(infectors, 0) / 500), np.array([escape, *[(1 - escape) / 10] * 10]))


def test_under_the_single_law_factors_scale_the_chance_and_a_certain_contact_wins():
    assert exact.fits(
        stars([1, 1], 10_000, 0.8, "single", rel_sus=0.5, rel_trans=0.5), law_of([0.25] * 2, 0.8, "single")
    )
    assert (stars([1, 3, 1], 300, 0.5, "single") == 2).all()
    assert exact.fits(stars([1, 1], 10_000, 0.8, "independent", rel_sus=0.25), law_of([0.25] * 2, 0.8, "independent"))


def sirs(networks, solver, **options):
    E, A = ss.states("E A")
    disease = ss.Disease(
        infection=S >> E @ 0.08 * (I + 0.5 * A),
        reinfection=R >> A @ 0.01 * I,
        onset=ss.Transition(E, [I, A], p=0.6, dur=ss.lognormal(2, 1)),
        recovery=I >> R @ 0.2,
        clearance=A >> R @ ss.days(3),
        waning=R >> S @ 0.05,
        init_n=10,
        **options,
    )
    return ss.Sim(
        [disease, ss.death(0.002)], networks=networks, stop=60, solver=solver, n_agents=5000, analyzers="infection_log"
    )


@pytest.mark.slow
@pytest.mark.parametrize(("law", "is_even"), [("independent", True), ("single", True), ("single", False)])
def test_push_pull_and_auto_give_the_same_run_and_the_same_log(law, is_even, monkeypatch):
    rng = np.random.default_rng(0)
    pairs = rng.integers(5000, size=(6000, 2))[rng.integers(6000, size=9000)]
    networks = [
        ss.StaticNet(n_contacts=8, rewire=0.1),
        ss.StaticNet(edges=pairs, weights=None if is_even else rng.random(9000) * 2, name="repeated"),
        ss.StaticNet(edges=pairs[:2000], direction="reverse", name="directed"),
    ]
    traits = {} if is_even else dict(rel_sus=ss.lognormal(1, 0.5), rel_trans=ss.gamma(mean=1, shape=2))
    # In continuous time, independent ties always push.
    found, step = [], "wholestep" if law == "independent" else "midstep"
    for threads, (transmission, kappa) in enumerate([("push", 1), ("pull", 1), ("auto", 0.1)], 1):
        monkeypatch.setattr(ss.options, "num_threads", threads)
        found.append(ss.parallel(sirs(networks, ss.solvers.abm(step, transmission, kappa, law), **traits), 4).results)
    assert [sorted(set(each.modes().flat)) for each in found] == [["push"], ["pull"], ["pull", "push"]]
    assert set(found[0].infection_log.to_df().route) == {"seed", "staticnet", "repeated", "directed"}
    for other in found[1:]:
        assert other.infection_log.to_df().equals(found[0].infection_log.to_df())
        assert all((other[name].values == found[0][name].values).all() for name in other)


def test_auto_follows_the_sums_of_the_degrees():
    graph = nx.barabasi_albert_graph(2000, 3, seed=1)
    solver = ss.solvers.abm("wholestep", kappa=0.6)
    disease = ss.Disease(infection=S >> I @ 0.1 * I, init_n=5)
    sim = ss.Sim(disease, networks=ss.StaticNet(graph), stop=25, solver=solver, analyzers="infection_log").run()
    log = sim.infection_log.to_df()
    infected = np.array([sum(dict(graph.degree(log.target[log.t <= t])).values()) for t in range(25)])
    expected = np.where(infected <= 0.6 * (2 * graph.number_of_edges() - infected), "push", "pull")
    assert sim.results.modes().tolist() == expected.tolist() and len(set(expected)) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "agents", "days", "share", "std"),
    [
        ("A", 10_000, 100, 0.378, 0.037),
        ("B", 100_000, 100, 0.957, 0.002),
        ("C", 100_000, 100, 0.9998, 5e-5),
        ("D", 10**6, 60, 0.024, 0.006),
    ],
)
def test_the_share_ever_infected_is_epiworlds(scenario, agents, days, share, std, monkeypatch, request):
    """The shares are of 20 runs of epiworld 0.17; that of C is given to four places."""
    monkeypatch.syspath_prepend(request.config.rootpath / "benchmarks")
    from network_ours import build, graph_of

    degree, rewire = graph_of(scenario)
    sim = build(scenario, agents, days, ss.StaticNet(n_contacts=degree, rewire=rewire))
    shares = ss.parallel(sim, 20, keep=lambda r: 1 - r["S"].values[-1] / agents).results
    assert abs(shares.mean() - share) < 4 * std * np.sqrt(2 / 20)


def spread(network, seeds, steps=5, **options):
    """Certain transmission, so that the log is the graph's own layers."""
    disease = ss.Disease(infection=S >> I @ ss.probperday(1) * I, init_n=ss.uids(seeds))
    options = dict(solver=ss.solvers.abm("wholestep")) | options
    return ss.Sim(disease, networks=network, stop=steps, analyzers="infection_log", **options).run()


def times(sim):
    return dict(sim.infection_log.to_df()[["target", "t"]].itertuples(index=False))


@given(
    st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=25),
    st.sampled_from([None, "forward", "reverse"]),
)
def test_infection_follows_the_ties_whatever_their_loops_and_repeats(pairs, direction):
    sim = spread(ss.StaticNet(edges=pairs, direction=direction), [0], 12, n_agents=12)
    graph = (
        nx.DiGraph([(a, b) if direction == "forward" else (b, a) for a, b in pairs]) if direction else nx.Graph(pairs)
    )
    graph.add_node(0)
    assert times(sim) == nx.single_source_shortest_path_length(graph, 0)
    if direction:
        assert set(sim.results.modes()) == {"pull"}
        fast = ss.Disease(infection=S >> I @ 50 * I, init_n=ss.uids([0]))
        network = ss.StaticNet(edges=pairs, direction=direction)
        assert set(times(ss.Sim(fast, network, n_agents=12, stop=5, analyzers="infection_log").run())) == set(
            times(sim)
        )


def test_a_repeated_tie_counts_again():
    pairs = np.arange(20_000).reshape(-1, 2)
    disease = ss.Disease(infection=S >> I @ ss.probperday(0.3) * I, init_n=ss.uids(pairs[:, 0]))
    sim = ss.Sim(disease, networks=ss.StaticNet(edges=np.concatenate([pairs, pairs])), stop=1).run()
    assert float(sim.results["infection"].values[1]) == pytest.approx(5100, abs=200) and "repeated" in sim.notes[0]


def test_every_way_to_give_a_graph_gives_the_same_run(tmp_path):
    graph = nx.gnm_random_graph(60, 200, seed=2)
    for index, (a, b) in enumerate(graph.edges):
        graph[a][b]["weight"] = 0.25 * (1 + index % 5)
    frame, matrix = nx.to_pandas_edgelist(graph), nx.to_scipy_sparse_array(graph)
    frame.to_csv(tmp_path / "plain.csv", index=False)
    frame.to_csv(tmp_path / "bare.txt", index=False, header=False, sep=" ")
    text = frame[["weight", "target", "source"]].rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "excel.csv").write_text("\ufeffContacts in the ward;;\n\n" + text + ";;\n")
    networks = [
        ss.StaticNet(graph),
        ss.StaticNet(edges=frame[["target", "source"]].to_numpy()[::-1], weights=frame.weight[::-1]),
        ss.StaticNet(edges=frame.rename(columns=dict(weight="hours")), weights="hours"),
        ss.StaticNet(edges=matrix),
        ss.StaticNet(edges=sparse.tril(matrix), directed=False),
        *(ss.StaticNet(edges=tmp_path / name) for name in ("plain.csv", "bare.txt", "excel.csv")),
    ]
    logs = [
        ss.Sim(ss.SIR(beta=0.1, init_n=3), networks=x, stop=30, analyzers="infection_log").run().infection_log.to_df()
        for x in networks
    ]
    assert len(logs[0]) > 30 and all(log.equals(logs[0]) for log in logs)
    assert (
        "with 5 contacts per day (the mean weighted degree"
        in ss.Sim(ss.SIR(), networks=networks[0], solver="ode").init().notes[0]
    )


def test_named_nodes_are_matched_between_networks(tmp_path):
    (tmp_path / "home.csv").write_text("From,To\nnorth,east\neast,=south\n")
    work = nx.Graph([("west", "=south")])
    work.add_nodes_from(["north", "east", "alone"])
    sim = spread([ss.StaticNet(edges=tmp_path / "home.csv", name="home"), ss.StaticNet(work, name="work")], ["north"])
    log = sim.infection_log.to_df()
    assert (
        log.target.tolist() == ["north", "east", "=south", "west"]
        and log.source.tolist()[1:] == log.target.tolist()[:-1]
    )
    assert log.route.tolist() == ["seed", "home", "home", "work"] and log.generation.tolist() == [0, 1, 2, 3]
    assert sim.results["S"].values[-1] == 1 and sim.infection_log.offspring(so_far=True).tolist() == [1, 3]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (",source,target\n0,5,6\n1,6,7\n", {5: 0, 6: 1, 7: 2}),
        ("# ties\ntarget,source,note\n5,6,cousins\n6,7,\n7,8,\nFrom the 2024 survey\n", {5: 0, 6: 1, 7: 2, 8: 3}),
        ("5\tNan\n#12\tNan\n", {"5": 0, "Nan": 1, "#12": 2}),
        ("source,target,weight\n5,6,0.5\n6,7,\n7,8,\n", "row 3, column 'weight' is missing"),
        ("source,target\nx,y\ny,NA\n", "row 3, column 'target' is missing"),
        ("source,target\nx,y\nz,\n", "row 3, column 'target' is missing"),
        ("row,person,contact,weight\n0,5,6,2\n", "not clear which"),
        ("w,x\ny,z\n", "could be titles or a tie"),
    ],
)
def test_a_file_of_ties_is_read_whole_or_refused(tmp_path, text, expected):
    (path := tmp_path / "ties.csv").write_text(text)
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            ss.StaticNet(edges=path)
    else:
        assert times(spread(ss.StaticNet(edges=path), list(expected)[:1], n_agents=9)) == expected


def test_numbers_as_labels_a_part_of_a_graph_and_seeds_by_a_mask():
    assert times(spread(ss.StaticNet(edges=[[9912345678, 17]], labels=True), [17])) == {17: 0, 9912345678: 1}
    town, school = nx.empty_graph(4), nx.path_graph(4).subgraph([2, 3])
    both = [ss.StaticNet(town, name="town"), ss.StaticNet(school, name="school")]
    assert times(spread(both, np.arange(4) == 2)) == {2: 0, 3: 1}


def test_an_empty_network_no_seeds_and_isolated_agents_run():
    for network, seeds, infected in (
        (ss.StaticNet(edges=[]), [3], 1),
        (ss.StaticNet(n_contacts=0), [3], 1),
        (ss.StaticNet(edges=[[0, 1]]), [], 0),
    ):
        sim = spread(network, seeds, n_agents=5)
        assert sim.results["I"].values[-1] == len(sim.infection_log.to_df()) == infected
        assert len(sim.infection_log.plot().axes) == 2
    assert "give labels=True" in spread(ss.StaticNet(edges=[[101, 102]]), [101]).notes[0]


def test_the_generators_have_their_laws():
    def graph(**options):
        starts, neighbours, _ = ss.StaticNet(**options).ties(20_000, None).trimmed()
        return sparse.csr_array((np.ones(len(neighbours)), neighbours, starts))

    random, ring, small = graph(n_contacts=6), graph(n_contacts=6, rewire=0), graph(graph="small_world", n_contacts=6)
    assert exact.fits(random.sum(1), stats.binom(19_999, 6 / 19_999).pmf(np.arange(40)))
    assert stats.kstest(random.indices / 20_000, "uniform").pvalue > 1e-3
    assert (ring != nx.to_scipy_sparse_array(nx.watts_strogatz_graph(20_000, 6, 0))).nnz == 0
    assert nx.average_clustering(nx.from_scipy_sparse_array(small)) == pytest.approx(0.6 * 0.9**3, abs=0.01)
    assert all((x != x.T).nnz == 0 and not x.diagonal().any() and x.has_canonical_format for x in (random, small))


def test_a_random_network_gives_each_agent_its_number_of_ties_in_its_own_place():
    """With certain transmission, an agent escapes if none of its two partners is infectious."""
    disease = ss.Disease(infection=S >> I @ ss.probperday(1) * I, init_prev=ss.by(place=[0.5, 0]))
    places, whole = dict(place=dict(a=40_000, b=40_000)), ss.solvers.abm("wholestep")
    sim = ss.Sim(disease, networks=ss.RandomNet(2), stratify=places, stop=1, solver=whole)
    np.testing.assert_allclose(sim.run().results["S"].by("place").values[1], [5000, 40_000], atol=250)
    poisson = sim.new(networks=ss.RandomNet(ss.poisson(2))).run().results["S"].by("place").values[1, 0]
    np.testing.assert_allclose(poisson, 20_000 * np.exp(-1), atol=300)


def test_a_random_network_with_uneven_contacts_agrees_with_its_approximation():
    network, risks = ss.RandomNet(ss.by(risk=[4, 20.5])), dict(risk=dict(low=0.8, high=0.2))
    sim = ss.Sim(
        [ss.SIR(beta=0.03), ss.death(0.002)], networks=network, stratify=risks, total_pop=40_000, stop=40, dt=0.2
    )
    found, expected = (x.run().results["R"].by("risk").values[-1] for x in (sim, sim.new(solver="ode")))
    np.testing.assert_allclose(found, expected, rtol=0.05)


def test_an_infector_in_a_pool_is_drawn_by_what_it_adds_to_the_hazard():
    disease = ss.Disease(infection=S >> I @ 0.1 * I, rel_trans=ss.by(age=[1, 3]), init_prev=ss.by(age=[1, 0.2]))
    sim = ss.Sim(
        disease,
        networks=ss.contacts(age=[[9, 9], [1, 2]]),
        stratify=dict(age={0: 10, 20: 50_000}),
        stop=1,
        analyzers="infection_log",
    )
    cases = sim.run().infection_log.to_df().query("t == 0").offspring.sort_values().to_numpy()
    # The ten young are a whole group, and so cause 1 / (1 + 2 * 3 * 0.2) of the infections between them.
    assert cases[-10:].sum() / cases.sum() == pytest.approx(1 / 2.2, abs=0.02)
    assert stats.chisquare(cases[-10:]).pvalue > 1e-3


def test_the_log_accounts_for_every_infection_and_draws_its_tree():
    sim = ss.Sim(ss.SIS(init_n=3), n_agents=300, start="2024-01-01", stop="2024-03-01", analyzers="infection_log").run()
    log = sim.infection_log.to_df()
    assert (log.groupby("t").size().reindex(range(1, 61), fill_value=0) == sim.results["infection"].values[1:]).all()
    for row, case in log[log.t > 0].iterrows():
        parent = log[(log.target == case.source) & (log.index < row)].iloc[-1]
        assert case.generation == parent.generation + 1, row
    tree, bars = sim.infection_log.plot().axes
    assert log.offspring.sum() == len(log) - 3 and tree.get_title("left").endswith("the first 300")
    assert len(tree.collections[0].get_segments()) == 300 - 3
    assert [bar.get_height() for bar in bars.patches] == np.bincount(log.offspring[log.complete]).tolist()
    assert bars.get_title("left") == f"Offspring of the first {log.complete.sum()} cases"


def test_offspring_are_of_cases_that_the_stop_did_not_cut_short():
    """With hardly anyone immune, offspring are geometric with a mean of R0, and generation times are exponential."""
    sim = ss.Sim(ss.SIR(beta=0.6, dur_inf=2, init_n=100), n_agents=2_000_000, stop=36, analyzers="infection_log").run()
    log, counts = sim.infection_log.to_df(), sim.infection_log.offspring()
    cases = counts.sum()
    assert cases > 5000 and log.offspring.mean() < 1
    assert counts @ counts.index / cases == pytest.approx(1.2, abs=4 * np.sqrt(1.2 * 2.2 / cases))
    assert counts[0] / cases == pytest.approx(1 / 2.2, abs=4 * np.sqrt(0.25 / cases))
    pairs = log.merge(log[log.complete & (log.t > 0)], left_on="source", right_on="target")
    assert (pairs.t_x - pairs.t_y).mean() == pytest.approx(2, abs=4 * 2 * np.sqrt(2.2 / len(pairs)))


def test_a_few_long_stays_among_the_first_cases_do_not_keep_back_their_offspring():
    sim = ss.Sim(ss.SIR(beta=0.12, dur_inf=10, init_n=400), n_agents=50_000, stop=55, analyzers="infection_log").run()
    log, counts = sim.infection_log.to_df(), sim.infection_log.offspring()
    first = log[log.complete]
    later = sim.new(stop=150).run().infection_log.to_df().set_index("target").offspring[first.target]
    assert counts.sum() >= 400 and 0 < later.mean() - counts @ counts.index / counts.sum() < later.sem() / 2


class Idle(ss.Module):
    def step(self):
        pass


@pytest.mark.parametrize("code", [[], [Idle()]], ids=["declared", "beside code"])
def test_a_case_is_over_once_it_can_infect_no_more(code):
    """Along a line, one is infected every 2 days, and is 2 days latent and 1.5 infectious before lasting harm."""
    latent, harmed = ss.State("E"), ss.State("H", infected=True)
    disease = ss.Disease(
        infection=S >> latent @ 1e4 * I,
        onset=latent >> I @ ss.constant(2),
        harm=I >> harmed @ ss.constant(1.5),
        init_n=ss.uids([0]),
    )
    sim = ss.Sim([disease, *code], ss.StaticNet(nx.path_graph(9)), stop=7, analyzers="infection_log")
    assert sim.run().infection_log.to_df().complete.tolist() == [True, True, True, False, False]
    assert sim.infection_log.offspring().tolist() == [0, 3]
    early = sim.new(stop=1).run().infection_log
    assert early.offspring(so_far=True).tolist() == [1, 1] and early.plot().axes[1].get_title("left").endswith("so far")
    with pytest.raises(ValueError, match="so_far=True"):
        early.offspring()


@pytest.mark.parametrize(
    ("options", "n_agents", "error", "text"),
    [
        (dict(edges=[[0, 1], [2, -1]]), None, ValueError, r"Tie 1 .* \[2, -1\]"),
        (dict(edges=[[0, 1.5]]), None, ValueError, "whole numbers"),
        (dict(edges=[[0, np.nan]]), None, ValueError, "whole numbers"),
        (dict(edges=[[0, 10**12]]), None, ValueError, "whole numbers"),
        (dict(edges=[[0, 2 * 10**9]]), None, MemoryError, "give labels=True"),
        (dict(edges=[[0, 5]]), 5, ValueError, "the id 5, where ids start at 0, but n_agents is 5"),
        (dict(graph=nx.path_graph(4)), 5, ValueError, "4 nodes, but n_agents is 5"),
        (dict(edges=sparse.eye_array(4)), 3, ValueError, "4 nodes"),
        (dict(edges=[[0, 1]], weights=[np.nan]), None, ValueError, "weight nan"),
        (dict(edges=[[0, 1]], weights=[-1]), None, ValueError, "weight -1"),
        (dict(edges=[[0, 1]], weights=[1, 2]), None, ValueError, "each of its 1 ties"),
        (dict(edges=np.zeros((2, 5))), None, ValueError, r"shape \(ties, 2\)"),
        (dict(edges=sparse.eye_array(3, k=1)), None, ValueError, "not symmetric"),
        (dict(edges=pd.DataFrame(dict(a=[1], b=[2], c=[3]))), None, ValueError, "not clear which"),
        (dict(edges=pd.DataFrame(dict(source=["a", "b"], target=["b", None]))), None, ValueError, "missing"),
        (dict(graph="smallworld"), None, ValueError, "Did you mean 'small_world'"),
        (dict(n_contacts=5, rewire=0.1), None, ValueError, "even n_contacts"),
        (dict(n_contacts=10), 5, ValueError, "cannot each have"),
        (dict(n_contacts=10), 10**10, MemoryError, "agents"),
        (dict(n_contacts=1000), 10**7, MemoryError, "with their ties"),
        (dict(n_contacts=10), 2.5, ValueError, "n_agents"),
    ],
)
def test_bad_networks(options, n_agents, error, text):
    with pytest.raises(error, match=text):
        ss.Sim(ss.SIR(), networks=ss.StaticNet(**options), n_agents=n_agents).init()


def test_bad_seeds_and_options():
    for call, error, text in [
        (lambda: spread(ss.StaticNet(edges=[[0, 1]]), [2]), ValueError, "from 0 to 1"),
        (lambda: spread(ss.StaticNet(edges=[["a", "b"]]), ["c"]), ValueError, "Unknown node"),
        (lambda: spread(ss.StaticNet(), [0], stratify=dict(age=[0, 9])), ss.CapabilityError, "no dimensions"),
        (lambda: ss.solvers.abm(transmission="psuh"), ValueError, "Did you mean 'push'"),
        (lambda: ss.solvers.abm(kappa=-1), ValueError, "kappa"),
        (lambda: ss.solvers.abm(step="events", infection="single"), ValueError, "takes no transmission="),
        (lambda: ss.Sim(ss.SIR(), analyzers="log"), ValueError, "infection_log"),
        (lambda: ss.Sim(ss.SIR(), n_agents=10).run().infection_log, ValueError, "analyzers="),
    ]:
        with pytest.raises(error, match=text):
            call()


def test_the_log_has_an_infection_that_ends_at_once():
    infection = ss.Transition(S, {I: 0.4, R: 0.3, ss.dead: 0.1, ss.stay: None}, rate=0.8 * I)
    sim = ss.Sim(ss.Disease(infection=infection, init_n=20), n_agents=500, stop=8, analyzers="infection_log").run()
    cases = sim.infection_log.to_df().query("t > 0")
    assert len(cases) == 480 - sim.results["S"].values[-1] > 1.5 * (sim.results["I"].values[-1] - 20) > 30
    assert cases.source.notna().all()


@pytest.mark.parametrize("transmission", ["push", "pull"])
def test_only_the_states_that_a_rate_reads_are_sources(transmission):
    E = ss.State("E")
    disease = ss.Disease(S >> E @ ss.probperday(1) * I, E >> I @ ss.constant(3), init_n=ss.uids([0]))
    solver, line = ss.solvers.abm("wholestep", transmission), ss.StaticNet(nx.path_graph(4))
    sim = ss.Sim(disease, networks=line, stop=12, solver=solver, analyzers="infection_log").run()
    assert times(sim) == {0: 0, 1: 1, 2: 5, 3: 9}
