"""The manual's code runs and prints what the manual says, and its links lead somewhere."""

import re
import runpy

import numpy as np
import pytest
from manual import FENCE, PAGES, ROOT, blocks, prose, run_page, says_the_same

pytestmark = pytest.mark.optimised

# test_pipelines.py runs these, and checks what they find.
PIPELINES = ("neural-rates", "samplers")
WITH_CODE = [page for page in PAGES if any(block.language == "python" for block in blocks(page))]
# Any other label would hide Python from the tests. `output` is what the block before it prints.
LANGUAGES = ("python", "output", "sh", "text", "csv", "json", "toml")
LINK = re.compile(r"\]\(([^)\s]+)\)")


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in WITH_CODE if page.stem not in PIPELINES], ids=lambda x: x.name)
@pytest.mark.filterwarnings("error::starsim_jax.FitWarning")
def test_the_code_on_each_page_runs(page, tmp_path, monkeypatch, quick_compile):
    monkeypatch.chdir(tmp_path)
    run_page(page)


def test_quoted_output_may_differ_only_by_rounding():
    assert says_the_same("R0 = 1.68 in 20", "R0 = 1.69 in 20")
    assert not says_the_same("R0 = 1.68 in 20", "R0 = 1.70 in 20")
    assert not says_the_same("R0 = 1.68 in 20", "Rt = 1.68 in 20")


def test_no_block_is_left_out():
    for page in PAGES:
        assert not re.search("```|~~~", prose(page)), f"{name_of(page)} has a fence that is not closed"
        for block in blocks(page):
            where = f"the block at {name_of(page)}:{block.line}"
            assert block.language in LANGUAGES, f"{where} needs one of the labels {LANGUAGES}"
            is_python = re.search(r"^(import |from \S+ import |>>> |(\w+ = )?ss\.\w+\()", block.text, re.MULTILINE)
            assert block.language == "python" or not is_python, f"{where} is Python, so label it that"


def test_commands_name_targets_and_scripts_that_exist():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for page in PAGES:
        text = page.read_text()
        for target in re.findall(r"(?:^|`)make ([a-z-]+)(?:`| +#|$)", text, re.MULTILINE):
            assert target in targets, f"{name_of(page)} says make {target}"
        for script in re.findall(r"\b(?:benchmarks|examples|tests)/\w+\.py", text):
            assert (ROOT / script).is_file(), f"{name_of(page)} names {script}"


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return [link for link in LINK.findall(re.sub(r"`[^`\n]*`", "", prose(page))) if "://" not in link]


def test_links_resolve():
    broken = []
    for page in [*PAGES, *ROOT.glob("notebooks/*.md")]:
        for link in links(page):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{name_of(page)}: {link}")
    assert not broken


def test_the_readme_lists_every_page():
    assert {name_of(page) for page in PAGES[1:]} <= set(links(ROOT / "README.md"))


@pytest.mark.filterwarnings("ignore::starsim_jax.FitWarning")
def test_the_swiss_fit(shared_data):
    sim = runpy.run_path(ROOT / "examples" / "swiss_covid.py")["build"](shared_data / "swiss_covid_2020.csv")
    fit = sim.fit(method="nuts", draws=200)
    assert (fit.summarize().r_hat < 1.1).all()
    results = fit.project().results
    Rt = dict(zip(results.dates[0].astype("datetime64[D]").astype(str), np.median(results["Rt"], 0), strict=True))
    assert Rt["2020-03-01"] > 3 and 0.5 < Rt["2020-04-10"] < 0.7
    assert fit.pars["weekday"][0] / fit.pars["weekday"].mean() == pytest.approx(2 / 3, abs=0.05)
    reported = sim.data.to_df()["report_dt"].sum()
    assert float(results["reports"].values.sum(1).mean()) == pytest.approx(reported, rel=0.05)
