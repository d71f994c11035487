"""`plyfleet selfplay`: one actor."""

from typing import Annotated

import typer

from workers.commands import options
from workers.commands.options import option
from workers.commands.role import role
from workers.process.monitor import Monitor

app = typer.Typer()


@app.command()
@role
def selfplay(
    monitor: Monitor,
    model: options.ModelName,
    game: options.Game = None,
    simulations: Annotated[
        int, option("--simulations", "Simulations for each move.", min=1, max=10_000)
    ] = 32,
    games: Annotated[int | None, option("--games", "Stop after this many games.", min=1)] = None,
    games_at_once: Annotated[
        int, option("--games-at-once", "Games in progress.", min=1, max=4096)
    ] = 128,
    in_flight: Annotated[
        int, option("--in-flight", "Requests to keep unanswered.", min=1, max=64)
    ] = 2,
    quick_share: Annotated[
        float,
        option("--quick-share", "Share of moves that get a short search.", min=0, max=0.99),
    ] = 0.5,
    past_share: Annotated[
        float, option("--past-share", "Share of games against a past version.", min=0, max=1)
    ] = 0.1,
    opening_moves: Annotated[
        int | None,
        option("--opening-moves", "Half the games open with up to so many random moves.", min=0),
    ] = None,
    algorithm: Annotated[
        str | None,
        option("--algorithm", "Play for alphazero or reinforce. By default for the run's own."),
    ] = None,
    seed: Annotated[int | None, option("--seed", "Seed for openings and noise.", min=0)] = None,
    timeout: Annotated[float, option("--timeout", "Seconds to wait for a reply.", min=0.1)] = 10,
    data_dir: options.DataDir = options.DEFAULT_DATA_DIR,
    redis: options.Redis = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
) -> None:
    """Play a model against itself, and send the games to its trainer."""
    from workers.process.monitor import exiting_at_once
    from workers.process.pulse import Pulse, find_hang

    with exiting_at_once(stop := monitor.stop):
        from broker import Client
        from broker.connection.transport import Transport
        from broker.registry.presence import Heartbeat
        from workers.games import load_game
        from workers.players.joining import join_run
        from workers.report import metrics
        from workers.runs.folder import ModelFolder
        from workers.search.search import compile_kernels
        from workers.selfplay.actor import Actor, await_model
        from workers.selfplay.pool import ActorSettings

        rules = load_game(game) if game else None

    plan = ActorSettings(
        simulations=simulations,
        games_at_once=games_at_once,
        in_flight=in_flight,
        quick_share=quick_share,
        past_share=past_share,
        opening_moves=opening_moves,
        games=games,
        algorithm=algorithm,
        seed=seed,
    )
    with Client(redis, namespace, timeout) as fleet, Transport(redis, namespace) as transport:
        with exiting_at_once(stop):
            transport.check_login(model)
            compile_kernels(rules or load_game("tictactoe"))  # the built-in games share theirs
        monitor.set_ready()
        if (info := await_model(fleet, model, stop)) is None:
            return
        if not (joined := join_run(transport, info, rules, ModelFolder(data_dir, model), stop)):
            return
        actor = Actor(fleet, *joined, plan, stop)
        stats = actor.totals.stats
        monitor.exports.append(lambda scrape: metrics.selfplay(scrape, model, stats()))
        heartbeat = Heartbeat(transport, model, "selfplay", lambda: stats() | {"hung": find_hang()})
        with heartbeat, Pulse("self-play"):
            actor.run()
