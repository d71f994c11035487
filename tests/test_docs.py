import re
import subprocess
import sys
from pathlib import Path

import pytest

from broker import TensorSpec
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
