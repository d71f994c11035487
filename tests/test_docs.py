import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from broker import TensorSpec
from cli import app
from tests.support.serving import Scale

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_commands_page_has_each_command_s_options_and_no_others():
    own, _, shared = (ROOT / "docs/commands.md").read_text().partition("## Shared options")
    rows = dict(re.findall(r"^\| \[`(\w+)`(.*)", own, re.MULTILINE))
    listed = {name: set(re.findall(r"`(--[\w-]+)", row)) for name, row in rows.items()}
    everywhere = set(re.findall(r"`(--[\w-]+)", shared.partition("## Environment")[0]))
    passed_on = set().union(*(listed[role] for role in ("worker", "trainer", "selfplay", "arena")))
    for name, command in typer.main.get_group(app).commands.items():
        flags = {p.opts[0] for p in command.params if p.param_type_name == "option"}
        assert listed[name] <= flags, name
        assert flags <= listed[name] | everywhere | (passed_on if name == "up" else set()), name


@pytest.mark.parametrize("package", ["broker", "workers", "workers.games"])
def test_the_promised_names_are_the_exported_ones(package):
    page = (ROOT / "docs/compatibility.md").read_text()
    cells = re.findall(rf"^\| `{re.escape(package)}` \|(.*?)\|", page, re.MULTILINE)
    promised = re.findall(r"`(\w+)`", "".join(cells))
    assert sorted(promised) == sorted(importlib.import_module(package).__all__)


def network(board, actions):
    class Network(Scale):
        inputs = {"board": TensorSpec("uint8", board)}
        outputs = {
            "policy": TensorSpec("float32", (actions,)),
            "value": TensorSpec("float32", (1,)),
        }

        def predict(self, batch):
            row = batch["board"].reshape(len(batch["board"]), -1)[:, :1].astype("float32")
            return {"policy": row.repeat(actions, axis=1), "value": row}

    return Network


@pytest.mark.parametrize("page", ["README.md", "docs/client.md"])
def test_the_client_examples_print_what_they_say(page, serve):
    serve("tictactoe", network((2, 3, 3), 9))
    serve("tablut", network((4, 9, 9), 2592))
    code = "".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    printed = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert printed == re.findall(r"print\(.*  # (.*)", code)
