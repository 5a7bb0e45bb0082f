"""The environment in which a target interpreter has the backend that was asked for."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from torchgraft.backends.profile import Profile
from torchgraft.errors import TorchgraftError
from torchgraft.simulator.build import LIBRARY_NAME, build_simulator
from torchgraft.upstream.target import Target

_HERE = Path(__file__).parent
_FAULT = re.compile(r"[\w:.]+=(values|gradient|dtype|cpu|unsupported)")


@dataclass(frozen=True)
class Simulation:
    """How the simulated device differs from its defaults."""

    devices: int | None = None
    chip: str | None = None
    faults: tuple[str, ...] = ()


def with_python_path(variables: Mapping[str, str], folders: Iterable[Path]) -> dict[str, str]:
    """`variables`, with `folders` ahead of what the user has on PYTHONPATH."""
    present = variables.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
    paths = [*map(str, folders), *([present] if present else [])]
    return {**variables, "PYTHONPATH": os.pathsep.join(paths)}


def _simulator_variables(
    target: Target, profile: Profile, simulation: Simulation
) -> dict[str, str]:
    if target.has_torch_npu:
        raise TorchgraftError(
            f"{target.python} has a real torch_npu, which the simulator never replaces. "
            "Use --backend npu, or a --python without it."
        )
    for fault in simulation.faults:
        if not _FAULT.fullmatch(fault):
            raise TorchgraftError(
                f"--fault {fault}: write OP=values, OP=gradient, OP=dtype, OP=cpu or "
                "DTYPE=unsupported, as in add=values or float64=unsupported."
            )
    folder = build_simulator(target)
    settings = {
        "LIBRARY": folder / LIBRARY_NAME,
        "COLLECTIVES": profile.collectives,
        "DEVICES": simulation.devices,
        "CHIP": simulation.chip,
        "FAULTS": ",".join(simulation.faults),
    }
    variables = {f"TORCHGRAFT_SIM_{name}": str(value) for name, value in settings.items() if value}
    variables["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "1"
    return with_python_path(variables, [folder, _HERE / "target", _HERE / "stand_in"])


def backend_variables(
    target: Target, profile: Profile, simulation: Simulation | None = None
) -> dict[str, str]:
    """What to add to the environment. It builds the simulator if the profile needs it."""
    simulation = simulation or Simulation()
    variables = {}
    if profile.simulated:
        variables = _simulator_variables(target, profile, simulation)
    elif simulation != Simulation():
        raise TorchgraftError(
            f"--fault, --chip and --devices set up the simulator, not the {profile.name} backend."
        )
    elif profile.device_type == "cpu":
        # Adapted tests take any accelerator that they find.
        variables = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "CUDA_VISIBLE_DEVICES": ""}
    if (target.prefix / "conda-meta").is_dir():
        variables["CONDA_PREFIX"] = str(target.prefix)  # Inductor finds its headers by it
    return variables
