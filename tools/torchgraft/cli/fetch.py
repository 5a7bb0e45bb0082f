"""Prints what `fetch` did."""

from dataclasses import replace

import click

from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import finish, shown
from torchgraft.cli.terminal import terminal_context
from torchgraft.upstream.fetch import Fetched, FetchOptions, fetch


def fetch_line(fetched: Fetched) -> str:
    lock = fetched.lock
    pin = lock.build or (lock.commit or lock.tree)[:12]
    state = "fetched into" if fetched.changed else "up to date in"
    return (
        f"{lock.release} ({lock.kind} {pin}) is {state} {shown(fetched.folder)}; "
        f"torch {fetched.target.torch_version} runs it"
    )


@command(FetchOptions)
@click.option("--release", "named", metavar="NAME", help="The same as RELEASE.")
@format_flag()
def main(options: FetchOptions, named: str | None, form: str) -> None:
    fetched = fetch(replace(options, release=options.release or named), terminal_context())
    patched = (
        f"  {path} differs from upstream's, by conda-forge's {', '.join(names)}"
        for path, names in fetched.patched.items()
    )
    finish(form, fetched.as_json(), [fetch_line(fetched), *patched])
