"""Games with dice, other than two sides, graded outcomes or float planes, and slips in them."""

import re

import numpy as np
import pytest

from broker import BadRequest
from tests.support.games import Darts, Nim, NimForThree, Pig, variant
from workers.games import Symmetry, load_game, trials
from workers.games.checked import CheckedGame
from workers.games.checks import check_game
from workers.games.fingerprint import fingerprint
from workers.games.outcomes import roll

ROLLING, THROWN, AIMING = ((0, 0), 0, 0, True, 1), (4, 4, 3), (9, 2, 1)


@pytest.fixture(autouse=True)
def fewer_trials(monkeypatch):
    monkeypatch.setattr(trials, "_MOST_GAMES", 40)


def slipping(base, method, position, answer):
    def slip(self, state):
        return answer if state == position else getattr(base, method)(self, state)

    return variant(base, **{method: slip})()


@pytest.mark.parametrize(
    ("base", "method", "position", "answer", "wanted"),
    [
        (Pig, "chance", ROLLING, ([11, 12], [0.5, 0.4]), "sum to 1, not to 0.9"),
        (Pig, "chance", ROLLING, ([11, 12], [0.5, np.nan]), "sum to 1, not to nan"),
        (Pig, "chance", ROLLING, ([11, 12], [1.5, -0.5]), "no probability below 0"),
        (Pig, "chance", ROLLING, ([11, 12], [1]), "a probability for each"),
        (Pig, "chance", ROLLING, ([], []), "at least one action"),
        (Pig, "chance", ROLLING, ([11, 11], [0.5, 0.5]), "different actions"),
        (Pig, "chance", ROLLING, [(11, 0.5), (12, 0.5)], "a list of integers and a list"),
        (Pig, "chance", ROLLING, {11: 0.5, 12: 0.5}, "a list of integers and a list"),
        (Darts, "chance", (None, 0, 0), ([4, 9], [1, 1]), "sum to 1, not to 2"),
        (Darts, "outcome", THROWN, 1.5, "from -1 to 1"),
        (Darts, "outcome", THROWN, np.nan, "from -1 to 1"),
        (Darts, "outcome", THROWN, [1], "from -1 to 1"),
        (Darts, "to_move", AIMING, 1, "0, a place in `sides`"),
        (Darts, "planes", AIMING, np.full((2, 1, 1), np.nan), "finite numbers"),
        (Darts, "planes", AIMING, np.full((2, 1, 1), 1e60), "finite numbers"),
        (NimForThree, "outcome", (0, 1), 1, "each of the 3 sides"),
        (NimForThree, "outcome", (0, 1), (1, -1), "each of the 3 sides"),
        (NimForThree, "outcome", (0, 1), (2, -1, -1), "each of the 3 sides"),
        (NimForThree, "outcome", (0, 1), (1, -0.5, -0.5), "graded = True"),
        (NimForThree, "to_move", (8, 1), 3, "0 or 1 or 2"),
        (Nim, "planes", (8, 1), np.full((1, 3, 4), 0.5), 'board_dtype = "float32"'),
    ],
)
def test_a_slip_is_named_with_its_method_and_position(base, method, position, answer, wanted):
    where = re.escape(f"at the position {position}; it must give")
    with pytest.raises(BadRequest, match=rf"^{method}\(\) of \w+ gave .* {where} .*{wanted}"):
        check_game(slipping(base, method, position, answer))


@pytest.mark.parametrize("base", [Pig, Darts])
def test_endless_chance_is_refused(base):
    def play(self, state, action):
        return state if self.chance(state) else base.play(self, state, action)

    game = variant(base, play=play)()
    with pytest.raises(BadRequest, match=r"^chance\(\) of \w+ .* the position \("):
        check_game(game)
    with pytest.raises(BadRequest, match="1000 times in a row"):
        roll(game, ROLLING if base is Pig else game.initial(), np.random.default_rng(0))


@pytest.mark.parametrize("sides", [(), "solo", ("ann", "ann"), (0, 1)])
def test_sides_are_different_names(sides):
    with pytest.raises(BadRequest, match="sides must be"):
        check_game(variant(sides=sides)())


def test_dice_fall_by_their_probabilities_though_these_are_rounded():
    dice = [4, 9, 10, 11], np.float32([0.6, 0.3, 0, 0.1])
    game, rng = CheckedGame(slipping(Darts, "chance", (None, 0, 0), dice)), np.random.default_rng(0)
    rolled = [roll(game, game.initial(), rng)[1][0] for _ in range(2000)]
    np.testing.assert_allclose([rolled.count(face) / 2000 for face in dice[0]], dice[1], atol=0.03)
    assert 10 not in rolled


def test_floats_travel_as_bytes_unless_they_are_needed_or_declared():
    whole = variant(planes=lambda _, state: Nim().planes(state).astype(np.float32))
    late = variant(planes=lambda _, state: np.full((1, 3, 4), 0.5 if state[0] == 1 else 0))
    games = whole, variant(whole, board_dtype=np.float32), late
    dtypes = [CheckedGame(game()).planes((9, 0)).dtype for game in games]
    assert dtypes == [np.uint8, np.float32, np.float32]
    assert fingerprint(whole()) == fingerprint(Nim())


@pytest.mark.parametrize(
    ("base", "change"),
    [
        (
            Pig,
            {"chance": lambda _, state: ([11, 12, 13], [0.25, 0.26, 0.49]) if state[3] else None},
        ),
        (Darts, {"planes": lambda _, state: Darts().planes(state) * 0.9}),
        (Darts, {"outcome": lambda _, state: (z := Darts().outcome(state)) and z * 0.9}),
        (
            NimForThree,
            {"outcome": lambda _, state: (z := NimForThree().outcome(state)) and z[::-1]},
        ),
    ],
)
def test_other_odds_fractions_or_winners_make_another_game(base, change):
    own = fingerprint(base())
    assert fingerprint(variant(base, **change)()) != own == fingerprint(CheckedGame(base()))


class Gusts(Darts):
    """Step left or right along five squares; then a gust moves you one way or the other."""

    policy_shape = (2,)

    def initial(self):
        return 2, 0, False

    def to_move(self, state):
        return 0

    def chance(self, state):
        return ([0, 1], [0.5, 0.5]) if state[2] else None

    def legal(self, state):
        return [0, 1]

    def play(self, state, action):
        return min(max(state[0] + 2 * action - 1, 0), 4), state[1] + state[2], not state[2]

    def outcome(self, state):
        return abs(state[0] - 2) / 2 if state[1] == 3 else None

    def planes(self, state):
        return np.eye(5)[state[0]].reshape(1, 1, 5) / 2

    def symmetries(self):
        return self.with_mirror(lambda action: 1 - action)


def test_a_symmetry_is_followed_through_dice_that_it_turns():
    check_game(Gusts())
    cells = np.arange(5)
    unturned = [Symmetry(cells, cells[:2]), Symmetry(cells[::-1], cells[:2])]
    for change in (
        {"symmetries": lambda _: unturned},
        {"outcome": lambda _, state: state[0] / 4 if state[1] == 3 else None},
    ):
        with pytest.raises(BadRequest, match=r"symmetries\(\)\[1\] is false"):
            check_game(variant(Gusts, **change)())


def test_a_roll_is_read_and_a_state_with_no_board_is_shown():
    game = CheckedGame(Pig())
    assert game.parse_move(ROLLING, "12") == 12
    assert game.render(ROLLING) == str(ROLLING)
    assert Darts().render(AIMING) == str(AIMING)


@pytest.mark.parametrize(
    "own",
    [
        {"chance": 0.3},
        {"chance": lambda _, row, column: 0.5},
        {"graded": lambda _, state: "well"},
        {"state_array": lambda _, state: np.array(state)},
    ],
)
def test_members_of_a_games_own_declare_nothing(own, caplog):
    game = load_game(variant(**own))
    assert fingerprint(game) == fingerprint(Nim())
    assert game.parse_move(game.initial(), "2") == 2
    assert game.state_array([game.initial()], 1).observe(np.zeros(1, np.int32)).offsets[1] == 3
    assert ("has no dice" in caplog.text) == ("chance" in own)


def test_rolls_have_names_of_their_own():
    with pytest.raises(BadRequest, match=r"^format_move\(\) gave .* a name of its own"):
        check_game(variant(Pig, format_move=lambda _, state, action: "hold" * (action == 1))())
