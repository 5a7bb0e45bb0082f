"""`exec`: the target interpreter takes the place of this process."""

import os

from torchgraft.cli.command import command
from torchgraft.cli.terminal import terminal_context
from torchgraft.run.interpreter import ExecOptions, interpreter


@command(ExecOptions, ignore_unknown_options=True)
def main(options: ExecOptions) -> None:
    program, variables = interpreter(options, terminal_context())
    os.execve(program, [str(program), *options.arguments], variables)
