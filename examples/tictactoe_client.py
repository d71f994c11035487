"""A game client with its own rules, which needs only the producer library.

It plays tic-tac-toe against itself, pushes the games, and tests each version that they train.

    plyfleet up --model tictactoe            # in one terminal
    python examples/tictactoe_client.py      # in another, from the same folder
"""

import argparse
import sys
import time

import numpy as np

from broker import Client, Episode, FleetError

LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))
EMPTY = (0,) * 9  # a board as the side to move sees it: 1 for its marks, -1 for the other's
TEST_GAMES = 1000

rng = np.random.default_rng(0)


def legal(board):
    return [square for square in range(9) if board[square] == 0]


def play(board, square):
    """The board after a move, as the next side sees it."""
    return tuple(-1 if at == square else -mark for at, mark in enumerate(board))


def outcome(board):
    """-1 if the side to move has lost, 0 for a draw, None while the game goes on."""
    if any(board[a] == board[b] == board[c] == -1 for a, b, c in LINES):
        return -1
    return None if 0 in board else 0


def planes(boards):
    """What the network sees: (boards, 2, 3, 3), the mover's marks and then the other's."""
    marks = np.reshape(boards, (-1, 1, 3, 3))
    return np.concatenate([marks == 1, marks == -1], axis=1).astype(np.uint8)


def look_ahead(fleet, model, boards):
    """A policy for each board that favours moves which leave the other side badly off."""
    moves = [(row, square) for row, board in enumerate(boards) for square in legal(board)]
    after = [play(boards[row], square) for row, square in moves]
    values = fleet.predict(model, planes(after))["value"][:, 0]  # one request for all the games
    policies = np.zeros((len(boards), 9))
    for move, board, value in zip(moves, after, values, strict=True):
        result = outcome(board)
        policies[move] = np.exp(-8 * (value if result is None else result))
    return policies / policies.sum(axis=1, keepdims=True)


def random_opening():
    """Up to four random moves, so that the network meets positions that good play avoids."""
    board = EMPTY
    for _ in range(rng.integers(5)):
        board = play(board, rng.choice(legal(board)))
    return board


def self_play(fleet, model, games):
    """Play many games side by side, and push each one as it ends."""
    playing = [(random_opening(), []) for _ in range(games)]
    while playing:
        policies = look_ahead(fleet, model, [board for board, _ in playing])
        unfinished = []
        for (board, steps), policy in zip(playing, policies, strict=True):
            square = rng.choice(9, p=policy)
            steps.append((board, square, policy))
            after = play(board, square)
            if outcome(after) is None:
                unfinished.append((after, steps))
            else:
                fleet.push_episode(model, as_episode(steps, -outcome(after)))
        playing = unfinished


def as_episode(steps, result):
    """`result` is the outcome for the side that moved last. Each step gets its own mover's."""
    boards, actions, policies = zip(*steps, strict=True)
    return Episode(
        observations=planes(boards),
        actions=actions,
        returns=[result * (-1) ** back for back in reversed(range(len(steps)))],
        policies=np.array(policies),
        legal=np.array(boards) == 0,
    )


def against_random(fleet, model, version):
    """The shares of games that the bare policy wins, draws and loses, half of them moving first."""
    playing = [(EMPTY, game % 2 == 0) for game in range(TEST_GAMES)]
    results = []
    while playing:
        boards = [board for board, _ in playing]
        logits = fleet.predict(model, planes(boards), version=version)["policy"]
        unfinished = []
        for (board, its_turn), row in zip(playing, logits, strict=True):
            moves = legal(board)
            after = play(board, moves[row[moves].argmax()] if its_turn else rng.choice(moves))
            result = outcome(after)
            if result is None:
                unfinished.append((after, not its_turn))
            else:
                results.append(-result if its_turn else result)
        playing = unfinished
    return [results.count(result) / TEST_GAMES for result in (1, 0, -1)]


def served_version(fleet, model):
    return fleet.predict(model, planes([EMPTY])).version


def wait_for_version_after(fleet, model, version, seconds=60):
    deadline = time.monotonic() + seconds
    while (served := served_version(fleet, model)) == version:
        if time.monotonic() > deadline:
            print("no new version yet; `plyfleet status` says why", file=sys.stderr)
            break
        time.sleep(0.1)
    return served


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--redis", help="by default, that of the `plyfleet up` running here")
    parser.add_argument("--model", default="tictactoe")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--games", type=int, default=200, help="games in each round")
    options = parser.parse_args()

    with Client(options.redis, timeout=60) as fleet:
        version = served_version(fleet, options.model)
        print("games  version  wins  draws  losses  (against a random player)")
        for rounds in range(options.rounds + 1):
            if rounds:
                self_play(fleet, options.model, options.games)
                version = wait_for_version_after(fleet, options.model, version)
            wins, draws, losses = against_random(fleet, options.model, version)
            games = rounds * options.games
            print(f"{games:5} {version:8} {wins:5.0%} {draws:6.0%} {losses:7.1%}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except FleetError as error:
        sys.exit(f"error: {error}")
