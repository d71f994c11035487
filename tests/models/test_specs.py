"""What is typed on the command line."""

import subprocess
import sys

import pytest
import typer

from broker.wire.errors import BadRequest
from cli import app
from workers.models.runtimes.options import RuntimeOptions
from workers.models.sources.specs import parse_specs


def test_options_go_to_the_models_that_can_use_them():
    specs = parse_specs(["tablut", "rl=reversi", "mine=a=b.keras"], "g.py:G", "value, policy")
    assert [(spec.name, spec.source, spec.game) for spec in specs] == [
        ("tablut", None, "tablut"),
        ("rl", "reversi", "reversi"),
        ("mine", "a=b.keras", "g.py:G"),
    ]
    assert specs[2].outputs == ("value", "policy")


def test_among_several_models_a_class_keeps_its_own_outputs():
    specs = parse_specs(["a=a.keras", "b=b.py:B", "c=hf://owner/repo"], outputs="y")
    assert [spec.outputs for spec in specs] == [("y",), None, ("y",)]


def test_commands_that_need_only_a_name_take_a_source_too(monkeypatch):
    monkeypatch.setenv("PLYFLEET_MODEL", "net=a=b.keras")
    commands = typer.main.get_group(app).commands

    def model(command, *words):
        return commands[command].make_context(command, list(words)).params["model"]

    simple = ("selfplay", "arena", "play", "predict", "versions", "promote", "remove")
    others = ("match a b", "compete white 1 host", "shm a b", "publish a")
    assert {model(*words.split()) for words in (*simple, *others)} == {"net"}
    assert list(model("status", "--model=a=b", "--model=c")) == ["a", "c"]
    assert model("trainer") == "net=a=b.keras"


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([], {}, "name a model"),
        (["a="], {}, "no source"),
        (["net.keras"], {}, "write --model NAME=net.keras"),
        (["Tablut"], {}, "not a valid model name"),
        (["a", "a=tablut"], {}, "given twice"),
        (["a=tablut"], {"game": "reversi"}, "cannot play"),
        (["tablut"], {"outputs": "a,b"}, "outputs of a file"),
        (["tablut", "a=a.py:A"], {"outputs": "a,b"}, "outputs of a file"),
        (["a=b.keras"], {"outputs": "a,a"}, "different names"),
        (["a=b.keras"], {"blocks": 2}, "built-in network"),
        (["tablut"], {"filters": 0}, "--filters: expected 1 to"),
    ],
)
def test_mistakes_are_explained(models, options, message):
    with pytest.raises(BadRequest, match=message):
        parse_specs(models, **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tablt", "is not a source"),
        ("missing.keras", "there is no file missing.keras"),
        ("missing.py:Mine", "there is no file"),
        ("json:JSONDecoder", "must be a subclass of Model"),
        ("workers:Model", "Model.inputs: expected a dict"),
    ],
)
def test_a_bad_source_fails_before_redis_is_needed(source, text, message):
    with pytest.raises(BadRequest, match=message):
        source("net", text)


@pytest.mark.parametrize(
    "options",
    [{"runtime": "jax"}, {"device": "tpu"}, {"threads": 0}, {"runtime": "litert", "device": "gpu"}],
)
def test_bad_runtime_options_name_their_flag(options):
    with pytest.raises(BadRequest, match=f"--{next(iter(options))}"):
        RuntimeOptions(**options)


def test_importing_workers_loads_nothing_heavy():
    program = "import sys, workers; print('numpy' in sys.modules, workers.Model.__name__)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False Model\n"
