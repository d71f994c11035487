"""The commands `match` and `play`."""

import json
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from broker import BadRequest
from workers.arena.human import HumanGame
from workers.arena.match import Match
from workers.games import Game
from workers.games.records import Record
from workers.options.tools import MatchOptions, PlayOptions
from workers.players.loading import PlayerLoader
from workers.players.players import NetworkPlayer, find_anchor
from workers.process.durable import using_disk

_ORDINALS = ("first", "second", "third", "fourth")


def match(options: MatchOptions) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its pins are removed
    names, seed = [options.player, options.opponent], options.seed
    own, other = options.simulations, options.opponent_simulations
    other = own if other is None else other
    with _loader(options, options.threads or 1) as loader:
        game = loader.game(options.game, names)
        first, second = (
            loader.player(name, game, simulations)
            for name, simulations in zip(names, (own, other), strict=True)
        )
        for player in (first, second):
            if own != other and isinstance(player, NetworkPlayer):
                player.name += f" ({player.simulations} simulations)"
        save = loader.enter_context(_saving(options.save)) if options.save else None
        limits = (options.opening_moves, options.max_moves)
        contest = Match(game, first, second, options.games, seed, *limits, save)
        _play_with_progress(contest)
    report = {"simulations": own, "opponent_simulations": other, "seed": seed, **contest.report()}
    print(json.dumps(report) if options.as_json else contest.summary())


def play(options: PlayOptions) -> None:
    if options.evaluation and find_anchor(options.player):
        raise BadRequest(f"--evaluation needs a network, and {options.player} is an anchor")
    with _loader(options, 1) as loader:
        game = loader.game(options.game, [options.player])
        side, rng = find_side(game, options.side), np.random.default_rng(options.seed)
        opponent = loader.player(options.player, game, options.simulations, follow=True)
        HumanGame(game, opponent, side, rng, evaluates=options.evaluation).play()


def _loader(options: MatchOptions | PlayOptions, threads: int) -> PlayerLoader:
    place = (options.redis, options.namespace)
    return PlayerLoader(
        options.model,
        *place,
        threads,
        data_dir=options.data_dir,
        redis_first=options.redis_first,
        planes=options.planes,
    )


@contextmanager
def _saving(path: Path) -> Iterator[Callable[[Record], None]]:
    """Each game is added as it ends, so a match that is stopped keeps what it has played."""
    path, start = path.expanduser(), ""
    if path.is_dir():
        raise BadRequest(f"--save takes a file, and {path} is a folder")
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as kept:
            if not kept.read(64).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
                raise BadRequest(f"{path} holds something other than games; --save to another file")
            kept.seek(-1, os.SEEK_END)
            start = "" if kept.read() == b"\n" else "\n"
    with using_disk(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a", encoding="utf-8")

    def save(record: Record) -> None:
        with using_disk(path.parent):
            print(record.to_json(), file=file, flush=True)

    with file:
        file.write(start)
        yield save


def _play_with_progress(contest: Match) -> None:
    console = Console(stderr=True)
    columns = (BarColumn(), MofNCompleteColumn(), "games {task.description}", TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as progress:
        bar = progress.add_task("", total=contest.games)
        while contest.advance():
            total = contest.score.total
            progress.update(bar, completed=total.games, description=str(total))


def find_side(game: Game[Any], text: str) -> int:
    """Its index, for a side's own name or for `first`, `second` and so on."""
    for names in (game.sides, _ORDINALS[: len(game.sides)]):
        lowered = [name.lower() for name in names]
        if text.lower() in lowered:
            return lowered.index(text.lower())
    raise BadRequest(f"{game.name} has no side {text!r}; choose {' or '.join(game.sides)}")
