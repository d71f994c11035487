"""Train with one `plyfleet up` line, then play OpenSpiel's own players at equal simulations.

    python -m benchmarks.openspiel 'openspiel:breakthrough(rows=6,columns=6)' --minutes 5
    python -m benchmarks.openspiel openspiel:pig --data-dir DIR      # a run that is trained already

With --alphazero, OpenSpiel's AlphaZero also trains for as long, afterwards, and is played too. It
needs an environment of its own, with benchmarks/openspiel/requirements.txt.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.openspiel.bots import PEER, MctsBot, alphazero_bot
from broker import FleetError
from workers.arena.match import Match
from workers.games import Game, load_game
from workers.games.openspiel.game import OpenSpielGame
from workers.models.resnet.residual import Residual
from workers.players.loading import PlayerLoader
from workers.players.players import Strategy
from workers.process.cores import available_cores

MODEL = "spiel"


def train(game: str, minutes: float, data_dir: Path, more: list[str]) -> None:
    line = ["up", "--model", MODEL, "--game", game, "--selfplay", "--minutes", f"{minutes:g}"]
    line += ["--data-dir", str(data_dir), *more]
    print("plyfleet", shlex.join(line), flush=True)
    subprocess.run([sys.executable, "-m", "cli", *line], check=True)


def train_alphazero(python: Path, game: Game[Any], minutes: float, folder: Path) -> None:
    """With as many blocks and filters as the built-in network has for this game."""
    network, name = Residual.for_game(game), game.name.removeprefix("openspiel:")
    arguments = (name, folder, 60 * minutes, network.blocks, network.filters)
    subprocess.run([python, PEER, "train", *map(str, arguments)], check=True)


def judge(game: Game[Any], player: Strategy, opponent: Strategy, given: Any) -> dict[str, Any]:
    match = Match(game, player, opponent, given.games, given.seed, given.opening_moves)
    match.play()
    print(f"\n{given.simulations} simulations each: {match.summary()}", flush=True)
    return {"simulations": given.simulations, **match.report()}


def run(given: argparse.Namespace, more: list[str]) -> None:
    name = f"openspiel:{given.game.removeprefix('openspiel:')}"
    rules = load_game(name)
    assert isinstance(rules, OpenSpielGame)
    out = given.out or Path("build", "openspiel", re.sub(r"\W+", "-", name[10:]).strip("-"))
    data_dir, peer_dir = given.data_dir or out / "data", out / "alphazero"
    if given.alphazero and not given.alphazero.is_file():
        raise SystemExit(f"error: there is no Python at {given.alphazero}")
    if not given.data_dir:
        if data_dir.exists():
            raise SystemExit(f"error: {data_dir} is there; give it as --data-dir, or another --out")
        train(name, given.minutes, data_dir, more)
    if given.alphazero and not peer_dir.exists():
        train_alphazero(given.alphazero, rules, given.minutes, peer_dir)
    with PlayerLoader(None, None, "plyfleet", available_cores()) as loader:
        player = loader.player(f"{data_dir.absolute()}@current", rules, given.simulations)
        opponents: list[Strategy] = [MctsBot(rules.rules, given.simulations, given.seed)]
        if given.alphazero:
            bot = alphazero_bot(given.alphazero, peer_dir, given.simulations)
            opponents.append(loader.enter_context(bot))
        results = [judge(rules, player, opponent, given) for opponent in opponents]
    out.mkdir(parents=True, exist_ok=True)
    (out / "results.json").write_text(json.dumps(results, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Any other option goes to `plyfleet up`.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("game", help="one of OpenSpiel's game strings")
    parser.add_argument("--minutes", type=float, default=5, help="of training (5)")
    parser.add_argument("--data-dir", type=Path, help="play this run, and train none")
    parser.add_argument("--out", type=Path, help="by default build/openspiel/GAME")
    parser.add_argument("--alphazero", type=Path, metavar="PYTHON", help="of its environment")
    parser.add_argument("--simulations", type=int, default=100, help="for each move (100)")
    parser.add_argument("--games", type=int, default=240, help="in each match (240)")
    parser.add_argument("--opening-moves", type=int, help="as for `plyfleet match`")
    parser.add_argument("--seed", type=int, default=0)
    given, more = parser.parse_known_args()
    if more and given.data_dir:
        parser.error(f"with --data-dir no `up` is run, to take {shlex.join(more)}")
    try:
        run(given, more)
    except (FleetError, subprocess.CalledProcessError) as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
