"""`exec`: starts the target interpreter in the backend's environment."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from torchgraft import flags
from torchgraft.options import Argument
from torchgraft.run.preparing import choose_profile, choose_target
from torchgraft.simulator.launch import Simulation, backend_variables
from torchgraft.workspace.context import Context


@dataclass(frozen=True, kw_only=True)
class InterpreterOptions:
    release: flags.Release = None
    python: flags.Python = None
    backend: flags.Backend = None
    faults: flags.Faults = ()
    chip: flags.Chip = None
    devices: flags.Devices = None


@dataclass(frozen=True, kw_only=True)
class ExecOptions(InterpreterOptions):
    arguments: Annotated[tuple[str, ...], Argument("As in: -- script.py", "PYTHON_ARGUMENT")] = ()


def interpreter(options: InterpreterOptions, context: Context) -> tuple[Path, dict[str, str]]:
    simulation = Simulation(options.devices, options.chip, options.faults)
    with context.listener.working("preparing the interpreter"):
        target = choose_target(context.workspace, options.release, options.python)
        profile = choose_profile(context.workspace, options.backend)
        return target.python, os.environ | backend_variables(target, profile, simulation)


def execute(options: ExecOptions, context: Context) -> int:
    """Returns the interpreter's exit status."""
    program, variables = interpreter(options, context)
    return subprocess.run([program, *options.arguments], env=variables, check=False).returncode
