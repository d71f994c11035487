import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broker.wire.episodes import Episode, decode_episode, encode_episode
from broker.wire.signature import Signature, TensorSpec
from workers.games import BUILT_IN, load_game
from workers.training.window import SlidingArray, Window, symmetries_for

OUTPUTS = {"policy": TensorSpec("float32", (6,)), "value": TensorSpec("float32", (1,))}
COUNTER = Signature({"x": TensorSpec("int32", (1,))}, OUTPUTS)


def checked(signature, episode):
    return decode_episode(encode_episode("id", episode, signature), signature, 1 << 26)


def window_of(*episodes, signature=COUNTER, extras=None, symmetries=None):
    window = Window(signature, extras or {}, symmetries)
    for episode in episodes:
        window.append(checked(signature, episode))
    return window


def sample(window, rows=200):
    return window.sample(rows, np.random.default_rng(0))


def by_action(batch, row, values):
    legal = batch.legal[row]
    return dict(zip(batch.moves[row][legal].tolist(), values[row][legal].tolist(), strict=True))


def test_targets_are_normalised_over_the_legal_moves():
    policies = [([4, 1, 5], [3.0, 1.0, 0.0]), ([2], [1.0])]
    batch = sample(window_of(Episode([[0], [1]], [1, 2], [1, -1], policies, [[4, 0, 1, 4], [2]])))
    expected = [{0: 0.0, 1: 0.25, 4: 0.75}, {2: 1.0}]
    for row, (step,) in enumerate(batch.observations["x"]):
        assert by_action(batch, row, batch.policies) == expected[step]
        assert batch.moves[row] @ batch.played[row] == batch.actions[row] == step + 1
        assert batch.returns[row] == (1, -1)[step]
    assert not batch.policies[~batch.legal].any()


def test_without_policies_the_target_is_the_move_played_and_without_legal_all_are():
    bare, masked = Episode([[0]], [3], [0]), Episode([[1]], [0], [0], legal=[[0, 5]])
    batch = sample(window_of(bare, masked))
    expected = [{action: float(action == 3) for action in range(6)}, {0: 1.0, 5: 0.0}]
    for row, (which,) in enumerate(batch.observations["x"]):
        assert by_action(batch, row, batch.policies) == expected[which]
    np.testing.assert_array_equal(batch.played, batch.policies)


def test_extras_come_by_step_or_by_episode_and_are_nan_otherwise(caplog):
    given = [{"q": [0.5, 0.25]}, {"q": 7}, {"other": [1, 2]}, {"q": [1, 2, 3]}]
    episodes = [
        Episode([[2 * n], [2 * n + 1]], [0, 0], [0, 0], extras=e) for n, e in enumerate(given)
    ]
    batch = sample(window_of(*episodes, extras={"q": ()}))
    expected = np.array([0.5, 0.25, 7, 7, *[np.nan] * 4])
    np.testing.assert_array_equal(batch.extras["q"], expected[batch.observations["x"][:, 0]])
    assert "extra 'q' is ignored" in caplog.text


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 25)), min_size=1, max_size=12))
def test_samples_are_the_newest_positions_each_with_its_own_moves(rounds):
    window, total, held = window_of(), 0, 0
    for steps, keep in rounds:
        numbers = np.arange(total, total + steps)
        legal = [list(range(1 + number % 6)) for number in numbers]
        window.append(
            checked(COUNTER, Episode(numbers[:, None], numbers % 6, numbers, None, legal))
        )
        window.keep_newest(keep)
        total, held = total + steps, min(held + steps, keep)
    batch = sample(window, 1000)
    numbers = batch.observations["x"][:, 0]
    assert set(numbers) == set(range(total - held, total))
    np.testing.assert_array_equal(batch.returns, numbers)
    np.testing.assert_array_equal(batch.legal.sum(axis=1), 1 + numbers % 6)
    np.testing.assert_array_equal((batch.moves * batch.policies).sum(axis=1), numbers % 6)


def test_a_column_frees_what_was_dropped():
    column = SlidingArray(np.int64)
    for start in range(0, 100_000, 100):
        column.append(np.arange(start, start + 100))
        column.start = max(0, column.end - 1000)
    assert column[np.array([99_000, 99_999])].tolist() == [99_000, 99_999]
    assert len(column._buffer) < 2000


def signature_of(game):
    outputs = {**OUTPUTS, "policy": TensorSpec("float32", game.policy_shape)}
    return Signature({"board": TensorSpec("uint8", game.board_shape)}, outputs)


def turned_the_same_way(first, second, boards):
    """Whether one rotation or reflection takes `boards` to the pair, by numpy's own account."""
    pair = np.stack([first, second])
    sides = (boards, boards[..., ::-1])
    return any((np.rot90(s, k, (2, 3)) == pair).all() for s in sides for k in range(4))


@pytest.mark.parametrize("name", BUILT_IN)
def test_policy_targets_turn_with_the_board(name):
    """The favourite move must lead to the turned image of where it led before the turn."""
    game, random = load_game(name), np.random.default_rng(3)
    line, state = [], game.initial()
    for _ in range(4):
        line.append(int(random.choice(game.legal(state))))
        state = game.play(state, line[-1])
    legal = list(game.legal(state))
    favourite, played = legal[1], legal[-1]
    policies = [([favourite, played], [0.75, 0.25])]
    episode = Episode(game.planes(state)[None], [played], [1], policies, [legal])
    signature = signature_of(game)
    window = window_of(episode, signature=signature, symmetries=symmetries_for(game, signature))
    batch = sample(window, 100)
    assert len({board.tobytes() for board in batch.observations["board"]}) > 1

    turned_states = {}
    for symmetry in game.symmetries():  # replay the line, turned, where the start allows it
        turned = game.initial()
        if symmetry.actions[line[0]] in game.legal(turned):
            for action in line:
                turned = game.play(turned, int(symmetry.actions[action]))
            turned_states[game.planes(turned).tobytes()] = turned
    checked_rows = 0
    for row, board in enumerate(batch.observations["board"]):
        if (turned := turned_states.get(board.tobytes())) is None:
            continue
        targets = by_action(batch, row, batch.policies)
        assert sorted(targets) == sorted(game.legal(turned))
        assert targets[batch.actions[row]] == 0.25
        for before, after in (
            (favourite, max(targets, key=targets.get)),
            (played, batch.actions[row]),
        ):
            boards = np.stack([game.planes(state), game.planes(game.play(state, before))])
            assert turned_the_same_way(board, game.planes(game.play(turned, int(after))), boards)
        checked_rows += 1
    assert checked_rows >= 30


def test_a_model_with_its_own_encoding_is_not_turned():
    own = Signature(
        {"x": TensorSpec("float32", (9, 9, 9))},
        {"a": TensorSpec("float32", (1,)), "b": TensorSpec("float32", (9, 9, 18))},
    )
    assert symmetries_for(load_game("tablut"), own) is None


def test_a_flat_input_is_turned_unless_its_run_is_the_first_releases():
    game = load_game("tictactoe")
    flat = Signature({"x": TensorSpec("float32", (18,))}, signature_of(game).outputs)
    assert symmetries_for(game, flat, None) is None
    assert len(symmetries_for(game, flat, "auto")) == 8
