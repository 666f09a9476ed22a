"""Each notebook runs, cell by cell at its small size, and finds what its text says."""

import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import nbformat
import numpy as np
import pytest
from shell import notebook

pytestmark = pytest.mark.optimised

FOLDER = Path(__file__).parents[2] / "notebooks"
NOTEBOOKS = {path.stem: nbformat.read(path, as_version=4) for path in sorted(FOLDER.glob("*.ipynb"))}


def code_of(name):
    return [cell.source for cell in NOTEBOOKS[name].cells if cell.cell_type == "code"]


@pytest.fixture
def run(monkeypatch, tmp_path, quick_compile):
    def run(name, figures):
        monkeypatch.setenv("SMALL_NOTEBOOKS", "1")
        with notebook(tmp_path) as shell:
            shown = [output for source in code_of(name) for output in shell.show(source)]
            assert sum("image/png" in output for output in shown) == figures
            assert not [output for output in shown if " at 0x" in output["text/plain"]]
            return SimpleNamespace(**shell.user_ns)

    return run


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_is_valid_and_clean_and_its_links_hold(name):
    nbformat.validate(NOTEBOOKS[name])
    cells, index = NOTEBOOKS[name].cells, (FOLDER / "README.md").read_text()
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    assert f"({name}.ipynb)" in index and code_of(name)[0] == code_of("1_five_solvers")[0]
    links = re.findall(r"\]\((\.\./[^)#]+)", "".join(cell.source for cell in cells))
    assert links and all((FOLDER / link).is_file() for link in links)


def test_the_install_cell_finds_its_source_or_says_that_there_is_none(monkeypatch, tmp_path):
    cell, calls = code_of("1_five_solvers")[0], []
    pip = SimpleNamespace(returncode=0, stderr="no such ref")
    monkeypatch.setattr(subprocess, "run", lambda command, **_: calls.append(str(command[-1])) or pip)
    monkeypatch.chdir(FOLDER)
    exec(cell, {})
    assert not calls
    monkeypatch.setitem(sys.modules, "starsim_jax", None)
    exec(cell, {})
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RuntimeError, match="Upload its wheel"):
        exec(cell, {})
    (wheel := tmp_path / "starsim_jax-0.1.0-py3-none-any.whl").touch()
    exec(cell, {})
    pip.returncode = 1
    with pytest.raises(RuntimeError, match="no such ref"):
        exec(cell.replace('SOURCE = ""', 'SOURCE = "git+file:///mine"'), {})
    assert calls == [str(FOLDER.resolve().parent), str(wheel), "git+file:///mine"]


def test_five_solvers(run):
    found = run("1_five_solvers", figures=3)
    assert len(found.sizes) == 6
    np.testing.assert_allclose(list(found.sizes.values()), 4001, rtol=0.01)
    np.testing.assert_allclose(found.dying_out["chance of dying out"], 0.5, atol=3 * 0.5 / found.n_runs**0.5)


@pytest.mark.filterwarnings("ignore::starsim_jax.FitWarning")
def test_calibration(run):
    found = run("2_calibration", figures=4)
    low, high = found.profile.interval()
    assert found.best.converged and low < found.posterior.pars["beta"] < high
    assert found.median == pytest.approx(3.2, abs=0.1)


def test_sweep(run):
    found = run("3_sweep", figures=2)
    assert 40 <= found.best["start"] <= 50 and found.peaks.min() < 0.4 * found.peaks[0, 0]
    assert found.peaks[-1, 0] == pytest.approx(found.peaks[0, 0], rel=0.01)
    np.testing.assert_allclose(found.table.loc["p_hospital"], 1, rtol=1e-3)
    assert (np.sign(found.table.loc[["beta", "start"]]) == [1, -1]).all(axis=None)


def test_agents(run):
    found = run("4_agents", figures=4)
    assert found.logs["push"].equals(found.logs["pull"]) and len(found.logs["push"]) > 0.9 * found.n_agents
    assert not found.pulls[0] and found.pulls.any()
    assert (np.diff([np.median(shares) for shares in found.attack.values()]) < -0.1).all()


@pytest.mark.filterwarnings("ignore::starsim_jax.FitWarning")
def test_particle_filter(run):
    found = run("5_particle_filter", figures=2)
    assert found.betas[found.heights.mean(1).argmax()] == pytest.approx(0.35, abs=0.06)
    assert found.fit.pars["beta"] == pytest.approx(0.35, abs=0.06)
    assert found.low <= found.truth.I.values[28] <= found.high


def test_neural_rate_and_vaccines(run):
    found = run("6_neural_rate_and_vaccines", figures=2)
    np.testing.assert_allclose(found.learned, found.true_beta(found.days), atol=0.04)
    assert found.outcomes.idxmin().to_dict() == {"deaths": "fewest deaths", "infections": "fewest infections"}
    assert found.policies["fewest deaths"][-1] > 0.95 and found.policies["fewest infections"][:2].sum() > 0.95


def test_ebola_nowcast(run):
    found = run("7_ebola_nowcast", figures=1)
    assert found.scores.coverage_90.mean() > 0.75 and found.fit.pars["reported_after"] == pytest.approx(5.9, abs=0.4)
    growing, falling = found.Rt.iloc[:, -2]
    assert growing > 1 > falling


def test_influenza_forecast(run):
    found = run("8_influenza_forecast", figures=1)
    assert found.fit.converged and len(found.rows) == 4 * 4 * 23
    assert found.scores.coverage_90.mean() > 0.75 and found.scores.wis.mean() < found.scores["last count"].mean()
