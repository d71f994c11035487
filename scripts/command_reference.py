"""Prints docs/commands.md from the commands' own help. `make docs` runs it."""

import inspect
import re
from collections import defaultdict
from collections.abc import Iterator

import typer

from cli import app

COMMANDS = typer.main.get_group(app).commands
OPENING = """\
<!-- Written by `make docs`. Edit workers/options instead. -->
# Commands

Run `plyfleet COMMAND`, or `typer cli COMMAND` in a clone. Each option also has a variable, which
the command line overrides: `--max-batch` is `PLYFLEET_MAX_BATCH`, for every command that has it.
Put a URL with a password in `PLYFLEET_REDIS`, where `ps` does not show it.

The exit status is 0 when a command is done, or a role is stopped by SIGTERM or Ctrl-C. It is 1
after a failure, which a line that starts with `error:` explains, and 2 for a bad command line.

Defaults are in brackets. Options that several commands have are
[described once](#shared-options)."""


def flag(option) -> str:
    return "/".join(option.opts + option.secondary_opts)


def usage(parameter) -> str:
    if parameter.param_type_name == "argument":
        name = parameter.name.upper()
        return parameter.metavar or (name if parameter.required else f"[{name}]")
    shown, _ = parameter.get_help_record(typer.Context(COMMANDS["up"]))
    choices = re.search(r"<(\S*\|\S*)>", shown)
    value = parameter.metavar or (choices[1] if choices else "")
    return f"{flag(parameter)} {value}".strip()


def line(parameter) -> str:
    text, default = prose(parameter.help), parameter.default
    if default is not None and default is not False:
        shown = "on" if default is True else str(default).removesuffix(".0")
        text = f"{text.removesuffix('.')} ({shown})."
    return f"- `{usage(parameter)}`: {text}"


def prose(text: str) -> str:
    """Help is plain text, in which Markdown would make a dash of an option's hyphens."""
    return re.sub(r"(?<![`\w])(--\w[\w-]*|PLYFLEET_\w+)", r"`\1`", inspect.cleandoc(text))


def paragraphs() -> Iterator[str]:
    users = defaultdict(set)
    for name, command in COMMANDS.items():
        for parameter in command.params:
            if parameter.param_type_name == "option" and not parameter.required:
                users[line(parameter)].add(name)
    roles = next(names for text, names in users.items() if text.startswith("- `--metrics-port"))
    # `up` has its own meaning for --redis.
    everywhere = [text for text, names in users.items() if names >= COMMANDS.keys() - {"up"}]
    of_roles = [text for text, names in users.items() if names == roles]
    shared = [text for text in users if len(users[text]) > 1 and text not in everywhere + of_roles]

    yield OPENING
    for name, command in COMMANDS.items():
        given = [p for p in command.params if p.required or p.param_type_name == "argument"]
        yield f"## {name}"
        yield f"`{' '.join(['plyfleet', name, *map(usage, given)])}`"
        yield prose(command.help)
        own = [p for p in command.params if p.param_type_name == "argument"]
        own += [p for p in command.params if users.get(line(p)) == {name}]
        if own:
            yield "\n".join(map(line, own))
        if also := [f"`{flag(p)}`" for p in command.params if line(p) in shared]:
            yield f"It also takes {', '.join(also)}."
    yield "## Shared options"
    for title, lines in {"Every command": everywhere, "Every role": of_roles}.items():
        yield f"{title} takes these:"
        yield "\n".join(lines)
    yield "The commands above say which of these they take:"
    yield "\n".join(sorted(shared))


if __name__ == "__main__":
    print("\n\n".join(paragraphs()))
