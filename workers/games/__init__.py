"""Games: the `Game` interface, the built-in games, and how a name finds one."""

from workers.games.game import Game
from workers.games.loading import BUILT_IN, load_game, needs_no_code
from workers.games.notation import IllegalMove
from workers.games.symmetry import Symmetry, square_symmetries

__all__ = [
    "BUILT_IN",
    "Game",
    "IllegalMove",
    "Symmetry",
    "load_game",
    "needs_no_code",
    "square_symmetries",
]
