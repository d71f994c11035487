"""The last lines of `up`: what was learnt, and what to type next."""

import shlex
from collections.abc import Iterator, Sequence

from broker.wire.keys import DEFAULT_NAMESPACE
from workers.options.roles import UpOptions
from workers.process.logs import printable
from workers.report.observer import Report
from workers.report.remedies import folder_option, program


def parting_words(options: UpOptions, where: str, reports: Sequence[Report]) -> Iterator[str]:
    """Nothing, if no trainer has had an episode. where: the address of Redis."""
    commands, place = {}, folder_option(options.data_dir)
    if options.redis:
        place += ["--redis", where]
    if options.namespace != DEFAULT_NAMESPACE:
        place += ["--namespace", options.namespace]
    trained = [(r, t) for r in reports if (t := r.snapshot.trainer) and (t.steps or t.episodes)]
    for report, trainer in trained:
        now = report.snapshot
        yield (
            f"{now.model} has trained {trainer.steps:,.0f} steps on {trainer.episodes:,.0f} "
            f"episodes, and is kept in {options.data_dir / now.model}"
        )
        if options.selfplay and not options.no_arena:
            yield printable(f"  learning: {report.learning}")
        if now.game:
            commands[f"to play {now.model}"] = ["play", "--model", now.model]
    if not trained:
        return
    models = [word for report in reports for word in ("--model", report.snapshot.model)]
    roles = ["--selfplay"] * options.selfplay + ["--gateway"] * options.gateway
    for purpose, words in (commands | {"to train further": ["up", *models, *roles]}).items():
        yield f"{purpose}:  {shlex.join([program(), *words, *place])}"
