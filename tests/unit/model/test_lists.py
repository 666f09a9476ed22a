"""Files of ties, contact logs, flows and places, as they are published."""

import gzip
from collections import Counter

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import starsim_jax as ss

LOG = [(20, 3, 7), (20, 3, 9), (40, 7, 3), (60, 7, 9), (60, 9, 7), (80, 5, 9), (100, 3, 5), (120, 3, 7)]
SUMMED = {(3, 7): 3, (3, 9): 1, (7, 9): 1, (5, 9): 1, (3, 5): 1}


@pytest.fixture
def file(tmp_path):
    def written(rows, sep=" ", above="", name="list.txt"):
        text = rows if isinstance(rows, str) else "".join(sep.join(map(str, row)) + "\n" for row in rows)
        contents = (above + text).encode()
        (tmp_path / name).write_bytes(gzip.compress(contents) if name.endswith(".gz") else contents)
        return tmp_path / name

    return written


def ties(source, **options):
    """The total weight between each two ids, in the order that is kept."""
    edges, found = ss.StaticNet(edges=source, **options).edges, Counter()
    weights = np.ones(len(edges.pairs)) if edges.weights is None else edges.weights
    for pair, weight in zip(edges.pairs.tolist(), weights, strict=True):
        found[tuple(pair if edges.names is None else (edges.names[x] for x in pair))] += weight
    return dict(found)


def test_a_contact_log_is_refused_until_it_is_named_and_summed(file):
    titles = ["time", "i", "j"]
    for sep, name in (("\t", "log.txt"), (" ", "log.dat.gz")):
        with pytest.raises(ValueError, match=r"header=\['time', 'i', 'j'\] and repeated='sum'"):
            ties(path := file(LOG, sep, name=name), labels=True)
        assert ties(path, header=titles, repeated="sum") == SUMMED
    with pytest.raises(ValueError, match=r"header=\['time', 'i', 'j', '', ''\]"):
        ties(classes := file([(*row, "1A", 2) for row in LOG], "\t"))
    assert ties(classes, header=[*titles, "", ""], repeated="sum") == SUMMED
    for above in ("t i j\n", "Timestamp Who Met\n", "# time i j\n"):
        with pytest.raises(ValueError, match="repeated='sum' to weight each tie"):
            ties(path := file(LOG, above=above))
        assert ties(path, repeated="sum") == SUMMED
    with pytest.raises(ValueError, match="repeated='sum' to weight each tie"):
        ties(pd.DataFrame(LOG, columns=["time", "a", "b"]), columns=["time", "a", "b"])
    with pytest.raises(ValueError, match="give the columns the names"):
        ties(pd.DataFrame(LOG))


def test_columns_by_position_are_not_taken_for_the_ids_in_the_first_row(file):
    assert ties(file([(20, 2, 7), (40, 7, 2), (60, 1, 2)]), columns=[1, 2], repeated="sum") == {(2, 7): 2, (1, 2): 1}


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=25))
def test_a_summed_log_counts_a_contact_once_whichever_ends_record_it(rows):
    frame, listed = pd.DataFrame(rows, columns=["t", "i", "j"]), Counter(rows)
    both_ways = Counter()
    for t, i, j in {(t, min(i, j), max(i, j)) for t, i, j in rows}:
        both_ways[i, j] += max(listed[t, i, j], listed[t, j, i])
    assert ties(frame, repeated="sum") == both_ways
    assert ties(frame, repeated="sum", direction="forward") == frame.groupby(["i", "j"]).size().to_dict()


@pytest.mark.parametrize("seed", range(12))
def test_untitled_logs_are_told_from_sorted_lists_of_weights(seed):
    rng, people = np.random.default_rng(seed), (8, 40, 200)[seed % 3]
    graph = nx.gnm_random_graph(people, 2 * people, seed=seed)
    pairs = np.array(sorted(graph.edges))
    for most in (3, people, 5000):
        weights = rng.integers(1, most + 1, len(pairs))
        found = ties(pd.DataFrame(np.column_stack([pairs, weights])))
        assert found == dict(zip(map(tuple, pairs.tolist()), weights, strict=True))
    met = pairs[rng.integers(len(pairs), size=10 * people)]
    for start, step, count in ((0, 1, 5), (0, 1, people), (20, 20, 500), (1_300_000_000, 20, 500)):
        times = start + step * np.sort(rng.integers(count, size=len(met)))
        for columns in ([times, met], [met, times]):
            with pytest.raises(ValueError, match="could be a log of contacts"):
                ties(pd.DataFrame(np.column_stack(columns)))


@pytest.mark.parametrize(
    "rows",
    [
        [(0, 1, 2), (0, 2, 1), (1, 2, 3), (2, 3, 1)],
        [(0, 1, 3), (0, 2, 1), (0, 3, 2)],
        [(0, 1, 2), (1, 2, 1), (2, 0, 1)],
        [(20, 3, 0.5), (20, 4, 2)],
        [("a", "b", 2), ("a", "c", 1)],
    ],
)
def test_small_untitled_lists_of_weights_are_read(file, rows):
    assert ties(file(rows)) == {(i, j): weight for i, j, weight in rows}


def test_the_comments_of_snap_and_konect_are_heeded(file):
    rows, path = [(1, 2), (2, 3)], {(1, 2): 1, (2, 3): 1}
    assert ties(file(rows, above="% sym unweighted\n% 2 3 3\n")) == path
    for above in ("% asym unweighted\n", "# Directed graph: votes\n# Nodes: 3 Edges: 2\n# FromNodeId\tToNodeId\n"):
        with pytest.raises(ValueError, match="Say which way infection goes"):
            ties(directed := file(rows, "\t", above))
        assert ties(directed, direction="forward") == ties(directed, directed=False) == path
    timed = file([(1, 2, 2, 100), (2, 1, 3, 200), (2, 3, 1, 200)], above="% sym positive\n")
    with pytest.raises(ValueError, match=r"header=\['i', 'j', 'weight', 'time'\]"):
        ties(timed)
    assert ties(timed, header=["i", "j", "weight", "time"], repeated="sum") == {(1, 2): 5, (2, 3): 1}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("% bip unweighted\n1 1\n1 2\n", {}, "bipartite"),
        ("%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n3 2\n", {}, "mmread"),
        ("1 2\t5\n2 3\t7\n", {}, "row 1.*several columns"),
        ("08:00,3,7\n08:20,3,9\n", dict(header=False), "could be a log"),
        ("time,i,j\ns,-,-\n20,3,7\n", dict(repeated="sum"), "row 2.*names nobody"),
        ("time,i\n20,3\n", {}, "not clear which"),
        ("20,ann,bo\n40,ann,cy\n", {}, "could be a log"),
        ("i,j,start,end\n0,1,0,60\n0,1,80,100\n", dict(repeated="sum"), "may differ in length"),
    ],
)
def test_lists_that_would_be_another_network_are_refused(file, text, options, message):
    with pytest.raises(ValueError, match=message):
        ties(file(text), **options)


def test_joined_files_of_ties_gain_no_tie_from_their_titles(file):
    assert ties(file("from,to\nann,bo\nfrom,to\nbo,cy\n")) == {("ann", "bo"): 1, ("bo", "cy"): 1}


def infected(mobility, levels=("01001", "01003", "10001")):
    disease = ss.SIR(init_n=ss.by(place=[50, 0, 0]))
    sim = ss.Sim(disease, mobility, stratify=dict(place=dict(zip(levels, [5e3, 2e3, 3e3], strict=True))), stop=5)
    return np.asarray(sim.model().I.by("place").values[-1])


FLOWS = [("01003", "01001", 300), ("01001", "10001", 100), ("10001", "01003", 50)]


@pytest.mark.parametrize(
    "titles",
    [
        *("ori,dest,amount", "orig,dest,flow", "O,D,trips", "home,work,S000", "origin_id,destination_id,n"),
        *("from_id,to_id,count", "geoid_o,geoid_d,pop_flows", "h_geocode,w_geocode,jobs", "OriginFIPS,DestFIPS,n"),
        "Area of usual residence,Area of workplace,All categories: Method of travel to work",
    ],
)
def test_origins_and_destinations_are_found_by_their_titles_in_either_order(file, titles):
    rows = [titles.split(","), *FLOWS, ("10001", "01001", 0), ("01001", "01003", 0)]
    for order in (1, -1):
        mobility = ss.geo.Mobility(file([row[::order] for row in rows], ","), people=True)
        pairs = mobility.pairs
        ends = ([pairs.labels[x] for x in end] for end in (pairs.origins, pairs.destinations))
        assert list(zip(*ends, mobility.values.value, strict=True)) == rows[1:]


@pytest.mark.slow
def test_codes_name_places_with_or_without_their_leading_zeros(file):
    wanted = infected(ss.geo.Mobility([[0, 0, 100], [300, 0, 0], [0, 50, 0]], people=True))
    padded = ss.geo.Mobility(file(FLOWS, ",", "ori,dest,people\n"))
    stripped = ss.geo.Mobility(pd.read_csv(file(FLOWS, ",", "ori,dest,people\n")))
    for found in (infected(padded), infected(stripped), infected(padded, (1001, 1003, 10001))):
        assert found == pytest.approx(wanted)
    with pytest.raises(ValueError, match="two rows from 01003 to 01001"):
        infected(ss.geo.Mobility(file([*FLOWS, (1003, 1001, 5)], ",", "ori,dest,people\n")))


@pytest.mark.slow
def test_a_column_of_codes_puts_positions_in_order():
    wanted, points = infected(ss.geo.gravity(dict(x=[0, 1, 3], y=[0, 0, 0]))), dict(x=[3, 0, 1], y=[0, 0, 0])
    for names in (dict(county=[10001, 1001, 1003]), dict(name=list("cab"), GEOID=["10001", "01001", "01003"])):
        assert infected(ss.geo.gravity(names | points)) == pytest.approx(wanted)
    assert infected(ss.geo.gravity(dict(id=[1, 2, 3], city=list("cab"), **points)), "abc") == pytest.approx(wanted)
    assert infected(ss.geo.gravity(dict(id=[1, 2, 3], **points)), "231") == pytest.approx(wanted)


def test_unclear_ends_are_refused_and_a_matrix_may_have_places_called_home_and_work(file):
    with pytest.raises(ValueError, match=r"drop=\['origin_name', 'dest_name'\]"):
        ss.geo.Mobility(file("origin_id,origin_name,dest_id,dest_name,n\n1,a,2,b,5\n"))
    with pytest.raises(ValueError, match="Call them from and to"):
        ss.geo.Mobility(file([("here", "there", "n"), *FLOWS, *FLOWS], ","))
    assert ss.geo.Mobility(file(",home,work\nhome,0,0.5\nwork,0.25,0\n")).labels == ("home", "work")


@pytest.mark.parametrize(
    ("text", "labels", "matrix"),
    [
        (",01001,01003\n01003,0.2,\n01001,,0.1\n", ("01001", "01003"), [[0, 0.1], [0.2, 0]]),
        (",1001,1003\n1001,0,0.1\n1003,0.2,0\n", ("1001", "1003"), [[0, 0.1], [0.2, 0]]),
        (",1001,1003\n1003,0.2,\n1001,,0.1\n", ("1001", "1003"), [[0, 0.1], [0.2, 0]]),
        (",0,1\n0,0,0.1\n1,0.2,0\n", ("0", "1"), [[0, 0.1], [0.2, 0]]),
        (",5,6\n5,,7\n6,7,\n", None, [[0, 5, 6], [5, 0, 7], [6, 7, 0]]),
    ],
)
def test_an_empty_corner_has_codes_beside_it_unless_it_starts_an_empty_diagonal(file, text, labels, matrix):
    mobility = ss.geo.Mobility(file(text))
    assert (mobility.labels, mobility.values.value.tolist()) == (labels, matrix)


@pytest.mark.parametrize(
    ("text", "value", "is_people"),
    [
        ("from,to,percent\na,b,0.5\n", 0.005, False),
        ("from,to,Commuters (%)\na,b,50\n", 0.5, False),
        ("from,to,Commuters (%)\na,b,50%\n", 0.5, None),
        ('from,to,"Commuters per 1,000"\na,b,50\n', 0.05, False),
        ("from,to,Commuters (thousands)\na,b,0.5\n", 500, True),
        ("Commuters (thousands)\n\n,a,b\na,0,0.5\nb,0,0\n", 500, True),
        ("%,a,b\na,0,0.5\nb,0,0\n", 0.005, False),
        ("Thousand Oaks,b\n0,0.5\n0,0\n", 0.5, None),
    ],
)
def test_flows_are_in_the_unit_of_their_title(file, text, value, is_people):
    mobility = ss.geo.Mobility(file(text))
    assert (mobility.values.value.max(), mobility.is_people) == (pytest.approx(value), is_people)


@pytest.mark.slow
def test_migration_is_per_the_period_of_its_title():
    def by(title, value):
        return infected(ss.geo.Mobility({"from": ["01001"], "to": ["01003"], title: [value]}, kind="migrate"))

    for title, value in (("rate per week", 0.7), ("annual rate", 36.525), ("moves per 1000 per day", 100)):
        assert by(title, value) == pytest.approx(by("rate", 0.1), rel=1e-5)


def test_a_column_that_is_no_flow_is_refused(file):
    with pytest.raises(ValueError, match=r"only 'distance_km'.*replace="):
        ss.geo.Mobility(file("from,to,distance_km\na,b,0.5\n"))
    with pytest.raises(ValueError, match="holds shares or rates, but commuting takes numbers of people"):
        ss.geo.Mobility(file("from,to,percent\na,b,5\n"), people=True)
    register = ss.geo.register(file("day,from,to,head\n1,01001,01003,4\n"))
    with pytest.raises(ValueError, match=r"replace=\{'head': 'n'\}"):
        infected(register)


def test_positions_whose_names_are_not_the_sims_are_refused():
    table = dict(city=["C town", "A town", "B town"], x=[3, 0, 1], y=[0, 0, 0])
    with pytest.raises(ValueError, match=r"must name the sim's places.*drop=.*'C town'"):
        infected(ss.geo.gravity(table), "abc")
    assert ss.geo.gravity(table, drop=["city"]).labels is None
    assert ss.geo.gravity(table | dict(city=list("uuv"))).labels is None


def test_a_weight_in_a_register_is_not_taken_for_the_number_moved():
    moves = dict(day=[1], origin=["a"], destination=["b"], weight=[450])
    with pytest.raises(ValueError, match=r"need not be the number moved.*replace={'weight': 'n'}"):
        ss.geo.register(moves)
    assert ss.geo.register(moves, drop="weight").numbers.tolist() == [1]
    assert ss.geo.register(moves, replace=dict(weight="n")).numbers.tolist() == [450]


@pytest.mark.parametrize(
    "text, values",
    [
        ("Commuting (population in thousands)\n\nfrom,to,share\nA,B,0.3\nB,A,0.1\n", [0.3, 0.1]),
        ("Commuting (in thousands)\n\nfrom,to,n\nA,B,0.3\nB,A,0.1\n", [300, 100]),
        ("from,to,flow rate (thousands)\nA,B,0.3\nB,A,0.1\n", [300, 100]),
        ("Mio,Lansing\n0,0.3\n0.1,0\n", [[0, 0.3], [0.1, 0]]),
        ("w_geocode,h_geocode,S000\n1001,1003,30\n1003,1001,10\n", [30, 10]),
        ("w_geocode,h_geocode,S000\n1001,1003,30\n1003,1001,10\n1005,1001,7\n", [30, 10, 7]),
        ("Ward D,Ward H\n0,0.3\n0.1,0\n", [[0, 0.3], [0.1, 0]]),
        ("0,2,1\n1,0,2\n2,1,0\n", [[0, 2, 1], [1, 0, 2], [2, 1, 0]]),
        ("90,5,5\n5,90,5\n5,5,90\n", [[0, 5, 5], [5, 0, 5], [5, 5, 0]]),
    ],
)
def test_small_tables_of_mobility_keep_their_values(file, text, values):
    np.testing.assert_allclose(ss.geo.Mobility(file(text)).values.value, values)


def test_three_untitled_flows_are_not_taken_for_a_matrix(file):
    path = file("1,2,30\n2,3,10\n3,1,20\n")
    with pytest.raises(ValueError, match=r"a matrix or a list of three flows.*header="):
        ss.geo.Mobility(path, people=True)
    assert ss.geo.Mobility(path, people=True, header=["from", "to", "value"]).values.value.tolist() == [30, 10, 20]


def test_three_untitled_flows_may_have_one_that_stays(file):
    with pytest.raises(ValueError, match="a matrix or a list of three flows"):
        ss.geo.Mobility(file("1,1,30\n2,3,10\n3,1,20\n"), people=True)


def test_codes_under_any_title_must_be_those_of_a_sim_whose_places_are_codes():
    network = ss.geo.gravity(dict(kreis=[3003, 3001, 3002], x=[0, 1, 5], y=[0, 0, 0]))
    with pytest.raises(ValueError, match="must name the sim's places"):
        ss.Sim(ss.SIR(), stratify=dict(place={"1001": 10, "1002": 20, "1003": 30}), networks=network).init()


def test_positions_whose_codes_name_no_place_are_refused():
    def lowered(title):
        positions = {title: [30, 10, 20], "x": [0, 1, 5], "y": [0, 0, 0]}
        return ss.Sim(ss.SIR(), stratify=dict(place=dict(a=10, b=20, c=30)), networks=ss.geo.gravity(positions)).lowered

    with pytest.raises(ValueError, match=r"must name the sim's places.*drop=.*'30'"):
        lowered("zip")
    assert lowered("elevation").program.dimensions[0].levels == ("a", "b", "c")
