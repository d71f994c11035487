"""`play` and `compete`: a player against a person, or at a tournament's referee."""

from typing import Annotated

import typer

from workers.commands import options
from workers.commands.arena import MAX_SIMULATIONS, PLAYER_HELP, Seed, Simulations
from workers.commands.options import option

app = typer.Typer()

PlayerName = Annotated[str, option("--player", PLAYER_HELP)]

_LONGEST_CLOCK = 86_400
_CONNECT_SECONDS = 30
_MOST_USEFUL_THREADS = 4  # for the few dozen leaves that one tree gives at a time


@app.command()
def play(
    model: options.AnyModel = None,
    player: PlayerName = "current",
    side: Annotated[str, option("--side", "Yours: first, second, or a colour.")] = "first",
    game: options.Game = None,
    simulations: Simulations = 800,
    seed: Seed = None,
    data_dir: options.DataDir = options.DEFAULT_DATA_DIR,
    redis: options.Redis = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
) -> None:
    """Play a game in the terminal."""
    import numpy as np

    from workers.arena.terminal import find_side, play_person
    from workers.players.loading import PlayerLoader

    with PlayerLoader(model, redis, namespace, data_dir=data_dir) as loader:
        rules = loader.game(game, [player])
        own = find_side(rules, side)
        opponent = loader.player(player, rules, simulations, follow=True)
        play_person(rules, opponent, own, np.random.default_rng(seed))


@app.command()
def compete(
    role: Annotated[str, typer.Argument(help="White or Black.")],
    seconds: Annotated[float, typer.Argument(help="The time for a move.")],
    host: Annotated[str, typer.Argument(help="The referee's address.")],
    player: PlayerName = "current",
    model: options.ModelName = "tablut",
    port: Annotated[
        int | None, option("--port", "By default 5800 for White, 5801 for Black.", min=1, max=65535)
    ] = None,
    name: Annotated[str, option("--name", "What the referee calls this player.")] = "plyfleet",
    simulations: Annotated[
        int,
        option("--simulations", "The most for a move; bounds memory.", min=0, max=MAX_SIMULATIONS),
    ] = 500_000,
    threads: options.Threads = None,
    data_dir: options.DataDir = options.DEFAULT_DATA_DIR,
    redis: options.Redis = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
) -> None:
    """Play one game of Tablut at the Bologna tournament's referee."""
    from contextlib import closing

    from broker import BadRequest
    from workers.arena.terminal import find_side
    from workers.bridges.competitor import Competitor
    from workers.bridges.referee import PORTS, Referee
    from workers.games import load_game
    from workers.players.loading import PlayerLoader
    from workers.process.cores import available_cores

    game = load_game("tablut")
    side = find_side(game, role)
    if not 0 < seconds <= _LONGEST_CLOCK:
        raise BadRequest(f"SECONDS must be above 0 and at most {_LONGEST_CLOCK}, not {seconds}")
    threads = threads or min(available_cores(), _MOST_USEFUL_THREADS)
    # A short timeout leaves most of the clock to alpha-beta when the fleet is silent.
    with PlayerLoader(model, redis, namespace, threads, min(seconds / 3, 3.0), data_dir) as loader:
        competitor = Competitor(
            lambda: loader.player(player, game, 32, follow=True), seconds, simulations
        )
        competitor.warm_up()  # the referee waits minutes for a connection, but not for a move
        with closing(Referee(host, port or PORTS[side], _CONNECT_SECONDS)) as referee:
            referee.introduce(name)
            outcome = competitor.play(referee, side)
    if outcome is None:
        typer.echo("The referee hung up with no result, as it does when a side runs out of time.")
    else:
        winner = game.sides[outcome < 0].capitalize()
        typer.echo(f"{winner} wins." if outcome else "It is a draw.")
