"""The actor as a process."""

from dataclasses import fields

from broker import Client
from broker.connection.transport import Transport
from broker.registry.presence import Heartbeat
from workers.options.roles import SelfPlayOptions
from workers.players.joining import join_run
from workers.process.monitor import Monitor
from workers.process.pulse import Pulse
from workers.report import metrics
from workers.report.remedies import Start, post_start
from workers.search.search import compile_kernels
from workers.selfplay.actor import Actor
from workers.selfplay.pool import ActorSettings


def run(options: SelfPlayOptions, monitor: Monitor) -> None:
    model, place = options.model, (options.redis, options.namespace)
    plan = ActorSettings(**{f.name: getattr(options, f.name) for f in fields(ActorSettings)})
    with Client(*place, options.timeout) as fleet, Transport(*place) as transport:
        if not (joined := join_run(transport, options, monitor, compile_kernels)):
            return
        if options.game:
            post_start(transport, model, "selfplay", Start(game=options.game))
        actor = Actor(fleet, *joined, plan, monitor.stop)
        stats = actor.totals.stats
        monitor.exports.append(lambda scrape: metrics.selfplay(scrape, model, stats()))
        heartbeat = Heartbeat(transport, model, "selfplay", stats)
        with heartbeat, Pulse("self-play"):
            actor.run()
