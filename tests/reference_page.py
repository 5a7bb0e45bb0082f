"""Prints docs/reference.md: the commands from their own help, and the methods of `Project`."""

import enum
import inspect
import typing

import typer

from torchgraft import Project
from torchgraft.cli.main import app


def commands(group=None, prefix=""):
    group = group or typer.main.get_command(app)
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def flags(command):
    return [each for each in command.params if each.opts[0].startswith("-")]


def methods():
    return [(name, each) for name, each in vars(Project).items() if not name.startswith("_")]


def choices(command, flag):
    hint = typing.get_type_hints(inspect.unwrap(command.callback))[flag.name]
    kinds = [kind for kind in (hint, *typing.get_args(hint)) if isinstance(kind, enum.EnumType)]
    return [member.value for kind in kinds for member in kind]


def _flag_row(command, flag):
    value = "" if flag.is_flag else "|".join(choices(command, flag)) or flag.metavar
    spelled = f"{', '.join(flag.opts)} {value}".strip().replace("|", "\\|")
    return f"| `{spelled}` | {flag.help} |"


def _argument(argument):
    return (argument.metavar if argument.required else f"[{argument.metavar}]") + "…" * (
        argument.nargs < 0
    )


def page():
    yield from (
        "# Reference",
        "",
        "`torchgraft VERB --help` says the same. `--debug` works with every verb.",
    )
    for name, command in commands():
        arguments = [_argument(each) for each in command.params if each not in flags(command)]
        yield from (
            "",
            f"## {' '.join([name, *arguments])}".replace("[", "\\["),
            "",
            " ".join(command.help.split()),
        )
        yield from (
            "",
            "| flag | |",
            "|---|---|",
            *(_flag_row(command, flag) for flag in flags(command)),
        )
    yield from ("", "## From Python", "")
    yield "These are the methods of `torchgraft.Project`. [Scripting](python.md) shows how to use them."
    yield from ("", "| method | does |", "|---|---|")
    for name, method in methods():
        parameters = list(inspect.signature(method).parameters.values())[1:]
        plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
        signature = str(plain).replace("=None", "").replace("=False", "").replace("=''", "")
        yield f"| `{name}{signature}` | {' '.join(method.__doc__.split())} |"


if __name__ == "__main__":
    print("\n".join(page()))
