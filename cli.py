"""The `plyfleet` command."""

import typer
from typer.core import TyperGroup

from workers.commands import (
    arena,
    bench,
    gateway,
    play,
    predict,
    selfplay,
    shm,
    status,
    trainer,
    up,
    versions,
    worker,
)
from workers.commands.failures import explaining

_ROLES = (up, worker, trainer, selfplay, arena, gateway, shm)
_TOOLS = (status, versions, predict, bench, play)

app = typer.Typer(
    help="Serve and train neural networks for many game clients over one Redis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing rich would double the time that --help takes
)
for family in (*_ROLES, *_TOOLS):
    for command in family.app.registered_commands:
        command.callback = command.callback and explaining(command.callback)
    app.add_typer(family.app)

# `typer cli worker` imports this file from typer's own command, which mounts an app under `run`.
_host = typer.main.get_current_context(silent=True)  # type: ignore[attr-defined]
if _host and isinstance(_host.command, TyperGroup):
    _host.command.commands.update(typer.main.get_group(app).commands)

if __name__ == "__main__":
    app(prog_name="plyfleet")
