"""The `torchgraft` command. It imports only the verb that is asked for, so that it starts at once."""

import gc
import signal
import sys
from importlib import import_module
from itertools import pairwise
from typing import Any

import click

from torchgraft.errors import explained
from torchgraft.project import Project
from torchgraft.verb import Verb
from torchgraft.version import __version__

# The first word of a verb that has two, with its help.
_FAMILIES = {"api": "Validate single APIs.", "limits": "Say what a chip cannot do."}
VERBS = [each for each in vars(Project).values() if isinstance(each, Verb) and each.group]


def words_of(verb: Verb[Any]) -> list[str]:
    """Returns the verb as it is typed: `api find`, or `merge-driver`."""
    first, _, rest = verb.name.partition("_")
    return [first, rest] if first in _FAMILIES else [verb.name.replace("_", "-")]


class LazyCommand(click.Command):
    """Stands for the command in `cli/VERB.py` until that is used."""

    def __init__(self, verb: Verb[Any]) -> None:
        super().__init__(words_of(verb)[-1], help=verb.summary)
        self.verb = verb

    def load(self) -> click.Command:
        command: click.Command = import_module(f"torchgraft.cli.{self.verb.name}").main
        gc.freeze()  # what is imported stays, so no collection need look at it, nor the one at exit
        details = command.callback.__doc__
        command.help = self.verb.summary + (f"\n\n{details}" if details else "")
        return command

    def make_context(self, *arguments: Any, **keywords: Any) -> click.Context:
        return self.load().make_context(*arguments, **keywords)


class _GroupedByJob(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for group in dict.fromkeys(verb.group for verb in VERBS):
            verbs = (verb for verb in VERBS if verb.group == group)
            with formatter.section(str(group)):
                formatter.write_dl([(f"{' '.join(words_of(v)):<13}", v.summary) for v in verbs])


def _install_completion(ctx: click.Context, _: click.Parameter, is_asked: bool) -> None:
    if is_asked and not ctx.resilient_parsing:
        from torchgraft.cli.completion import install_completion

        print(f"Wrote {install_completion(ctx.command)}. Start a new shell to use it.")
        ctx.exit()


@click.group(
    cls=_GroupedByJob,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="torchgraft %(version)s", help="Print the version.")
@click.option("--debug", is_flag=True, expose_value=False, help="Show tracebacks.")
@click.option(
    "--install-completion",
    is_flag=True,
    expose_value=False,
    callback=_install_completion,
    help="Set up completion in your shell.",
)
def app() -> None:
    """Adapts PyTorch's own tests to a new accelerator, and runs them with or without one."""


_families = {name: click.Group(name, help=text) for name, text in _FAMILIES.items()}
app.commands.update(_families)
for _verb in VERBS:
    _families.get(words_of(_verb)[0], app).add_command(LazyCommand(_verb))


def _wants_json(arguments: list[str]) -> bool:
    return "--format=json" in arguments or ("--format", "json") in pairwise(arguments)


def main() -> None:
    """Runs the command. This is the one place where errors become messages and exit statuses."""
    arguments = sys.argv[1:]
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    debug = "--debug" in own
    arguments = [word for word in own if word != "--debug"] + arguments[len(own) :]
    # A job that is cancelled cleans up as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(arguments, prog_name="torchgraft")
    except Exception as error:
        if debug:
            raise
        from torchgraft.cli.output import print_json, printable

        print(f"torchgraft: {printable(explained(error))}", file=sys.stderr)
        if _wants_json(own):
            print_json({"error": explained(error)})
        sys.exit(2)
