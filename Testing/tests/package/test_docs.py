import inspect
import pkgutil
import re
from pathlib import Path

import pytest

pytest.importorskip("slicer")

from Testing import api

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FILE_ENDINGS = {"py", "md", "mrb", "mrml", "csv", "json", "html", "png", "txt"}


def test_the_reference_is_current():
    assert api.PAGE.read_text(encoding="utf-8") == api.page(), "Run `python -m Testing.api`."


@pytest.mark.parametrize("package", api.PACKAGES)
def test_every_public_function_has_a_docstring_and_declares_its_options(package):
    members = api.public(package)
    assert [name for name, each in members.items() if not each.__doc__] == []
    assert [name for name, each in members.items() if "**options" in str(signature(each))] == []


def signature(member):
    return inspect.signature(member) if inspect.isfunction(member) else ""


def names_in(text):
    """Return the full names of what a page shows of the package, in its code."""
    code = "\n".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))
    names = re.findall(r"(?<![\w./-])(?:shapeodds|files|scene)(?:\.[A-Za-z_]\w*)+", code)
    for module, imported in re.findall(r"from (shapeodds[\w.]*) import ([\w, ]+)", code):
        for name, alias in ((words[0], words[-1]) for words in map(str.split, imported.split(",")) if words):
            used = re.findall(rf"(?<![\w./-]){alias}(\.[A-Za-z_]\w*)", code)
            names += [f"{module}.{name}{attribute}" for attribute in ["", *used]]
    full = {name if name.startswith("shapeodds.") else f"shapeodds.{name}" for name in names}
    return sorted(name for name in full if name.rpartition(".")[2] not in FILE_ENDINGS)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_name_that_a_page_shows_resolves(page):
    for name in names_in(page.read_text(encoding="utf-8")):
        pkgutil.resolve_name(name)


def anchors_in(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in re.findall(r"(?m)^#+ (.*)", prose)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_within_the_manual_leads_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        assert target.exists(), link
        assert not anchor or anchor in anchors_in(target), link


def test_the_python_example_of_the_readme_runs():
    [example] = re.findall(r"```python\n(.*?)```", PAGES[0].read_text(encoding="utf-8"), re.DOTALL)
    exec(example, names := {})
    assert names["fit"].consensus.sum() == pytest.approx(names["masks"][1].sum(), rel=0.1)


def test_names_are_found_in_prose_imports_and_examples():
    text = "`files.consensus` writes `scene.mrb`.\n```python\nfrom shapeodds.samples import lidc\nlidc.nodules()\n```"
    expected = ["files.consensus", "samples", "samples.lidc", "samples.lidc.nodules"]
    assert names_in(text) == [f"shapeodds.{name}" for name in expected]
