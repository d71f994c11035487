"""Every role's metrics. They are made from its heartbeat's fields, so the two always agree."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

from broker.connection.transport import Transport
from broker.registry.directory import Directory, ModelInfo
from broker.registry.stats import ArenaStats, SelfPlayStats, TrainerStats, WorkerStats
from broker.wire.errors import AccessDenied, Disconnected, FleetError
from workers.process.histogram import ROWS, SECONDS
from workers.report.ratings import RatedPlayer

if TYPE_CHECKING:
    from workers.process.scrape import Scrape


_REDIS_SECONDS = 1.0
_LOOKS_AT_ONCE = 64
# These start at 0, since Prometheus sees no increase in a series' first value.
_ERROR_CODES = ("bad_request", "unknown_version", "overloaded", "timeout", "model_error")
_STATUSES = (200, 400, 404, 424, 429, 500, 503, 504)


def worker(scrape: "Scrape", model: str, stats: WorkerStats) -> None:
    gauge, counter = partial(scrape.gauge, model=model), partial(scrape.counter, model=model)
    gauge("serving", "Whether the model is warm and its loop runs.", stats.state == "serving")
    if stats.version is not None:
        gauge("served_version", "The version that this worker serves by default.", stats.version)
    counter("swaps", "Changes of the served version.", stats.swaps)
    counter("requests", "Requests answered, with an error or not.", stats.requests)
    counter("rows", "Rows computed.", stats.rows)
    for code, count in (dict.fromkeys(_ERROR_CODES, 0.0) | stats.errors_by_code).items():
        counter("errors", "Requests answered with an error.", count, code=code)
    scrape.histogram("batch_rows", "Rows in a batch.", stats.batch_rows, ROWS, model=model)
    for name, counts, help in (
        ("queue_wait", stats.queue_wait, "From Redis taking a request to the start of its batch."),
        ("model_time", stats.model_time, "The time that a batch takes to compute."),
    ):
        scrape.histogram(f"{name}_seconds", help, counts, SECONDS, 2, model=model)


def trainer(scrape: "Scrape", model: str, stats: TrainerStats) -> None:
    gauge, counter = partial(scrape.gauge, model=model), partial(scrape.counter, model=model)
    standby = stats.state == "standby"
    gauge("trainer_standby", "Whether it waits for its turn to train.", standby)
    if standby:
        return  # the totals go on from the folder's, so counting from 0 would show a false leap
    counter("trainer_episodes", "Episodes ever stored.", stats.episodes)
    counter("trainer_positions", "Positions ever stored.", stats.positions)
    counter("trainer_steps", "Training steps ever taken.", stats.steps)
    gauge("trainer_untrained_episodes", "Stored episodes that await a round.", stats.untrained)
    gauge("trainer_episodes_per_round", "Episodes that start a round.", stats.episodes_per_round)
    for name, loss in stats.losses.items():
        gauge("trainer_loss", "Each term's mean over the last round.", loss, loss=name)


def selfplay(scrape: "Scrape", model: str, stats: SelfPlayStats) -> None:
    counter = partial(scrape.counter, model=model)
    for result, games in stats.results.items():
        counter("selfplay_games", "Finished games, by the side that won.", games, result=result)
    counter("selfplay_positions", "Positions kept for training.", stats.positions)
    counter("selfplay_simulations", "Simulations of the search.", stats.simulations)
    waiting = bool(stats.waiting)
    scrape.gauge("selfplay_waiting", "Whether it holds back for the fleet.", waiting, model=model)


def arena(scrape: "Scrape", model: str, stats: ArenaStats, newest: RatedPlayer | None) -> None:
    gauge = partial(scrape.gauge, model=model)
    scrape.counter("arena_games", "Games played to rate or to gate.", stats.games, model=model)
    if newest and newest.version is not None:
        gauge("rated_version", "The newest version with a rating.", newest.version)
        gauge("elo", "The rating of the newest rated version.", newest.elo)
        gauge("elo_low", "The lower end of that rating's interval.", newest.low)
        gauge("elo_high", "The upper end of that rating's interval.", newest.high)


def shm(scrape: "Scrape", model: str, requests: int, fleet_seconds: float) -> None:
    scrape.counter("shm_requests", "The engine's requests answered.", requests, model=model)
    scrape.counter(
        "shm_fleet_seconds", "Time spent awaiting the fleet.", fleet_seconds, model=model
    )


def gateway(scrape: "Scrape", responses: Mapping[int, int]) -> None:
    help = "Responses over HTTP and gRPC, by HTTP's status."
    for status, count in (dict.fromkeys(_STATUSES, 0) | dict(responses)).items():
        scrape.counter("gateway_responses", help, count, status=str(status))


def grpc(scrape: "Scrape", codes: Mapping[str, int]) -> None:
    for code, count in ({"OK": 0} | dict(codes)).items():
        scrape.counter("gateway_grpc_responses", "gRPC responses.", count, code=code)


def fleet(scrape: "Scrape", transport: Transport, models: Sequence[str]) -> None:
    """Read from Redis now, so that it is true of idle, stuck and missing workers too.

    In a Cluster each model can be out of reach alone, so none waits for another.
    """
    directory = Directory(transport, _REDIS_SECONDS)
    try:
        models, is_up = models or directory.names(), True
    except FleetError:
        is_up = False
    with ThreadPoolExecutor(_LOOKS_AT_ONCE) as pool:
        looks = {model: pool.submit(directory.find, model) for model in models}
    for model, look in looks.items():
        try:
            _model(scrape, model, look.result())
        except (Disconnected, AccessDenied):
            is_up = False
        except FleetError:  # it is damaged
            _model(scrape, model, None)
    scrape.gauge("redis_up", "Whether all of Redis answered for this scrape.", is_up)


def _model(scrape: "Scrape", model: str, info: ModelInfo | None) -> None:
    gauge = partial(scrape.gauge, model=model)
    gauge("workers", "Workers that serve the model.", len(info.workers) if info else 0)
    if info:
        states = [member.status.state for member in info.members if member.role == "trainer"]
        gauge("trainers", "Trainers not on standby.", len(states) - states.count("standby"))
        gauge("backlog_requests", "Unanswered requests in Redis.", info.backlog)
        for priority, backlog in zip(("normal", "low"), info.backlogs, strict=True):
            gauge("priority_backlog_requests", "The same, by priority.", backlog, priority=priority)
        for shard in info.shards:
            own = partial(gauge, shard=str(shard.number))
            own("shard_up", "Whether the shard's server answered.", shard.backlog is not None)
            if shard.backlog is not None:
                own("shard_backlog_requests", "Unanswered requests in it.", sum(shard.backlog))
        gauge("backlog_episodes", "Episodes in Redis, not yet stored.", info.episode_backlog)
        for label in sorted({"current", "latest"} & info.labels.keys()):
            gauge(f"{label}_version", f"The version labelled {label}.", info.labels[label])
