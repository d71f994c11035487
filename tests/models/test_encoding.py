"""Networks with their planes first, last or flat, and their policies either way round."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from broker import BadRequest, TensorSpec
from broker.wire.episodes import decode_episode
from broker.wire.signature import Signature
from tests.models.builders import onnx_file
from tests.support.serving import FactorySource
from workers import Model
from workers.games import load_game
from workers.models.encoding import Encoding
from workers.players.local import LocalNetwork
from workers.players.opening import Networks
from workers.players.remote import RemoteNetwork
from workers.search.evaluation import Leaves
from workers.selfplay.actor import Actor
from workers.selfplay.pool import ActorSettings

TABLUT = load_game("tablut")
FIRST, LAST, FLAT = (4, 9, 9), (9, 9, 4), (324,)


def signature(board, policy, **more):
    outputs = {"p": policy, "v": (1,), **more}
    specs = {name: TensorSpec("float32", shape) for name, shape in outputs.items()}
    return Signature({"x": TensorSpec("float32", board)}, specs)


def network(board, policy, planes):
    class Network(Model):
        """A move's logit is its kind, and 100 times the number of the planes set at its square."""

        inputs, outputs = signature(board, policy).inputs, signature(board, policy).outputs

        def __init__(self, weights=b""):
            pass

        def predict(self, batch):
            last = board == LAST or planes == "last"
            x = batch["x"].reshape(-1, *(LAST if last else FIRST))
            logits = (x if last else np.moveaxis(x, 1, -1)) @ np.float32([100, 200, 400, 800])
            logits = logits[..., None] + np.arange(32, dtype="f4")
            logits = np.moveaxis(logits, -1, 1) if policy[0] == 32 else logits
            return {"p": logits.reshape(-1, *policy), "v": np.zeros((len(x), 1), "f4")}

    return Network


LAYOUTS = [
    (LAST, (9, 9, 32), "auto"),
    (LAST, (2592,), None),
    (FIRST, (32, 9, 9), "first"),
    (FIRST, (9, 9, 32), "auto"),
    (LAST, (32, 9, 9), "auto"),
    (FLAT, (32, 9, 9), "first"),
    (FLAT, (2592,), "last"),
]


def position():
    state = TABLUT.play(TABLUT.initial(), int(TABLUT.legal(TABLUT.initial())[1]))
    planes, legal = TABLUT.planes(state), np.int32(TABLUT.legal(state))
    logits = ([100, 200, 400, 800] @ planes.reshape(4, 81))[legal // 32] + legal % 32
    return Leaves(planes[None], np.int32([0, len(legal)]), legal), logits


@pytest.mark.parametrize(("board", "policy", "planes"), LAYOUTS)
def test_each_move_gets_the_logit_of_its_own_square_however_it_is_turned(board, policy, planes):
    model, (leaves, expected) = network(board, policy, planes)(), position()
    local = LocalNetwork(model, "m", TABLUT, planes=planes)
    np.testing.assert_array_equal(local(leaves).logits, expected)
    encoding = Encoding(TABLUT, "m", signature(board, policy), planes)
    boards, entries = encoding.boards(leaves.planes), encoding.entries(leaves.actions)
    np.testing.assert_array_equal(encoding.planes(boards), leaves.planes)
    np.testing.assert_array_equal(encoding.actions(entries), leaves.actions)
    for own, turn in zip(TABLUT.symmetries(), encoding.symmetries(), strict=True):
        logits = model.predict({"x": boards.take(turn.board)[None]})["p"].take(
            turn.actions[entries]
        )
        kinds = own.actions[leaves.actions] % 32
        np.testing.assert_array_equal(logits, expected // 100 * 100 + kinds)


@pytest.mark.parametrize(("board", "policy", "planes"), [LAYOUTS[2], LAYOUTS[-1]])
def test_self_play_asks_and_stores_in_the_networks_terms(
    server, fleet, serve, board, policy, planes
):
    source = FactorySource("m", network(board, policy, planes))
    source.manifest = replace(source.manifest, planes="auto")
    serve([source], given={"planes": planes})
    info, (leaves, expected) = fleet.info("m"), position()
    answer = RemoteNetwork(fleet, info, TABLUT)(leaves).result()
    np.testing.assert_array_equal(answer.logits, expected)
    plan = ActorSettings(games=1, simulations=1, quick_share=0, opening_moves=0, seed=0)
    Actor(fleet, info, TABLUT, plan, threading.Event()).run()
    ((_, fields),) = server.redis.xrange("plyfleet:{m}:episodes")
    episode = decode_episode(max(fields.values(), key=len), info.signature, 1 << 30)
    logits = source.factory().predict(episode.observations)["p"].reshape(len(episode.actions), -1)
    for moves in (episode.legal, episode.policies):  # every move starts from a piece
        assert (logits[moves.row_numbers(), moves.indices] >= 100).all()
    assert episode.legal.to_dense(2592)[np.arange(len(logits)), episode.actions].all()


def test_a_file_from_elsewhere_is_told_where_its_planes_are(tmp_path):
    graph = """net (float[N, 324] x) => (float[N, 2592] policy, float[N, 1] value) {
        policy = Concat<axis = 1>(x, x, x, x, x, x, x, x)
        value = ReduceMean<axes = [1]>(x)
    }"""
    file, (leaves, _) = onnx_file(tmp_path / "net.onnx", graph), position()
    with Networks(None, None, "plyfleet", planes="last") as networks:
        answer = networks.evaluator(file, TABLUT).exact(leaves).result()
    board = np.moveaxis(leaves.planes, 1, -1).ravel()
    np.testing.assert_array_equal(answer.logits, board[leaves.actions % 324])


@pytest.mark.parametrize("planes", [None, "auto"])
@pytest.mark.parametrize("board", [FIRST, FLAT])
def test_a_policy_that_the_first_release_read_flat_stays_flat(board, planes, caplog):
    actions = np.arange(2592)
    encoding = Encoding(TABLUT, f"flat{len(board)}", signature(board, (32, 9, 9)), planes)
    assert (encoding.entries(actions) == actions).all()
    assert ("--planes first" in caplog.text) == bool(planes)


class Cube:
    name, board_shape, sides = "cube", (3, 3, 3), ("a", "b", "c")
    policy_shape, policy_size, actions_per_square = (27,), 27, 3


def test_shapes_that_do_not_say_are_planes_first_with_one_warning(caplog):
    cube, planes = signature((3, 3, 3), (3, 3, 3)), np.arange(27).reshape(1, 3, 3, 3)
    for told, second, entry in (
        (None, 1, 1),
        *[("auto", 1, 1)] * 2,
        ("first", 1, 9),
        ("last", 9, 1),
    ):
        encoding = Encoding(Cube(), "m", cube, told)
        assert (encoding.boards(planes).flat[1], encoding.entries(np.array(1))) == (second, entry)
    assert caplog.text.count("--planes last") == 1


@pytest.mark.parametrize(
    ("board", "planes", "message"),
    [
        ((9, 4, 9), "auto", r"\(4, 9, 9\), \(9, 9, 4\) or \(324,\)"),
        (LAST, "first", "--planes last"),
    ],
)
def test_planes_are_never_scrambled(board, planes, message):
    with pytest.raises(BadRequest, match=message):
        Encoding(TABLUT, "m", signature(board, (2592,)), planes)


def test_the_other_sides_values_are_passed_on(fleet, serve):
    class Network(Model):
        inputs = signature((27,), (27,)).inputs
        outputs = signature((27,), (27,), other_values=(2,)).outputs

        def predict(self, batch):
            x = batch["x"]
            return {"p": x, "v": x[:, :1], "other_values": x[:, 1:3]}

    serve("m", lambda _: Network())
    leaves = Leaves(np.arange(27, dtype="u1").reshape(1, 3, 3, 3), np.int32([0, 1]), np.int32([5]))
    remote = RemoteNetwork(fleet, fleet.info("m"), Cube())
    for answer in (remote(leaves).result(), LocalNetwork(Network(), "m", Cube())(leaves)):
        assert (answer.logits.tolist(), answer.others.tolist()) == ([5], [[1, 2]])
