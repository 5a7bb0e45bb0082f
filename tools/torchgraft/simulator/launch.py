"""The environment in which a target interpreter has the backend that was asked for."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from torchgraft.backends.accelerator import Accelerator
from torchgraft.backends.capabilities import Capability, capability_variables
from torchgraft.backends.profile import Profile, load_profile
from torchgraft.errors import TorchgraftError
from torchgraft.simulator.build import LIBRARY_NAME, build_simulator
from torchgraft.target.torchgraft_target.encoding import encode
from torchgraft.target.torchgraft_target.messages import BACKEND_VARIABLE
from torchgraft.upstream.target import TARGET_CODE, Target, ask
from torchgraft.workspace.cache import cache_folder, cache_key

_OP_FAULTS = (
    "values",
    "gradient",
    "dtype",
    "cpu",
    "unsupported",
    "fallback",
    "crash",
    "strided",
    "precision",
    "tail",
    "input",
    "overrun",
    "silent",
)
_FAULT = re.compile(rf"[\w:.]+=({'|'.join(_OP_FAULTS)}|error|hang)(@[\w:.-]+)*")
_AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"
_VISIBLE_DEVICES = "ASCEND_RT_VISIBLE_DEVICES"
_MAX_DEVICES = 16
# torch reads these names as devices of its own, so no plug-in can take them.
_TORCHS_OWN = re.compile(
    "cuda|hip|hpu|ideep|ipu|fpga|lazy|maia|mkldnn|mps|mtia|open[cg]l|ve|vulkan|xla"
)
_LOAD = """
import json
from torchgraft_sim.settings import SettingError
answer = {}
try:
    import torch
    answer["devices"] = torch.accelerator.device_count()
except Exception as error:
    error = error.__cause__ or error  # torch wraps what a backend raises
    kind = "setting" if isinstance(error, SettingError) else "error"
    answer[kind] = str(error) if kind == "setting" else f"{type(error).__name__}: {error}"
print(json.dumps(answer))
"""
_LOADS_BY_ITSELF = """
import importlib.metadata, json
backends = importlib.metadata.entry_points(group="torch.backends")
print(json.dumps({"loads": "torchgraft_sim" in backends.names}))
"""


@dataclass(frozen=True)
class Simulation:
    """How the simulated device differs from its defaults."""

    devices: int | None = None
    chip: str | None = None
    faults: tuple[str, ...] = ()


def simulated_as(device: Accelerator) -> Profile | None:
    """Returns the simulator's profile under a device's names, or None if it cannot take them."""
    profile = load_profile("sim")
    if device.device_type == profile.device_type:
        return profile
    if _TORCHS_OWN.fullmatch(device.device_type):
        return None
    lacking = {each: False for each in Capability if each in device.missing_dtypes}
    return replace(
        profile,
        device_type=device.device_type,
        module=f"torch.{device.device_type}",
        vendor_import=device.package,
        collectives=device.collectives,
        capabilities={Capability.INDUCTOR: True, Capability.TRITON: False} | lacking,
    )


def with_python_path(variables: Mapping[str, str], folders: Iterable[Path]) -> dict[str, str]:
    """Returns `variables`, with `folders` ahead of what the user has on PYTHONPATH."""
    present = variables.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
    paths = [*map(str, folders), *([present] if present else [])]
    return {**variables, "PYTHONPATH": os.pathsep.join(paths)}


def load_simulator(target: Target, variables: Mapping[str, str]) -> int:
    """Loads it in a process of its own, and returns the number of its devices."""
    answer = ask(target.python, _LOAD, env=variables)
    if "setting" in answer:
        raise TorchgraftError(answer["setting"])
    if "error" in answer:
        raise TorchgraftError(
            f"The simulated NPU does not load with torch {target.torch_version}:\n"
            f"{answer['error']}\nTry another --python, or run on the CPU with --backend cpu."
        )
    return int(answer["devices"])


def is_simulated(target: Target, profile: Profile) -> bool:
    """Returns whether the device is the simulator, which may load under another backend's name."""
    if not profile.is_hardware:
        return profile.simulated
    return bool(ask(target.python, _LOADS_BY_ITSELF)["loads"])


def _check_settings(target: Target, variables: Mapping[str, str]) -> None:
    # Only torch knows its ops and dtypes. It is slow to start, so it is asked once.
    settings = {
        name: value
        for name, value in sorted({**os.environ, **variables}.items())
        if name in ("TORCHGRAFT_SIM_LIBRARY", "TORCHGRAFT_SIM_DEVICES", "TORCHGRAFT_SIM_FAULTS")
    }
    accepted = cache_folder("simulator-settings") / cache_key(settings)
    if not accepted.exists():
        load_simulator(target, variables)
        with contextlib.suppress(OSError):  # a read-only cache only stays slow
            accepted.touch()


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
                f"--fault {fault}: write OP=KIND or OP:DTYPE=KIND, as in add=values or "
                f"add:float16=crash. KIND is one of {', '.join(_OP_FAULTS)}. "
                "A trigger may follow, as in add=values@offset. "
                "There are also DTYPE=unsupported, and npu:CARD=values, =error or =hang."
            )
    folder = build_simulator(target, for_xpu=profile.device_type == "xpu")
    settings = {
        "LIBRARY": folder / LIBRARY_NAME,
        "COLLECTIVES": profile.collectives,
        "DEVICES": simulation.devices,
        "CHIP": simulation.chip,
        "FAULTS": ",".join(simulation.faults),
    }
    if profile.device_type != "npu":
        settings |= {"DEVICE_TYPE": profile.device_type, "PACKAGE": profile.vendor_import}
    variables = {f"TORCHGRAFT_SIM_{name}": str(value) for name, value in settings.items() if value}
    if _AUTOLOAD in os.environ:  # it is on by default, and upstream's tests notice if it is set
        variables[_AUTOLOAD] = "1"
    if _VISIBLE_DEVICES in os.environ:  # it was meant for real cards
        variables[_VISIBLE_DEVICES] = ",".join(map(str, range(simulation.devices or _MAX_DEVICES)))
    return with_python_path(variables, [folder, TARGET_CODE / "stand_in"])


def _profile_variables(profile: Profile, blocking: bool) -> dict[str, str]:
    stated = profile.variables
    return {
        BACKEND_VARIABLE: encode(profile.for_target),
        **{name: os.environ.get(name, value) for name, value in stated.default.items()},
        **stated.always,
        **(stated.blocking if blocking else {}),
        **capability_variables(profile.capabilities),
    }


def backend_variables(
    target: Target,
    profile: Profile,
    simulation: Simulation | None = None,
    *,
    check: bool = True,
    blocking: bool = False,
) -> dict[str, str]:
    """Returns what to add to the environment. It builds the simulator if the profile needs it.

    The `check` that it loads imports torch. A caller that does so anyway can wait for a failure.
    With `blocking`, each op is to end before the next begins, so that an error is its own op's.
    """
    simulation = simulation or Simulation()
    variables = {}
    if profile.simulated:
        variables = _simulator_variables(target, profile, simulation)
        if check:
            _check_settings(target, variables)
    elif simulation != Simulation():
        raise TorchgraftError(
            f"--fault, --chip and --devices set up the simulator, not the {profile.name} backend."
        )
    elif profile.device_type == "cpu":
        # Adapted tests take any accelerator that they find.
        variables = {_AUTOLOAD: "0", "CUDA_VISIBLE_DEVICES": ""}
    variables |= _profile_variables(profile, blocking)
    if conda := target.conda_prefix:
        variables["CONDA_PREFIX"] = str(conda)  # Inductor finds its headers by it
    return variables
