"""This checkout and an earlier commit, each trained from nothing with default settings.

    python -m benchmarks.learning.baseline tablut --minutes 10 --baseline-minutes 20

It gives each one's simulations a second, and plays this one's networks against the baseline's at
equal simulations. A run that the output folder holds already is not repeated. Any other option
goes to this checkout's `up`; to compare such runs, give each a --name.
"""

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.learning.records import (
    Snapshot,
    exported,
    read_progress,
    read_snapshots,
    record,
    warm_up,
)
from benchmarks.serving.checkouts import unpacked
from benchmarks.serving.servers import ROOT
from broker import FleetError
from workers.arena.match import Match
from workers.games import load_game
from workers.players.loading import PlayerLoader
from workers.process.cores import available_cores

_SAME_MOMENT = 0.05  # minutes


def train(root: Path, game: str, minutes: float, out: Path, options: list[str]) -> None:
    if not (out / "data").exists():
        options = [f"--game={game}", *options]
        warm_up("run", options, root)
        record("run", options, minutes, out, root)


def describe(name: str, out: Path) -> dict[str, float]:
    """The rate leaves out the first quarter, and so the start."""
    progress = read_progress(out)
    first, last = progress[len(progress) // 4], progress[-1]
    rate = (last["simulations"] - first["simulations"]) / (last["minutes"] - first["minutes"]) / 60
    totals = {key: last[key] for key in ("games", "positions", "steps")}
    print(f"{name}: {rate:,.0f} simulations/s;", *(f"{n:,} {key}" for key, n in totals.items()))
    return {"simulations_a_second": rate, **totals}


def play(given: argparse.Namespace, pair: tuple[Snapshot, Snapshot]) -> dict[str, Any]:
    game = load_game(given.game)
    with PlayerLoader(None, None, "plyfleet") as loader:
        ours, theirs = (loader.player(str(exported(s)), game, given.simulations) for s in pair)
        match = Match(game, ours, theirs, given.games)
        match.play()
    report, minutes = match.report(), [snapshot.minutes for snapshot in pair]
    print(
        "{:.1f} minutes against the baseline's {:.1f}: ".format(*minutes)
        + "{score:.1%} ({low:.0%} to {high:.0%});".format(**report),
        *map("as {} {}".format, game.sides, match.score.by_seating),
        flush=True,
    )
    return report | {"minutes": minutes}


def judge(given: argparse.Namespace, ours: Path, theirs: Path) -> None:
    """The last network meets the baseline's last, and the baseline's of the same age."""
    rates = {"this": describe(given.name, ours), "baseline": describe(given.baseline, theirs)}
    last, (*earlier, final) = read_snapshots(ours)[-1], read_snapshots(theirs)
    peers = [s for s in earlier if abs(s.minutes - last.minutes) < _SAME_MOMENT]
    exported(last)  # before two processes would
    with ProcessPoolExecutor(available_cores(), multiprocessing.get_context("spawn")) as pool:
        matches = list(pool.map(partial(play, given), [(last, s) for s in (final, *peers)]))
    (ours / "results.json").write_text(json.dumps(rates | {"matches": matches}, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("game", help="as for --game")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--baseline", default="7e81a7b")
    parser.add_argument("--baseline-minutes", type=float, help="by default as many")
    parser.add_argument("--name", default="this", help="of this checkout's run")
    parser.add_argument("--out", type=Path, help="by default build/learning/GAME-baseline")
    parser.add_argument("--only", choices=["baseline", "this"], help="train one, and judge none")
    parser.add_argument("--games", type=int, default=400, help="in each match")
    parser.add_argument("--simulations", type=int, default=32, help="for each move of a match")
    given, more = parser.parse_known_args()
    out = given.out or Path("build", "learning", f"{load_game(given.game).name}-baseline")
    out.mkdir(parents=True, exist_ok=True)
    ours, theirs = out / given.name, out / given.baseline
    try:
        if given.only != "this":
            root = unpacked(given.baseline, out.resolve().parent)
            train(root, given.game, given.baseline_minutes or given.minutes, theirs, [])
        if given.only != "baseline":
            train(ROOT, given.game, given.minutes, ours, more)
        if not given.only:
            judge(given, ours, theirs)
    except FleetError as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
