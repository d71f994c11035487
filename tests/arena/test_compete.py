"""`compete` against a mock referee on a private loopback port."""

import json
import logging
import os
import socket
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from broker import BadRequest, TensorSpec, Unavailable
from tests.support.waiting import wait_until
from workers import Player
from workers.bridges.competitor import Competitor
from workers.bridges.referee import Referee
from workers.games import load_game
from workers.models.model import Model
from workers.players.evaluators import Evaluator
from workers.players.loading import PlayerLoader
from workers.players.players import find_anchor
from workers.search.search import indifferent

GAME = load_game("tablut")
CELLS = {".": "EMPTY", "W": "WHITE", "B": "BLACK", "K": "KING"}
RESULTS = {1: "WHITEWIN", 0: "DRAW", -1: "BLACKWIN"}


class MockReferee:
    """Like the real one, it refuses a move that is illegal or not there within `seconds`."""

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(200)
        self.port, self.state = self.listener.getsockname()[1], GAME.initial()
        self.rng = np.random.default_rng(0)

    def accept(self, seconds):
        self.link, _ = self.listener.accept()
        self.link.settimeout(seconds)
        return self.read()

    def read(self):
        size = int.from_bytes(self.link.recv(4, socket.MSG_WAITALL))
        return json.loads(self.link.recv(size, socket.MSG_WAITALL))

    def write(self, body):
        for part in (len(body).to_bytes(4), body[:9], body[9:]):
            self.link.sendall(part)

    def announce(self, turn=None):
        board = [[CELLS[symbol] for symbol in row] for row in GAME.rows(self.state)]
        board[4][4] = board[4][4].replace("EMPTY", "THRONE")
        turn = turn or GAME.sides[GAME.to_move(self.state)].upper()
        self.write(json.dumps({"board": board, "turn": turn}).encode())

    def take_move(self):
        self.announce()
        move = self.read()
        assert move["turn"] == GAME.sides[GAME.to_move(self.state)].upper()
        text = f"{move['from']}-{move['to']}"
        self.state = GAME.play(self.state, GAME.parse_move(self.state, text))
        return text

    def play(self, side, plies):
        """Random moves for the other side."""
        for _ in range(plies):
            if GAME.outcome(self.state) is not None:
                return
            if GAME.to_move(self.state) == side:
                self.take_move()
            else:
                self.announce()
                self.state = GAME.play(self.state, self.rng.choice(GAME.legal(self.state)))


class Flat(Model):
    inputs = {"board": TensorSpec("uint8", (4, 9, 9))}
    outputs = {"policy": TensorSpec("float32", (2592,)), "value": TensorSpec("float32", (1,))}

    def predict(self, batch):
        rows = len(batch["board"])
        return {name: np.zeros((rows, *s.shape), np.float32) for name, s in self.outputs.items()}


@pytest.fixture
def mock():
    referee = MockReferee()
    yield referee
    referee.listener.close()
    if hasattr(referee, "link"):
        referee.link.close()


@pytest.fixture
def seat(mock, caplog):
    """Starts a competitor on a thread. The referee's clock is longer, for a busy machine."""
    caplog.set_level(logging.INFO, "workers.bridges")

    def start(find_player, side, seconds, warm=True):
        def compete():
            competitor = Competitor(find_player, seconds, 200)
            if warm:
                competitor.warm_up()
            with closing(Referee("127.0.0.1", mock.port, 0)) as referee:
                referee.introduce("test")
                return competitor.play(referee, side)

        outcome = ThreadPoolExecutor(1).submit(compete)
        assert mock.accept(seconds + 20) == "test"
        return outcome

    return start


def reasons(caplog):
    return [r.args[1] for r in caplog.records if r.msg == "%s (%s)"]


def test_a_file_wins_a_whole_game(plyfleet, mock, exported):
    options = ("--port", mock.port, "--player", exported("tablut"), "--simulations", 64)
    player = plyfleet.start("compete", "bLACK", 10, "127.0.0.1", "--threads", 1, *options)
    assert mock.accept(30) == "plyfleet"
    mock.play(1, 400)
    mock.announce(RESULTS[GAME.outcome(mock.state)])
    assert player.wait() == 0
    assert "64 simulations" in player.log
    assert "Black wins." in player.log.splitlines()


def test_a_cold_start_with_no_fleet_moves_in_time(plyfleet, mock, tmp_path):
    cold = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "nothing-compiled")}
    options = ("--port", mock.port, "--redis", f"unix://{tmp_path}/absent")
    player = plyfleet.start("compete", "white", 1, "127.0.0.1", *options, env=cold)
    mock.accept(3)
    mock.play(0, 3)
    mock.link.close()
    assert player.wait() == 0
    assert player.log.count("(alpha-beta") == 2
    assert "hung up" in player.log


def test_alphabeta_plays_only_while_there_is_no_search(seat, mock, serve, server, caplog):
    serve("tablut", lambda weights: Flat(), game="tablut")
    with PlayerLoader("tablut", server.url, "plyfleet", timeout=0.3) as loader:
        outcome = seat(lambda: loader.open("current", GAME), 0, 1.0)
        with server.frozen():
            mock.play(0, 2)
        mock.play(0, 6)
        mock.announce("DRAW")
        assert outcome.result(60) == 0
    by_search = [not reason.startswith("alpha-beta") for reason in reasons(caplog)]
    assert not by_search[0]
    assert any(by_search[1:])


def test_a_network_that_hangs_holds_up_no_move(seat, mock, caplog):
    hanging = Player.of(GAME, Evaluator("hanging", lambda leaves: Future()))
    outcome = seat(lambda: hanging, 1, 0.3, warm=False)
    mock.play(1, 4)
    mock.announce("WHITEWIN")
    assert outcome.result(60) == 1
    assert [reason.startswith("alpha-beta") for reason in reasons(caplog)] == [True, True]


def test_it_keeps_its_tree_and_thinks_on_the_opponents_time(seat, mock, caplog):
    rows = []

    def counting(leaves):
        rows.append(len(leaves.planes))
        return indifferent(leaves)

    with Player.of(GAME, Evaluator("", counting), ponder=True) as player:
        outcome = seat(lambda: player, 0, 60)
        mock.take_move()
        wait_until(lambda: sum(rows) > 5000)
        mock.play(0, 2)
        mock.announce("DRAW")
        assert outcome.result(60) == 0
    assert player.last.simulations == 200
    assert sum(move.visits for move in player.last.moves) > 220


def test_it_tracks_repetition_and_takes_the_draw_when_behind(seat, mock):
    outcome = seat(lambda: find_anchor("alphabeta:2"), 1, 20)
    rows = [".........", ".B.......", *["........."] * 2, "...WKW...", *["........."] * 4]
    mock.state = GAME.from_board(rows, 0)
    mock.announce()
    mock.announce()  # as after an illegal move that is forgiven
    mock.state = GAME.from_board(
        [".........", ".........", ".B.......", *rows[3:]], 1, [mock.state]
    )
    assert mock.take_move() == "b3-b2"
    mock.announce(RESULTS[GAME.outcome(mock.state)])
    assert outcome.result(60) == 0


@pytest.mark.parametrize("body", [b"not JSON at all", b'{"board": 3, "turn": "WHITE"}'])
def test_a_frame_that_is_no_state_is_explained(seat, mock, body):
    outcome = seat(lambda: find_anchor("random"), 0, 1)
    mock.write(body)
    with pytest.raises(Unavailable, match="no Tablut state"):
        outcome.result(60)


def test_mistakes_are_reported_before_connecting(mock):
    with pytest.raises(BadRequest, match="depth"):
        Competitor(lambda: find_anchor("alphabeta:0"), 1, 1).warm_up()
    mock.listener.close()
    with pytest.raises(Unavailable, match="cannot reach a referee"):
        Referee("127.0.0.1", mock.port, 0)
