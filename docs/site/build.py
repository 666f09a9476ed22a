"""Build the site into build/site, from the README, the manual and the public docstrings. `make docs` runs this."""

import inspect
import itertools
import json
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from public_names import INDEX, ROOT, Entry, entries, faults

BUILD = ROOT / "build"
PAGES = BUILD / "pages"
# The pages and the files that they link to keep their places, so that the same links work here and in the repository.
COPIED = ("*.md", "LICENSE", "docs/*.md", "docs/*.png", "examples/*.py", "notebooks/*.md", "notebooks/*.ipynb")


class Elided:
    def __repr__(self) -> str:
        return "..."


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(text)


def stub(entry: Entry) -> str:
    """An entry's signature and docstring as Python source.

    The generator reads source, and so would miss the names that are made at import, such as `ss.days`. Stubs also put
    each name where users find it, and not where it is defined.
    """
    name, doc = entry.name.rpartition(".")[2], f"{entry.doc!r}\n"
    arguments = inspect.Signature([shown(each) for each in entry.parameters or ()])
    method = f"(self, {str(arguments)[1:]}"
    if entry.member:
        head = f"@property\ndef {name}(self)" if entry.parameters is None else f"def {name}{method}"
        return textwrap.indent(f"{head}:\n    {doc}", "    ")
    if inspect.isclass(entry.value):
        return f"class {name}:\n    {doc}" + f"    def __init__{method}: ...\n" * (entry.parameters is not None)
    return f"{name} = ...\n{doc}" if entry.parameters is None else f"def {name}{arguments}:\n    {doc}"


def shown(parameter: inspect.Parameter) -> inspect.Parameter:
    """An argument without its type. A default that is not a plain value is left to the docstring."""
    default = parameter.default
    is_plain = default is parameter.empty or isinstance(default, int | float | str | None)
    return parameter.replace(annotation=parameter.empty, default=default if is_plain else Elided())


def page_of(topic: str) -> str:
    return f"reference/{re.sub('[^a-z]+', '-', topic.lower())}.md"


def write_reference(public: list[Entry]) -> None:
    """A page for each topic of the index, whose names become links to them."""
    index, done = INDEX.read_text(), ""
    for topic, group in itertools.groupby(public, lambda entry: entry.topic):
        write(page := PAGES / "docs" / page_of(topic), f"# {topic}\n")
        for entry in group:
            if entry.value is not None:
                write(BUILD.joinpath("stubs", *entry.owner.split(".")[:-1], "__init__.py"), stub(entry))
            if not entry.member:
                write(page, f"\n::: {entry.name}\n")
            before, written, index = re.split(f"(?<=[|,] )(`{re.escape(entry.written)}`)(?=,| \\|)", index, maxsplit=1)
            done += f"{before}[{written}]({page_of(topic)}#{entry.owner if entry.value is None else entry.name})"
    (PAGES / "docs" / INDEX.name).write_text(done + index)


def navigation(public: list[Entry]) -> list[dict]:
    """The sections and pages of the README's table, with the reference after its index."""
    sections: dict[str, list] = {}
    table = (ROOT / "README.md").read_text()
    for row in re.findall(r"^\|.*", table[table.index("\n| **") :], re.MULTILINE):
        if heading := re.match(r"\| \*\*(.*?)\*\*", row):
            pages = sections[heading[1]] = []
        for path in re.findall(r"\]\(([\w/-]+\.md)\)", row):
            topics = dict.fromkeys(entry.topic for entry in public if ROOT / path == INDEX)
            pages.append({"API": [path, *(f"docs/{page_of(topic)}" for topic in topics)]} if topics else path)
    return [{"Home": "README.md"}, *({title: pages} for title, pages in sections.items())]


def main() -> None:
    public = list(entries())
    if found := [fault for entry in public for fault in faults(entry)]:
        sys.exit("\n".join(found))
    for folder in ("pages", "stubs", "site"):
        shutil.rmtree(BUILD / folder, ignore_errors=True)
    for path in (path for pattern in COPIED for path in ROOT.glob(pattern)):
        (copy := PAGES / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    write_reference(public)
    settings = (Path(__file__).parent / "settings.yml").read_text()
    (BUILD / "mkdocs.yml").write_text(f"{settings}nav: {json.dumps(navigation(public))}\n")
    sys.exit(subprocess.call([sys.executable, "-m", "zensical", "build", "--strict", "--clean"], cwd=BUILD))


if __name__ == "__main__":
    main()
