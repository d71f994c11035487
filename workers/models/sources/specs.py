"""What `--model NAME=SOURCE` and its companion options say."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from broker.wire.errors import BadRequest, brief
from broker.wire.keys import check_name
from workers.games import BUILT_IN
from workers.games.loading import OPENSPIEL

MAX_BLOCKS = 64
MAX_FILTERS = 512
KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
FILE_SUFFIXES = (*KERAS_SUFFIXES, ".onnx")


@dataclass(frozen=True)
class ModelSpec:
    """
    source: as typed, or None for the game's residual network or whatever is registered.
    game: what `load_game` takes. A built-in network's own game is filled in.
    outputs: new names for the outputs of a file, in order.
    blocks, filters: the residual network's size; None means as registered.
    signature: which of a SavedModel's.
    """

    name: str
    source: str | None = None
    game: str | None = None
    outputs: Sequence[str] | None = None
    blocks: int | None = None
    filters: int | None = None
    signature: str | None = None

    def __post_init__(self) -> None:
        check_name(self.name, "model name")
        if self.source in BUILT_IN and self.game not in (None, self.source):
            raise BadRequest(f"the built-in {self.source} cannot play --game {self.game}")
        if self.game is None and (self.source or self.name) in BUILT_IN:
            object.__setattr__(self, "game", self.source or self.name)
        for flag, size, most in (
            ("--blocks", self.blocks, MAX_BLOCKS),
            ("--filters", self.filters, MAX_FILTERS),
        ):
            if size is not None and not 1 <= size <= most:
                raise BadRequest(f"{flag}: expected 1 to {most}, got {size}")


def parse_specs(
    models: Sequence[str],
    game: str | None = None,
    outputs: str | Sequence[str] | None = None,
    blocks: int | None = None,
    filters: int | None = None,
    signature: str | None = None,
) -> list[ModelSpec]:
    """One spec for each `--model`. The other options go to the models that can use them."""
    if not models:
        raise BadRequest(f"name a model: --model NAME=SOURCE, or one of {', '.join(BUILT_IN)}")
    names = parse_outputs(outputs)
    specs: dict[str, ModelSpec] = {}
    for text in models:
        name, equals, source = text.partition("=")
        if game_string := next((t for t in (text, source) if t.startswith(OPENSPIEL)), None):
            raise BadRequest(f"that is a game: write --model NAME --game {brief(game_string)}")
        if equals and not source:
            raise BadRequest(f"--model {brief(text)} has no source after '='")
        if not equals and ("/" in name or ":" in name or name.endswith(FILE_SUFFIXES)):
            raise BadRequest(f"--model {brief(text)} needs a name: write --model NAME={text}")
        if name in specs:
            raise BadRequest(f"--model {name} is given twice")
        own_game = len(models) > 1 and (source or name) in BUILT_IN
        own_names = len(models) > 1 and names_code(source)
        companions = (None if own_game else game, None if own_names else names, blocks, filters)
        specs[name] = ModelSpec(name, source or None, *companions, signature)
    files = [spec for spec in specs.values() if spec.source not in (None, *BUILT_IN)]
    if names and not any(spec.outputs for spec in files):
        raise BadRequest("--outputs names the outputs of a file, and no --model has one")
    if signature and not any(map(may_be_a_saved_model, files)):
        raise BadRequest("--signature picks one of a SavedModel's, and no --model is a SavedModel")
    if (blocks or filters) and len(files) == len(specs):
        raise BadRequest("--blocks and --filters size the built-in network, which no --model uses")
    return list(specs.values())


def may_be_a_saved_model(spec: ModelSpec) -> bool:
    source = spec.source or ""
    return not (names_code(source) or source.endswith(FILE_SUFFIXES))


def names_code(source: str) -> bool:
    """Whether it is `module:name` or `file.py:name`, and not a path with a colon in it."""
    _, colon, last = source.rpartition(":")
    return bool(colon) and last.isidentifier() and not Path(source).expanduser().exists()


def parse_outputs(outputs: str | Sequence[str] | None) -> tuple[str, ...] | None:
    """The names in `--outputs value,policy`."""
    if not outputs:
        return None
    parts = outputs.split(",") if isinstance(outputs, str) else outputs
    names = tuple(part.strip() for part in parts)
    if not all(names) or len(set(names)) < len(names):
        raise BadRequest(f"--outputs: expected different names between commas, got {outputs!r}")
    return names


def name_outputs(own: Sequence[str], given: Sequence[str] | None) -> list[str]:
    """A file's outputs keep their `own` names unless `--outputs` has given others."""
    if given and len(given) != len(own):
        raise BadRequest(
            f"--outputs gives {len(given)} names, and the model has {len(own)} outputs: "
            f"{', '.join(own)}"
        )
    return list(given or own)
