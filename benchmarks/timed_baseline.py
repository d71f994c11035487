"""The timed player of commit 7e81a7b, as its `compete` sets it up. It runs on that commit's code.

Each line of its input is a game's moves and the seconds for the next, which it prints.
"""

import json
import sys
import time
from dataclasses import replace

from workers.models.exported import load_exported
from workers.selfplay.arena.local import LocalNetwork
from workers.selfplay.search import TIMED, search_until

from workers.games import load_game

if __name__ == "__main__":
    file = load_exported(sys.argv[1], min(int(sys.argv[2]), 4))
    game, settings = load_game(file.game), replace(TIMED, simulations=500_000)
    network = LocalNetwork(file.model, "baseline", game)
    search_until(
        game, game.initial(), network, time.monotonic() + 600, replace(TIMED, simulations=64)
    )
    for line in sys.stdin:
        (moves, seconds), state = json.loads(line), game.initial()
        for action in moves:
            state = game.play(state, action)
        choice = search_until(game, state, network, time.monotonic() + seconds, settings)
        print(json.dumps([choice.action, choice.simulations, choice.value]), flush=True)
