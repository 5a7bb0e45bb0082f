import os
from typing import Annotated

from typer import Argument

from torchgraft.cli import options
from torchgraft.cli.output import working


def execute(
    arguments: Annotated[
        list[str] | None, Argument(metavar="PYTHON_ARGUMENT", help="As in: -- script.py")
    ] = None,
    release: options.Release = None,
    python: options.Python = None,
    backend: options.Backend = None,
    faults: options.Faults = None,
    chip: options.Chip = None,
    devices: options.Devices = None,
) -> None:
    """Start the target interpreter in the backend's environment."""
    from torchgraft.simulator.launch import Simulation, backend_variables
    from torchgraft.workflows.running import choose_profile, choose_target
    from torchgraft.workspace.layout import Workspace

    workspace = Workspace.find()
    with working("preparing the interpreter"):
        target = choose_target(workspace, release, python)
        simulation = Simulation(devices, chip, tuple(faults or ()))
        variables = backend_variables(target, choose_profile(workspace, backend), simulation)
    os.execve(target.python, [target.python, *(arguments or ())], os.environ | variables)
