"""Makes a command from the class of a verb's options."""

import functools
from collections.abc import Callable
from dataclasses import MISSING
from typing import Any

import click
from click.core import ParameterSource

from torchgraft.options import Argument, Flag, Option, options_of, parse_options

_INTERRUPTED = 130  # as a shell reports Ctrl-C


def _parameter(option: Option, flag: Flag) -> click.Parameter:
    is_required = option.default is MISSING
    kind = option.item if option.item in (int, float) else str
    if isinstance(flag, Argument):
        shown = flag.metavar if is_required else f"[{flag.metavar}]"
        return click.Argument(
            [option.name],
            required=is_required,
            help=flag.help,
            nargs=option.count,
            metavar=shown + "..." * (option.count < 0),
        )
    names = [*option.spellings, option.name]
    if option.item is bool:
        return click.Option(names, is_flag=True, help=flag.help)
    has_default = not is_required and option.default
    return click.Option(
        names,
        type=click.Choice(option.choices) if option.choices else kind,
        required=is_required,
        help=flag.help + (f" By default {option.default}." if has_default else ""),
        metavar=flag.metavar or None,
        multiple=option.count < 0,
        nargs=max(option.count, 1),
    )


def format_flag(*more: str, help: str = "json prints one object on stdout.") -> Callable[..., Any]:
    """Gives a command `--format`, whose value its function takes as `form`."""
    choices = click.Choice(["text", "json", *more])
    return click.option("--format", "form", type=choices, default="text", help=help)


def command(kind: type[Any], **settings: Any) -> Callable[[Callable[..., None]], click.Command]:
    """Makes a command of a function that takes the options, and then any flags of its own."""
    parameters = [_parameter(each, each.flag) for each in options_of(kind) if each.flag]
    names = [each.name for each in parameters]

    def decorate(function: Callable[..., None]) -> click.Command:
        @functools.wraps(function)
        def callback(**values: Any) -> None:
            source = click.get_current_context().get_parameter_source
            taken = {name: values.pop(name) for name in names}
            given = {n: value for n, value in taken.items() if source(n) != ParameterSource.DEFAULT}
            try:
                function(parse_options(kind, given), **values)
            except KeyboardInterrupt:
                raise click.exceptions.Exit(_INTERRUPTED) from None

        return click.command(params=list(parameters), context_settings=settings)(callback)

    return decorate
