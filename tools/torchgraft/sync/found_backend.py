"""Finds an interpreter's device for `init`, and writes a profile if none fits."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from torchgraft.backends.profile import PROFILE_FORMAT, Profile, load_profile, profile_files
from torchgraft.errors import TorchgraftError
from torchgraft.simulator.launch import backend_variables
from torchgraft.target.torchgraft_target.encoding import decode, encode
from torchgraft.target.torchgraft_target.messages import Backend, FoundDevice
from torchgraft.upstream.target import Target, ask, calling_main, find_python, inspect_target
from torchgraft.workspace.releases import spelled

_FIND = calling_main("device.finding")
# One of these is in the code of each package that adds a device to torch.
_ADDS_A_DEVICE = re.compile(
    rb"rename_privateuse1_backend|_register_device_module|_setup_privateuseone_for_python_backend"
)
_ADVICE = """\
# Written by `torchgraft init`. The manual's page on backends has more keys.
# With several cards, name the variable that hides them from a process, as in:
# visible_devices = "{}_VISIBLE_DEVICES"
"""


@dataclass(frozen=True)
class FoundBackend:
    target: Target
    name: str
    profile_text: str  # empty if a profile that is there already fits
    words: str
    compiles: bool = False  # each new shape

    @property
    def release(self) -> str:
        is_unreleased = re.match(r"[\d.]+(a|dev)", self.target.torch_version)
        return "main" if is_unreleased else spelled(self.target.version)


def _is_installed(target: Target, package: str | None) -> bool:
    top = (package or "").partition(".")[0]
    return bool(top) and any(
        (site / f"{top}{end}").exists() for site in target.paths for end in ("", ".py")
    )


def _plug_ins(target: Target) -> list[str]:
    """Returns the packages that are named after torch, and whose code adds a device to it."""
    found = set()
    for path in (path for site in target.paths for path in site.glob("*torch*")):
        name = path.name.removesuffix(".py")
        if name.isidentifier() and name not in ("torch", "torchgen", "functorch", "torchgraft"):
            files = path.rglob("*.py") if path.is_dir() else [path]
            if any(file.is_file() and _ADDS_A_DEVICE.search(file.read_bytes()) for file in files):
                found.add(name)
    return sorted(found)


def _ask(target: Target, backend: Backend) -> FoundDevice:
    variables = backend_variables(target, Profile("", backend.device_type))
    answer = ask(target.python, _FIND, encode(backend), env=variables)
    found: FoundDevice = decode(answer["found"])
    if found.problem:
        what = backend.package or "its device"
        raise TorchgraftError(f"{target.python} cannot start {what}: {found.problem}")
    return found


def _with_import(target: Target, module: str, profiles: list[Profile]) -> FoundDevice:
    """Starts the module as its profile says, if it has one. That may have to set variables first."""
    known = (each.for_target for each in profiles if each.vendor_import == module)
    found = _ask(target, next(known, Backend("", module)))
    if found.backend.device_type == "cpu":
        raise TorchgraftError(
            f"{target.python} has no device after `import {module}`. Check its driver. "
            "If it needs a call, write a profile with `start` under [calls]."
        )
    return found


def _without_import(target: Target, profiles: list[Profile]) -> FoundDevice:
    # A profile first, as torch may load its package by itself, before its variables are set.
    modules = [each.vendor_import for each in profiles if _is_installed(target, each.vendor_import)]
    if not modules:
        found = _ask(target, Backend(""))
        if found.backend.device_type != "cpu" or not (modules := [*_plug_ins(target)]):
            return found
    if len(names := sorted(set(map(str, modules)))) > 1:
        raise TorchgraftError(f"{target.python} has {' and '.join(names)}. Name one with --import.")
    return _with_import(target, names[0], profiles)


def _profile_text(found: FoundDevice, has_built_in: bool) -> str:
    backend = found.backend
    settings: dict[str, Any] = {"version": PROFILE_FORMAT.version, "extends": backend.device_type}
    if not has_built_in:
        settings |= {"extends": "cpu", "device_type": backend.device_type}
        settings |= {"collectives": found.collectives}
        settings |= {"fork_safe": False, "fork_before_start": True}
    if backend.package:
        settings["import"] = backend.package
    if backend.start:
        settings["calls"] = {"start": backend.start}
    return _ADVICE.format(backend.device_type.upper()) * (not has_built_in) + tomli_w.dumps(
        settings
    )


def find_backend(python: str, module: str, own_profiles: Path) -> FoundBackend:
    """Starts the interpreter, imports `module` or the vendor's package that it finds, and asks torch."""
    if module and not all(map(str.isidentifier, module.split("."))):
        raise TorchgraftError(f"--import {module}: give a module's name, as in torch_npu.")
    path = find_python(python)
    target = inspect_target(path.parent.resolve() / path.name if ".." in path.parts else path)
    files = profile_files(own_profiles)
    loaded = (load_profile(name, own_profiles) for name in reversed(files))  # the user's own first
    profiles = [each for each in loaded if each.is_hardware]
    found = _with_import(target, module, profiles) if module else _without_import(target, profiles)
    name = found.backend.device_type
    has = f"{target.python} has torch {target.torch_version} and"
    if name == "cpu":
        advice = "If a module adds a device to it, name that with --import."
        return FoundBackend(target, name, "", f"{has} no accelerator. The backend is cpu. {advice}")
    fitting = (p for p in profiles if p.device_type == name and module in ("", p.vendor_import))
    text = ""
    if profile := next(fitting, None):
        name = profile.name
    else:
        text = _profile_text(found, name in profile_files(None))
        if name in files and files[name].parent == own_profiles:
            raise TorchgraftError(f"{files[name]} does not fit that device. Edit it, or delete it.")
    devices = f"{found.count} {found.backend.device_type} device{'s' * (found.count != 1)}"
    return FoundBackend(
        target, name, text, f"{has} {devices}. The backend is {name}.", found.compiles
    )
