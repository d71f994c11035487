"""Sound games, each with a habit that a check could mistake for a fault."""

import copy
from functools import cached_property

import numpy as np

from tests.support.games import Nim
from workers.games import Game, Symmetry, square_symmetries
from workers.games.tictactoe import TicTacToe

DIRECTIONS = [(r, c) for r in (-1, 0, 1) for c in (-1, 0, 1) if r or c]


class Othello(Game):
    """A pass move, arrays in the state, a start that half of the symmetries move, and NumPy's
    numbers for answers."""

    size, policy_shape, max_moves = 4, (17,), 40

    def initial(self):
        board, middle = np.zeros((self.size, self.size), np.int8), self.size // 2
        board[middle - 1 : middle + 1, middle - 1 : middle + 1] = [[-1, 1], [1, -1]]
        return board, np.int8(1), 0

    def flips(self, board, own, square):
        row, column, found = *divmod(square, self.size), []
        for down, right in DIRECTIONS if not board[row, column] else ():
            line, r, c = [], row + down, column + right
            while 0 <= r < self.size and 0 <= c < self.size and board[r, c]:
                if board[r, c] == own:
                    found += line
                    break
                line.append(r * self.size + c)
                r, c = r + down, c + right
        return found

    def to_move(self, state):
        return state[1] < 0

    def legal(self, state):
        squares = range(self.size**2)
        return np.array([s for s in squares if self.flips(*state[:2], s)] or [len(squares)])

    def play(self, state, action):
        board, own, passes = copy.deepcopy(state)
        if action == board.size:
            return board, -own, passes + 1
        board.flat[[action, *self.flips(board, own, action)]] = own
        return board, -own, 0

    def outcome(self, state):
        return np.sign(state[0].sum(dtype=float)) if state[2] == 2 else None

    def planes(self, state):
        return np.array([state[0] == state[1], state[0] == -state[1]], np.float32)

    def symmetries(self):
        return square_symmetries(self.board_shape, lambda to: np.append(to, len(to)))


class Sowing(Game):
    """Extra turns, and a state of lists in a dict."""

    policy_shape, max_moves = (4,), 100

    def initial(self):
        return {"pits": [3, 3, 3, 3, 0] * 2, "side": 0}

    def to_move(self, state):
        return state["side"]

    def legal(self, state):
        return {pit for pit in range(4) if state["pits"][5 * state["side"] + pit]}

    def play(self, state, action):
        pits, side = list(state["pits"]), state["side"]
        at = 5 * side + action
        seeds, pits[at] = pits[at], 0
        for step in range(1, seeds + 1):
            pits[(at + step) % 10] += 1
        return {"pits": pits, "side": side if (at + seeds) % 10 == 5 * side + 4 else 1 - side}

    def outcome(self, state):
        return None if self.legal(state) else int(np.sign(self.material(state)))

    def material(self, state):
        return sum(state["pits"][:5]) - sum(state["pits"][5:])

    def planes(self, state):
        return [np.roll(state["pits"], 5 * state["side"]).reshape(2, 5).tolist()]


class Pile:
    def __init__(self, left, side):
        self.left, self.side = left, side

    def __getitem__(self, index):
        return (self.left, self.side)[index]

    @cached_property
    def moves(self):
        return list(range(min(3, self.left)))


class Thrifty(Nim):
    """Its states have no equality and cache their moves; it counts calls and reuses a buffer."""

    def __init__(self):
        self.calls, self.buffer = 0, np.zeros((1, 3, 4), np.uint8)

    def initial(self):
        return Pile(self.pile, 0)

    def legal(self, state):
        return state.moves

    def play(self, state, action):
        self.calls += 1
        return Pile(*super().play(state, action))

    def planes(self, state):
        self.buffer[:] = super().planes(state)
        return self.buffer


class Ring(Game):
    """It never ends. The planes hide which step is barred, and the mirror moves the start."""

    policy_shape, max_moves = (4,), 10**9
    steps = (-2, -1, 1, 2)

    def initial(self):
        return 0, None, 0

    def to_move(self, state):
        return state[2]

    def legal(self, state):
        return tuple(n for n, step in enumerate(self.steps) if -step != state[1])

    def play(self, state, action):
        return (state[0] + self.steps[action]) % 6, self.steps[action], 1 - state[2]

    def outcome(self, state):
        return None

    def planes(self, state):
        return (np.arange(6) == state[0]).reshape(1, 1, 6)

    def symmetries(self):
        return self.with_mirror(lambda action: 3 - action)


class Heaps(Game):
    """Symmetries that are no turn of a board, as lists."""

    policy_shape, max_moves = (3, 3), 9

    def initial(self):
        return (3, 3, 2), 0

    def to_move(self, state):
        return state[1]

    def legal(self, state):
        return [3 * heap + n for heap, size in enumerate(state[0]) for n in range(size)]

    def play(self, state, action):
        heaps = list(state[0])
        heaps[action // 3] -= action % 3 + 1
        return tuple(heaps), 1 - state[1]

    def outcome(self, state):
        return None if any(state[0]) else 2 * state[1] - 1

    def planes(self, state):
        return np.arange(3) < np.reshape(state[0], (1, 3, 1))

    def symmetries(self):
        cells = np.arange(9).reshape(3, 3)
        turns = [np.roll(cells, n, 0)[::way].ravel() for way in (1, -1) for n in range(3)]
        return [Symmetry(turn.tolist(), np.argsort(turn).tolist()) for turn in turns]


class Misere(TicTacToe):
    """A built-in game with one rule changed: three in a row loses."""

    def outcome(self, state):
        return (outcome := super().outcome(state)) and -outcome
