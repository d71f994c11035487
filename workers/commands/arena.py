"""`arena` and `match`: how strong is a version?"""

from typing import TYPE_CHECKING, Annotated

import typer

from workers.commands import options
from workers.commands.options import option
from workers.commands.role import role
from workers.process.monitor import Monitor

if TYPE_CHECKING:
    from workers.arena.match import Match

app = typer.Typer()

MAX_SIMULATIONS = 1_000_000
PLAYER_HELP = "A label, a version, MODEL@VERSION, an exported file, random or alphabeta:DEPTH."

Simulations = Annotated[
    int,
    option("--simulations", "For each move; 0 plays the bare policy.", min=0, max=MAX_SIMULATIONS),
]
Seed = Annotated[int | None, option("--seed", "For openings and the anchors' choices.", min=0)]


@app.command()
@role
def arena(
    monitor: Monitor,
    model: options.ModelName,
    game: options.Game = None,
    gate: Annotated[
        bool | None,
        option("--gate/--no-gate", "Store whether `current` moves only by winning a match."),
    ] = None,
    threshold: Annotated[
        float, option("--threshold", "The share of the points that passes the gate.", min=0, max=1)
    ] = 0.55,
    games: Annotated[
        int, option("--games", "In a gate match, and for a settled rating.", min=1)
    ] = 200,
    simulations: Annotated[
        int | None,
        option("--simulations", "For each move (32; 0 for REINFORCE).", min=0, max=MAX_SIMULATIONS),
    ] = None,
    share: Annotated[
        float, option("--share", "Of the machine, for all but gate matches.", min=0, max=1)
    ] = 0.05,
    seed: Seed = None,
    data_dir: options.DataDir = options.DEFAULT_DATA_DIR,
    redis: options.Redis = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
) -> None:
    """Rate a model's versions as they come, and in gated mode promote those that win."""
    from broker import Client
    from broker.connection.transport import Transport
    from workers.arena.fleet_matches import warm_up
    from workers.arena.loop import Arena, ArenaSettings
    from workers.arena.score import Gate
    from workers.games import load_game
    from workers.players.joining import join_run
    from workers.process.monitor import exiting_at_once
    from workers.report import metrics
    from workers.runs.folder import ModelFolder
    from workers.selfplay.actor import await_model

    settings = ArenaSettings(gate, Gate(threshold, games), simulations, share, seed)
    rules, stop = load_game(game) if game else None, monitor.stop
    with Client(redis, namespace=namespace) as fleet, Transport(redis, namespace) as transport:
        with exiting_at_once(stop):
            transport.check_login(model)
            warm_up(rules or load_game("tictactoe"))  # the built-in games share their kernels
        monitor.set_ready()
        info, folder = await_model(fleet, model, stop), ModelFolder(data_dir, model)
        if joined := info and join_run(transport, info, rules, folder, stop):
            rater = Arena(fleet, transport, model, joined[1], data_dir, settings, stop)
            monitor.exports.append(
                lambda scrape: metrics.arena(scrape, model, rater.stats(), rater.newest)
            )
            rater.run()


@app.command()
def match(
    player: Annotated[str, typer.Argument(help=PLAYER_HELP)],
    opponent: Annotated[str, typer.Argument(help="Another player.")],
    model: options.AnyModel = None,
    game: options.Game = None,
    games: Annotated[int, option("--games", "Half with each colour.", min=1)] = 100,
    simulations: Simulations = 128,
    opening_moves: Annotated[
        int | None, option("--opening-moves", "Random moves that start a game (up to 4).", min=0)
    ] = None,
    max_moves: Annotated[
        int | None, option("--max-moves", "A longer game is a draw (the game's cap).", min=1)
    ] = None,
    seed: Seed = 0,
    threads: options.Threads = None,
    as_json: options.Json = False,
    data_dir: options.DataDir = options.DEFAULT_DATA_DIR,
    redis: options.Redis = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
) -> None:
    """Play two players against each other, and print the first one's results."""
    import json
    import signal

    from workers.arena.match import Match
    from workers.players.loading import PlayerLoader

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its pins are removed
    with PlayerLoader(model, redis, namespace, threads or 1, data_dir=data_dir) as loader:
        rules = loader.game(game, [player, opponent])
        first, second = (loader.player(name, rules, simulations) for name in (player, opponent))
        contest = Match(rules, first, second, games, seed, opening_moves, max_moves)
        _play_with_progress(contest)
    report = {"simulations": simulations, "seed": seed, **contest.report()}
    typer.echo(json.dumps(report) if as_json else contest.summary())


def _play_with_progress(contest: "Match") -> None:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    console = Console(stderr=True)
    columns = (BarColumn(), MofNCompleteColumn(), "games {task.description}", TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as progress:
        bar = progress.add_task("", total=contest.games)
        while contest.advance():
            total = contest.score.total
            progress.update(bar, completed=total.games, description=str(total))
