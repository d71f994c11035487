"""Games in the terminal: a match between two players, or a person against one."""

import json
import signal
from collections.abc import Callable
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from broker import BadRequest
from workers.arena.match import Match
from workers.games import Game, IllegalMove
from workers.options.tools import MatchOptions, PlayOptions
from workers.players.loading import PlayerLoader
from workers.players.players import Strategy


def match(options: MatchOptions) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its pins are removed
    names, seed = [options.player, options.opponent], options.seed
    with _loader(options, options.threads or 1) as loader:
        game = loader.game(options.game, names)
        first, second = (loader.player(name, game, options.simulations) for name in names)
        limits = (options.opening_moves, options.max_moves)
        contest = Match(game, first, second, options.games, seed, *limits)
        _play_with_progress(contest)
    report = {"simulations": options.simulations, "seed": seed, **contest.report()}
    print(json.dumps(report) if options.as_json else contest.summary())


def play(options: PlayOptions) -> None:
    with _loader(options, 1) as loader:
        game = loader.game(options.game, [options.player])
        side = find_side(game, options.side)
        opponent = loader.player(options.player, game, options.simulations, follow=True)
        play_person(game, opponent, side, np.random.default_rng(options.seed))


def _loader(options: MatchOptions | PlayOptions, threads: int) -> PlayerLoader:
    place = (options.redis, options.namespace)
    return PlayerLoader(
        options.model, *place, threads, data_dir=options.data_dir, redis_first=options.redis_first
    )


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
    """0 or 1, for a side's own name or for `first` or `second`."""
    for names in (game.sides, ("first", "second")):
        lowered = [name.lower() for name in names]
        if text.lower() in lowered:
            return lowered.index(text.lower())
    raise BadRequest(f"{game.name} has no side {text!r}; choose {' or '.join(game.sides)}")


def play_person(
    game: Game[Any],
    opponent: Strategy,
    side: int,
    rng: np.random.Generator,
    ask: Callable[[str], str] = input,
) -> None:
    """One game, in which the person has `side`. It is a draw at the move cap."""
    print(f"You are {game.sides[side]}, against {opponent.name}. Type a move, moves, undo or quit.")
    states = [game.initial()]
    while (outcome := game.outcome(states[-1])) is None:
        state, moves_left = states[-1], game.max_moves - (len(states) - 1)
        if not moves_left:
            print(f"The game has reached its cap of {game.max_moves} moves.")
            outcome = 0
            break
        if game.to_move(state) != side:
            [action] = opponent.moves(game, [state], rng, [moves_left])
            print(f"{game.sides[1 - side]} plays {game.format_move(state, action)}")
            states.append(game.play(state, action))
        elif not _take_turn(game, states, ask):
            print("The game is left unfinished.")
            return
    verdicts = {1: "You win.", 0: "It is a draw.", -1: "You lose."}
    print(f"\n{game.render(states[-1])}\n\n{verdicts[-outcome if side else outcome]}")


def _take_turn(game: Game[Any], states: list[Any], ask: Callable[[str], str]) -> bool:
    """Ask until `states` has gained a move or lost some. False if the person leaves."""
    state, side = states[-1], game.to_move(states[-1])
    own_turns = [n for n, earlier in enumerate(states[:-1]) if game.to_move(earlier) == side]
    print(f"\n{game.render(state)}\n")
    while True:
        try:
            text = ask(f"{game.sides[side]}> ").strip()
        except (EOFError, KeyboardInterrupt):
            print()
            return False
        except UnicodeDecodeError:
            print("that is not text")
            continue
        match text.lower():
            case "quit":
                return False
            case "moves" | "help" | "?":
                print(" ".join(game.format_move(state, action) for action in game.legal(state)))
            case "undo" if own_turns:
                del states[own_turns[-1] + 1 :]
                return True
            case "undo":
                print("there is no move to take back")
            case _:
                try:
                    states.append(game.play(state, game.parse_move(state, text)))
                    return True
                except IllegalMove as error:
                    print(error)
