"""Finds an interpreter's device, for `init`, which has no profile yet."""

import importlib.metadata
import inspect
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import replace

import torch

from ..encoding import decode, encode
from ..errors import described
from ..messages import Backend, FoundDevice
from .adoption import takes_a_tensor
from .device import Device, torchs_accelerator

# How packages name the function that makes their device known to torch.
_REGISTERS = re.compile(r"(register|enable|init|setup|install)\w*")


def _named_device() -> str:
    """Returns the accelerator, or else a device that a plug-in has named, or else "cpu"."""
    plug_in = torch._C._get_privateuse1_backend_name()
    return torchs_accelerator() if plug_in == "privateuseone" else str(plug_in)


def _registering_calls(package: str) -> Iterator[str]:
    """Yields the calls of the package's functions that look as if they register a device."""
    for name, function in vars(sys.modules[package]).items():
        if _REGISTERS.fullmatch(name) and inspect.isfunction(function):
            try:
                inspect.signature(function).bind()
            except TypeError:
                continue
            yield f"{package}.{name}()"


def _loaded_by_torch() -> str:
    entries = importlib.metadata.entry_points(group="torch.backends")
    loaded = (each.module.partition(".")[0] for each in entries)
    return next((name for name in loaded if name in sys.modules), "")


def _find(backend: Backend) -> FoundDevice:
    Device(backend).start()
    if not backend.device_type and backend.package and not backend.start:
        calls = sorted(_registering_calls(backend.package), key=lambda call: "register" not in call)
        while calls and (_named_device() == "cpu" or not takes_a_tensor(_named_device())):
            backend = replace(backend, start=calls.pop(0))
            Device(backend).start()
    backend = replace(backend, device_type=_named_device())
    device = Device(replace(backend, start=""))
    device.start()
    if device.type != "cpu" and not device.is_present:
        return FoundDevice(backend, problem=f"torch.{device.type} says that it has no device")
    device.put(torch.zeros(1))  # which raises if the device is there in name only
    libraries = getattr(torch.distributed, "Backend", None)
    collectives = getattr(libraries, "default_device_backend_map", {}).get(device.type, "")
    own = f"torch_{device.type}"
    package = backend.package or (own if own in sys.modules else _loaded_by_torch())
    compiles = device.type != "cpu" and device.speed.compiles
    return FoundDevice(
        replace(backend, package=package), device.count(), str(collectives), compiles
    )


def main() -> None:
    """Takes what is known of the backend. Its `device_type` is empty if that is to be found."""
    backend = decode(sys.argv[1])
    try:
        found = _find(backend)
    except Exception as error:
        found = FoundDevice(backend, problem=described(error))
    print("\n" + json.dumps({"found": encode(found)}))
