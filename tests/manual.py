"""Reading the manual's pages, and running their code."""

import contextlib
import io
import re
from pathlib import Path
from typing import NamedTuple

import starsim_jax as ss

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
FENCE = re.compile(r"^( *)(```+|~~~+)(.*)\n((?:.*\n)*?)\1\2 *$", re.MULTILINE)
NUMBER = re.compile(r"\d+(?:\.\d+)?")


class Block(NamedTuple):
    language: str
    text: str
    line: int
    heading: str


def blocks(page):
    text = page.read_text()
    for found in FENCE.finditer(text):
        before = text[: found.start(4)]
        heading = re.findall(r"^##? (.*)", FENCE.sub("", text[: found.start()]), re.MULTILINE)[-1]
        body = re.sub(f"^{found[1]}", "", found[4], flags=re.MULTILINE)
        yield Block(found[3].strip(), body, before.count("\n"), heading)


def prose(page):
    return FENCE.sub("", page.read_text())


def rows(text):
    """The cells of each row of the tables in this text, headers included."""
    lines = (line for line in text.splitlines() if line.startswith("|") and not line.startswith("|--"))
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def table_under(name, heading):
    """The first table after a heading, by row and column, without its links and code marks."""
    section = prose(DOCS / name).split(f"# {heading}\n")[1]
    table = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0]
    (_, *columns), *body = rows(re.sub(r"\[(.*?)\]\(.*?\)", r"\1", table).replace("`", ""))
    return {label: dict(zip(columns, cells, strict=True)) for label, *cells in body}


def says_the_same(quoted, printed):
    """Whether the words are the same, and each number is within one in its last digit, as rounding may leave it."""
    return NUMBER.split(quoted) == NUMBER.split(printed) and all(
        abs(float(a) - float(b)) < 1.5 * 10 ** -len(a.partition(".")[2])
        for a, b in zip(NUMBER.findall(quoted), NUMBER.findall(printed), strict=True)
    )


def run_page(page, headings=None):
    """Run a page's code, or that under some headings, and return its variables.

    Each line of an `output` block must have been printed by the code just before it.
    """
    variables, printed = {"__name__": "manual_page"}, io.StringIO()
    chosen = [block for block in blocks(page) if headings is None or block.heading in headings]
    for block, following in zip(chosen, [*chosen[1:], None], strict=True):
        if block.language == "python":
            printed = io.StringIO()
            ss.options.verbose = int(following is not None and following.language == "output")
            with contextlib.redirect_stdout(printed):
                exec(compile("\n" * block.line + block.text, page, "exec"), variables)
        for line in block.text.splitlines() if block.language == "output" else ():
            assert any(says_the_same(line, each) for each in printed.getvalue().splitlines()), (
                f"{page.name} quotes {line!r}, but its code prints:\n{printed.getvalue()}"
            )
    return variables
