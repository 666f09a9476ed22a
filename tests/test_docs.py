"""The manual's code runs, and the larger example gives what the manual says."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
# test_pipelines.py runs these, and checks what they find.
PIPELINES = ("neural-rates", "regions", "blackjax", "numpyro")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [page for page in PAGES if BLOCK.search(page.read_text()) and page.stem not in PIPELINES]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.filterwarnings("error::starsim_jax.FitWarning")
def test_the_code_on_each_page_runs(page):
    exec(compile("\n".join(BLOCK.findall(page.read_text())), page.name, "exec"), {})


@pytest.mark.filterwarnings("ignore::starsim_jax.FitWarning")
def test_the_swiss_fit(shared_data):
    sim = runpy.run_path(ROOT / "examples" / "swiss_covid.py")["build"](shared_data / "swiss_covid_2020.csv")
    fit = sim.fit(method="nuts", warmup=250, draws=200, target_accept=0.9)
    assert (fit.summarize().r_hat < 1.1).all()
    results = fit.project().results
    Rt = dict(zip(results.dates[0].astype("datetime64[D]").astype(str), np.median(results["Rt"], 0), strict=True))
    assert Rt["2020-03-01"] > 3 and 0.5 < Rt["2020-04-10"] < 0.7
    assert fit.pars["weekday"][0] / fit.pars["weekday"].mean() == pytest.approx(2 / 3, abs=0.05)
    reported = sim.data.table.numbers(sim.data.column("report_dt")).sum()
    assert float(results["reports"].values.sum(1).mean()) == pytest.approx(reported, rel=0.05)
