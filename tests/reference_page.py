"""Prints docs/reference.md: the commands from their own help, and the methods of `Project`."""

import inspect

import click

from torchgraft import Project
from torchgraft.cli.main import VERBS, LazyCommand, words_of


def commands():
    return [(" ".join(words_of(verb)), LazyCommand(verb).load()) for verb in VERBS]


def flags(command):
    return [each for each in command.params if each.opts[0].startswith("-")]


def methods():
    return [(name, getattr(Project, name)) for name in vars(Project) if not name.startswith("_")]


def choices(flag):
    return flag.type.choices if isinstance(flag.type, click.Choice) else ()


def _flag_row(flag):
    value = "" if flag.is_flag else "|".join(choices(flag)) or flag.metavar
    spelled = f"{', '.join(flag.opts)} {value}".strip().replace("|", "\\|")
    return f"| `{spelled}` | {flag.help} |"


def page():
    yield from (
        "# Reference",
        "",
        "`torchgraft VERB --help` says the same. `--debug` works with every verb.",
    )
    for name, command in commands():
        arguments = [
            each.metavar.replace("...", "…")
            for each in command.params
            if each not in flags(command)
        ]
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
            *(_flag_row(flag) for flag in flags(command)),
        )
    yield from ("", "## From Python", "")
    yield "These are the methods of `torchgraft.Project`. [Scripting](python.md) shows how to use them."
    yield from ("", "| method | does |", "|---|---|")
    for name, method in methods():
        parameters = list(inspect.signature(method).parameters.values())[1:]
        plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
        signature = (
            str(plain)
            .replace("=None", "")
            .replace("=False", "")
            .replace("=''", "")
            .replace("=()", "")
        )
        yield f"| `{name}{signature}` | {' '.join(method.__doc__.split())} |"


if __name__ == "__main__":
    print("\n".join(page()))
