import importlib
import re
import runpy
from pathlib import Path

import pytest
import typer

from cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
PUBLIC = ["broker", "workers", "workers.games"]
OF_OTHER_PROGRAMS = {"--build-arg", "--only", "--shape"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_command_reference_is_as_the_commands_give_it(capsys):
    runpy.run_path(ROOT / "scripts/command_reference.py", run_name="__main__")
    assert (ROOT / "docs/commands.md").read_text() == capsys.readouterr().out, "run `make docs`"


def test_the_pages_name_only_options_that_exist():
    commands = typer.main.get_group(app).commands.values()
    known = {flag for c in commands for p in c.params for flag in p.opts + p.secondary_opts}
    for page in PAGES:
        assert set(re.findall(r"`(--[\w-]+)", page.read_text())) - OF_OTHER_PROGRAMS <= known, page


@pytest.mark.parametrize("package", PUBLIC)
def test_the_promised_names_are_the_exported_ones(package):
    page = (ROOT / "docs/compatibility.md").read_text()
    cells = re.findall(rf"^\| `{re.escape(package)}` \|(.*?)\|", page, re.MULTILINE)
    promised = re.findall(r"`(\w+)`", "".join(cells))
    assert sorted(promised) == sorted(importlib.import_module(package).__all__)


@pytest.mark.parametrize(
    "path", [*PAGES, *sorted(ROOT.glob("examples/*.py"))], ids=lambda p: p.name
)
def test_no_page_or_example_teaches_a_private_import(path):
    text = path.read_text()
    for module, names in re.findall(
        r"from ((?:broker|workers)[\w.]*) import (\([^)]*|[\w, ]+)", text
    ):
        assert module in PUBLIC
        assert set(re.findall(r"\w+", names)) <= set(importlib.import_module(module).__all__)
    for dotted in re.findall(r"(?:import |`)((?:broker|workers)(?:\.\w+)+)", text):
        module, _, name = dotted.rpartition(".")
        assert dotted in PUBLIC or module in PUBLIC
        assert dotted in PUBLIC or name in importlib.import_module(module).__all__


def test_the_code_points_only_at_pages_that_exist():
    for folder in ("benchmarks", "broker", "examples", "k8s", "scripts", "tests", "workers"):
        for path in (ROOT / folder).rglob("*"):
            if path.suffix in (".py", ".yaml", ".cpp", ".js", ".html"):
                named = re.findall(r"docs/[\w-]+\.md", path.read_text())
                assert [page for page in named if not (ROOT / page).exists()] == [], path
