"""Does it learn? Train with default settings, then measure the result against a fixed opponent.

    python -m benchmarks.learning.targets tablut|reversi|tictactoe|tictactoe-reinforce

The first step, `train`, runs `plyfleet up --selfplay` and writes raw records to the output
folder. The second, `judge`, needs only those, and writes results.json and curve.svg there.
"""

import argparse
import json
import multiprocessing
import platform
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.learning.chart import draw
from benchmarks.learning.records import Snapshot, exported, read_progress, read_snapshots, record
from broker import FleetError
from workers.arena.match import Match
from workers.arena.score import Results, Score
from workers.games import Game, load_game
from workers.players.loading import PlayerLoader
from workers.players.players import Strategy
from workers.process.cores import available_cores

EVERY_LINE = "every line of play"
MILESTONE_GAMES = 2_000


@dataclass(frozen=True)
class Target:
    """games: in the last version's match; earlier versions play two fifths as many."""

    game: str
    minutes: float
    opponent: str
    simulations: int
    goal: str
    games: int = 100
    opening: int | None = None
    up_options: tuple[str, ...] = ()


TARGETS = {
    "tablut": Target("tablut", 10, "alphabeta:3", 128, "90%, and 80% with each colour"),
    "reversi": Target("reversi", 15, "alphabeta:2", 128, "90%"),
    "tictactoe": Target("tictactoe", 2, EVERY_LINE, 32, "no loss"),
    "tictactoe-reinforce": Target(
        "tictactoe", 5, "random", 0, "under 5% lost", 5_000, 0, ("--algorithm", "reinforce")
    ),
}


def play_every_line(game: Game[Any], player: Strategy) -> Score:
    """The player's results, with each colour, over all that an opponent could do."""
    score, rng = Score(), np.random.default_rng(0)
    for side in (0, 1):
        lines = Counter([game.initial()])  # how many lines lead to each state
        while lines:
            own = [state for state in lines if game.to_move(state) == side]
            chosen = dict(zip(own, player.moves(game, own, rng), strict=True))
            following: Counter[Any] = Counter()
            for state, count in lines.items():
                for action in [chosen[state]] if state in chosen else game.legal(state):
                    following[game.play(state, action)] += count
            lines = Counter()
            for state, count in following.items():
                if (outcome := game.outcome(state)) is None:
                    lines[state] = count
                else:
                    results = Results.of_game(-outcome if side else outcome)
                    score = score.with_game(side, Results().plus(results, count))
    return score


def measure(target: Target, snapshot: Snapshot, games: int) -> dict[str, Any]:
    game, file = load_game(target.game), exported(snapshot)
    with PlayerLoader(None, None, "plyfleet") as loader:
        player = loader.player(str(file), game, target.simulations)
        if target.opponent == EVERY_LINE:
            score = play_every_line(game, player)
        else:
            opponent = loader.player(target.opponent, game, 0)
            score = Match(game, player, opponent, games, opening=target.opening).play()
    named = {"all": score.total, **dict(zip(game.sides, score.by_seating, strict=True))}
    described = "  ".join(f"{name} {own.share:.1%} ({own})" for name, own in named.items())
    print(
        f"{snapshot.minutes:5.1f} min  version {snapshot.version.number:<4} {described}", flush=True
    )
    return {
        "minutes": snapshot.minutes,
        "version": snapshot.version.number,
        "results": {name: _figures(results) for name, results in named.items()},
    }


def _figures(results: Results) -> dict[str, float]:
    lost = results.losses / max(1, results.games)
    return {"games": results.games, **results.counts(), "score": results.share, "lost": lost}


def judge(name: str, out: Path, games: int | None) -> None:
    target, snapshots, progress = TARGETS[name], read_snapshots(out), read_progress(out)
    games = games or target.games
    title = f"{name}, at {target.simulations} simulations, against {target.opponent}"
    print(f"{title}; the goal after {target.minutes:g} minutes is {target.goal}", flush=True)
    # Newest first, so that the match that decides is not kept waiting.
    lengths = [games] + [2 * -(-games // 5)] * (len(snapshots) - 1)
    with ProcessPoolExecutor(available_cores(), multiprocessing.get_context("spawn")) as pool:
        strength = list(pool.map(partial(measure, target), snapshots[::-1], lengths))[::-1]
    reached = next((p["minutes"] for p in progress if p["games"] >= MILESTONE_GAMES), None)
    last = progress[-1]
    print(f"{last['games']:,} games, {last['positions']:,} positions, {last['steps']:,} steps")
    print(f"{MILESTONE_GAMES:,} games: {f'after {reached:.1f} min' if reached else 'not reached'}")
    results = {
        "title": title,
        "goal": target.goal,
        "machine": f"{available_cores()} cores, {platform.machine()}",
        f"minutes_to_{MILESTONE_GAMES}_games": reached,
        "strength": strength,
        "progress": progress[:-1][:: len(progress) // 200 + 1] + progress[-1:],
    }
    (out / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    draw(results, "lost" if target.game == "tictactoe" else "score", out / "curve.svg")
    print(f"wrote results.json and curve.svg in {out}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--minutes", type=float, help="of training; by default the target's")
    parser.add_argument("--out", type=Path, help="by default build/learning/TARGET")
    parser.add_argument("--only", choices=["train", "judge"], help="do one step alone")
    parser.add_argument("--games", type=int, help="in the last match; by default the target's")
    given = parser.parse_args()
    target, out = TARGETS[given.target], given.out or Path("build", "learning", given.target)
    try:
        if given.only != "judge":
            record(target.game, target.up_options, given.minutes or target.minutes, out)
        if given.only != "train":
            judge(given.target, out, given.games)
    except FleetError as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
