"""What a notebook shows for a cell's last value."""

import re
from xml.etree import ElementTree

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from shell import notebook

from starsim_jax.io.display import Spark

ODD = "<i>a&b"
SETUP = f"""
import starsim_jax as ss
S, I, R = ss.states("S I R")
flu = ss.Disease(
    infection=S >> I @ ss.par(0.4, bounds=[0, 2]) * I, recovery=I >> R @ 0.2, share=I.frac, init_n=20, name={ODD!r}
)
data = ss.SimData({{"day": [10, 20, 30], "I": [130, 750, 1500], {ODD!r}: ["", "", ""]}}, ignore_extra=True)
sim = ss.Sim(flu, stratify=dict(side={{{ODD!r}: 4000, "west": 6000}}), stop=60, data=data)
unrun = sim.new()
sim.run()
agents = ss.Sim(flu, n_agents=300, stop=60, analyzers="infection_log").run()
replicates = ss.parallel(agents, n_runs=5)
scenarios = ss.parallel({{{ODD!r}: agents, "slow": agents.new(pars=dict(beta=0.3))}}, n_runs=5)
fit = sim.fit(likelihood=ss.poisson(), starts=1)
"""


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    with notebook(tmp_path_factory.mktemp("ipython")) as shell:
        shell.show(SETUP)
        yield shell


def table(html):
    """A card's rows by name. Parsing it shows that the HTML is well formed."""
    header, *rows = ([cell.text or "" for cell in row] for row in ElementTree.fromstring(html).iter("tr"))
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def figure(text):
    return float(text.replace(",", ""))


CARDS = [
    *("flu", "unrun", "sim", "sim.model", "sim.data", "sim.results", f"sim.results[{ODD!r}]", "sim.results.share"),
    *("sim.results.I.by('side')", "agents.infection_log", "replicates", "replicates.results", "scenarios"),
    *("scenarios.diff()", "ss.MultiSim(sim)", "fit", "fit.project()", "fit.laplace()"),
]


@pytest.mark.slow
@pytest.mark.parametrize("source", CARDS)
def test_a_card_is_short_and_escaped_and_compiles_nothing(shell, compilations, source):
    shell.show(f"value = {source}")
    compilations.clear()
    (shown,) = shell.show("value")
    assert not compilations and "not run" in repr(shell.user_ns["unrun"])
    assert len(shown["text/plain"]) < 200 and " at 0x" not in shown["text/plain"]
    assert "<i>" not in shown["text/html"] and not re.search(r"[^-]color:", shown["text/html"])
    assert 5 < len("".join(ElementTree.fromstring(shown["text/html"]).itertext())) < 800


def test_cards_hold_the_right_figures(shell):
    sim, replicates, scenarios, fit = (shell.user_ns[name] for name in ("sim", "replicates", "scenarios", "fit"))
    rows, I = table(sim._repr_html_()), np.asarray(sim.results.I)
    assert figure(rows["I"]["peak"]) == round(I.max()) and figure(rows["I"]["peak time"]) == I.argmax()
    assert figure(rows["infection"]["total"]) == round(float(9980 - sim.results.S[-1])) and not rows["I"]["total"]
    assert figure(rows["share"]["peak"]) == pytest.approx(I.max() / 10_000, rel=1e-3)
    assert figure(table(sim.results.I.by("side")._repr_html_())[ODD]["peak"]) == pytest.approx(0.4 * I.max(), rel=1e-3)
    peak = np.median(np.max(replicates.results.I.values, axis=1))
    assert figure(table(replicates._repr_html_())["I"]["peak"]) == pytest.approx(peak, rel=1e-3)
    assert figure(table(scenarios._repr_html_())["I, peak"][ODD]) == pytest.approx(peak, rel=1e-3)
    assert figure(table(fit._repr_html_())["beta"]["value"]) == pytest.approx(fit.pars["beta"], rel=1e-3)


def test_batched_failed_and_traced_results_are_shown(shell):
    sim, seen = shell.user_ns["sim"], []
    good, failed = jax.device_get((sim.results, sim.model({"beta": -1.0})))
    assert "no run is ok" in failed._repr_html_() and table(failed.I._repr_html_())[""]["peak"] == "NaN"
    grid = jax.tree.map(lambda a, b: np.broadcast_to(np.stack([a, a, b]), (800, 3, *a.shape)), good, failed)
    assert "800 by 3 runs" in repr(grid) and "2,000 of the runs, without the 800 that failed" in grid._repr_html_()
    assert "without the 800" in grid.I._repr_html_()
    assert table(grid._repr_html_()) == table(good._repr_html_())

    def traced(model):
        results = model()
        seen.extend(text for x in (model, results, results.I) for text in (repr(x), x._repr_html_()))
        return results

    shapes = jax.eval_shape(traced, sim.model)
    assert all(seen) and "no values yet" in seen[3] and "no values yet" in shapes._repr_html_()
    for odd in (jax.tree.map(jnp.shape, good), jax.tree.map(np.mean, good), eqx.filter(good, False)):
        shell.user_ns["odd"] = odd
        assert "Results(" in shell.show("odd")[0]["text/plain"]


def test_a_spark_keeps_a_peak_of_one_step():
    values = np.zeros(100_000)
    values[31_416] = 7
    heights = [
        float(point.split(",")[1]) for point in ElementTree.fromstring(Spark(values).svg())[0].get("points").split()
    ]
    assert len(heights) <= 120 and (min(heights), max(heights)) == (1, 19)


@pytest.mark.parametrize(
    "call", ["sim.summarize", "fit.summarize", "replicates.summarize", "sim.describe", "flu.equations"]
)
def test_what_was_printed_is_not_echoed_until_a_later_cell(shell, capsys, call):
    assert shell.show(f"kept = {call}()\nkept") == [] and capsys.readouterr().out
    (shown,) = shell.show("kept")
    assert len(shown["text/plain"]) > 10


def test_each_figure_is_shown_once_and_in_order(shell):
    shown = shell.show("flu.diagram()\nsim.plot(['I', 'R'])\nlast = sim.plot(['S', 'I', 'infection'])\nlast")
    assert [re.search(r"(\d) Axes", each["text/plain"])[1] for each in shown] == ["1", "2", "3"]
    assert [axes.get_ylabel() for axes in shell.user_ns["last"].axes] == ["people", "people", "per day"]
    assert len(shell.show("flu.diagram()\nsim.plot('I');")) == 2
    assert len(shell.show("flu.diagram()")) == 1 and "image/png" in shell.show("last")[0]
