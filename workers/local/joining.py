"""What `up --listen` tells of how another machine joins, as lines to paste there."""

import getpass
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from broker.registry.catalog import Catalog
from workers.games import BUILT_IN, needs_no_code
from workers.models.networks import needs_graph_file, network_of
from workers.models.sources.specs import ModelSpec, may_be_a_saved_model
from workers.process.network_access import NetworkAccess, login_file
from workers.runs.folder import ModelFolder
from workers.runs.notes import SERVER_FOLDER


def how_to_join(
    access: NetworkAccess, spec: ModelSpec, folder: ModelFolder, catalog: Catalog
) -> Iterator[str]:
    """Each part stands alone, in an empty folder."""
    name, manifest, remote = spec.name, catalog.resolve().manifest, access.host
    with suppress(OSError, KeyError):  # a container's user may have no name
        remote = f"{getpass.getuser()}@{remote}"

    def copy(*paths: Path, to: str = ".") -> str:
        return shlex.join(["scp", "-r", *(f"{remote}:{p.absolute()}" for p in paths), to])

    def part(title: str, user: str, files: list[Path], *commands: str) -> list[str]:
        login = login_file(folder.path.parent / SERVER_FOLDER, user)
        lines = (copy(login, *dict.fromkeys(files)), f". ./{login.name}", *commands)
        return [f"to add {title} on another machine:", *(f"  {line}" for line in lines)]

    game, game_files = _elsewhere(spec.game)
    plays = [] if game is None else ["--game", game]
    worker, files, before = ["plyfleet", "worker", "--model", name], list[Path](), []
    if spec.source not in (None, *BUILT_IN) and not network_of(manifest).is_whole:
        source, files = _elsewhere(spec.source)
        worker[-1:], files = [f"{name}={source}", *plays], files + game_files
        worker += ["--outputs", ",".join(spec.outputs)] if spec.outputs else []
        is_chosen = spec.signature and may_be_a_saved_model(spec)
        worker += ["--signature", str(spec.signature)] if is_chosen else []
    elif needs_graph_file(manifest):
        place = f"plyfleet-data/{name}"
        before = [f"mkdir -p {place}", copy(folder.graphs.path, to=place)]
    yield from part(f"a worker of {name}", "fleet", files, *before, shlex.join(worker))
    if game or needs_no_code(catalog.game):
        actor = ["plyfleet", "selfplay", "--model", name, *plays]
        actor += ["--simulations", str(n)] if (n := catalog.settings.get("simulations")) else []
        yield from part(f"an actor of {name}", "fleet", game_files, shlex.join(actor))
    program = f'from broker import Client; print(Client().info("{name}").signature)'
    yield from part(f"a client of {name}", "game", [], shlex.join(["python", "-c", program]))


def _elsewhere(reference: str | None) -> tuple[str | None, list[Path]]:
    """What a game or a source is called once its file is in the current folder, and that file."""
    if reference is None or reference in BUILT_IN:
        return reference, []
    place, colon, last = reference.rpartition(":")
    place, rest = (place, colon + last) if place.endswith(".py") else (reference, "")
    path = Path(place).expanduser().absolute()
    return (f"./{path.name}{rest}", [path]) if path.exists() else (reference, [])
