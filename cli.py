"""The `plyfleet` command."""

import typer
from typer.core import TyperGroup

from workers.commands import command
from workers.options import roles, tools

COMMANDS = {
    "up": (roles.UpOptions, "workers.local.fleet:run"),
    "worker": (roles.WorkerOptions, "workers.inference.role:run"),
    "trainer": (roles.TrainerOptions, "workers.training.role:run"),
    "selfplay": (roles.SelfPlayOptions, "workers.selfplay.role:run"),
    "arena": (roles.ArenaOptions, "workers.arena.loop:run"),
    "gateway": (roles.GatewayOptions, "workers.gateway.server:run"),
    "shm": (roles.ShmOptions, "workers.bridges.shared_memory:run"),
    "status": (tools.StatusOptions, "workers.runs.survey:status"),
    "versions": (tools.VersionsOptions, "workers.runs.versions:show"),
    "promote": (tools.PromoteOptions, "workers.runs.versions:promote"),
    "publish": (tools.PublishOptions, "workers.runs.versions:publish"),
    "export": (tools.ExportOptions, "workers.runs.versions:export"),
    "remove": (tools.RemoveOptions, "workers.runs.versions:remove"),
    "episodes": (tools.EpisodesOptions, "workers.episodes.command:episodes"),
    "predict": (tools.PredictOptions, "workers.predict.command:predict"),
    "bench": (tools.BenchOptions, "workers.bench.measure:bench"),
    "match": (tools.MatchOptions, "workers.arena.terminal:match"),
    "play": (tools.PlayOptions, "workers.arena.terminal:play"),
    "compete": (tools.CompeteOptions, "workers.bridges.competitor:compete"),
}

app = typer.Typer(
    help="Serve and train neural networks for many game clients over one Redis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing rich would double the time that --help takes
)
for name, (declared, function) in COMMANDS.items():
    app.command(name)(command(name, declared, function))

# `typer cli worker` imports this file from typer's own command, which mounts an app under `run`.
_host = typer.main.get_current_context(silent=True)  # type: ignore[attr-defined]
if _host and isinstance(_host.command, TyperGroup):
    _host.command.commands.update(typer.main.get_group(app).commands)

if __name__ == "__main__":
    app(prog_name="plyfleet")
