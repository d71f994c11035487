"""`Player` against the timed player of commit 7e81a7b, with one exported file and one clock.

    python -m benchmarks.timed_play best.tflite [--games 100] [--seconds 1]

The two take turns on the same cores, so neither thinks on the other's time. Each opening is
played with both colours. The file must be one that both can read: export it with the baseline.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.serving.checkouts import unpacked
from workers import Player
from workers.arena.openings import openings, usual_length
from workers.arena.score import Results, Score, interval
from workers.players.player import all_threads

BASELINE = "7e81a7b"


class Baseline(subprocess.Popen):
    def __init__(self, root: Path, file: Path, threads: int) -> None:
        script = Path(__file__).with_name("timed_baseline.py")
        super().__init__(
            [sys.executable, "-P", script, file, str(threads)],
            env={**os.environ, "PYTHONPATH": str(root)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.move([], 0.05)  # so that it has loaded before any clock runs

    def move(self, moves: list[int], seconds: float) -> tuple[int, int, float]:
        print(json.dumps([moves, seconds]), file=self.stdin, flush=True)
        if not (line := self.stdout.readline()):
            sys.exit("the baseline's player has failed")
        return json.loads(line)


def play(player: Player, baseline: Baseline, opening, side: int, seconds: float, thought) -> float:
    """The outcome for `player`. Each move's simulations, seconds and value go to `thought`."""
    game, (moves, state) = player.game, (list(opening.actions), opening.state)
    while game.outcome(state) is None and len(moves) < game.max_moves:
        began, is_new = time.monotonic(), game.to_move(state) == side
        if is_new:
            action = player.move(state, seconds=seconds)
            simulations, value = player.last.simulations, player.last.value
        else:
            action, simulations, value = baseline.move(moves, seconds)
        thought["new" if is_new else BASELINE].append(
            (simulations, time.monotonic() - began, value)
        )
        moves, state = [*moves, action], game.play(state, action)
    return (game.outcome(state) or 0) * (1 - 2 * side)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--games", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=1.0, help="for a move")
    parser.add_argument("--threads", type=int, default=all_threads())
    parser.add_argument("--exact", action="store_true", help="keep the new player to float32")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checkout", type=Path, help="the baseline's code, if it is unpacked")
    parser.add_argument("--out", type=Path, default=Path("build/timed-play"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    root = options.checkout or unpacked(BASELINE, options.out.resolve())
    score, pairs, thought = Score(), [], defaultdict(list)
    with (
        Player(options.file, threads=options.threads, approximate=not options.exact) as player,
        Baseline(root, options.file, options.threads) as baseline,
    ):
        game, rng = player.game, np.random.default_rng(options.seed)
        for opening in islice(openings(game, usual_length(game), rng), options.games // 2):
            pairs.append(Results())
            for side in (0, 1):
                outcome = play(player, baseline, opening, side, options.seconds, thought)
                score = score.with_game(side, Results.of_game(outcome))
                pairs[-1] = pairs[-1].plus(Results.of_game(outcome))
            print(*map("as {} {}".format, game.sides, score.by_seating), sep=", ", flush=True)
    low, high = interval(pairs)
    print(f"{score.total.share:.1%} of {score.total.games} games (95%: {low:.0%} to {high:.0%})")
    for name, rows in thought.items():
        simulations, seconds, _ = np.array(rows).T
        print(
            f"{name}: {np.median(simulations):,.0f} simulations in the median move; "
            f"the longest of {len(rows):,} took {seconds.max():.3f} s"
        )


if __name__ == "__main__":
    main()
