"""Makes upstream's tests find a device that torch does not offer them by itself.

They look for a device module, for `torch.accelerator`, and for a base class of device tests.
"""

import os
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

# A torch that lacks one of these was built without it, or has no driver for it.
_TORCHS_OWN = ("cuda", "mps", "xpu", "mtia", "hpu")
_TEST_BASES = "TORCH_TEST_DEVICES"
# Upstream's helpers cannot do without these. What else a module lacks is for the tests to find.
_OF_A_MODULE = {"is_available": lambda: True, "device_count": lambda: 1, "current_device": int}


def takes_a_tensor(device_type: str) -> bool:
    """Tries a copy. That starts the device, which autograd must know before its first backward pass."""
    try:
        torch.zeros(1, device="cpu").to(device_type)
    except Exception:
        return False
    return True


def _add_module(device_type: str) -> None:
    module: Any = ModuleType(f"torch.{device_type}")
    vars(module).update(_OF_A_MODULE)
    # Such a device computes a tensor when its values are asked for, so nothing can be read early.
    module.synchronize = lambda device=None: None
    module.manual_seed_all, module._is_in_bad_fork = (lambda seed: None), bool
    torch._register_device_module(device_type, module)


def _pose_as_accelerator(device_type: str) -> None:
    module: Any = getattr(torch, device_type)
    accelerator: Any = torch.accelerator
    accelerator.current_accelerator = lambda check_available=False: torch.device(device_type)
    accelerator.current_device_index = module.current_device
    if hasattr(module, "synchronize"):
        accelerator.synchronize = module.synchronize


def hide_accelerator() -> bool:
    """Keeps tests on the CPU beside a device that no variable hides. Returns whether there is one."""
    found = torch.accelerator.current_accelerator(check_available=True)
    if found:
        accelerator: Any = torch.accelerator
        accelerator.current_accelerator = lambda check_available=False: None
        torch.get_device_module(found).is_available = bool
        os.environ["PYTORCH_TESTING_DEVICE_ONLY_FOR"] = "cpu"
    return bool(found)


def use_base_class(file: str) -> None:
    """Has device tests derive from the `TEST_CLASS` of that file, or without one from a plain class."""
    own = str(Path(__file__).with_name("base_class.py"))
    files = dict.fromkeys([own, *os.environ.get(_TEST_BASES, "").split(":")])
    os.environ.update({_TEST_BASES: ":".join(filter(None, files)), "TORCHGRAFT_TEST_BASE": file})


def adopt(device_type: str) -> list[str]:
    """Supplies what the backend lacks, and returns the names of that. An absent device gets nothing."""
    if not device_type or device_type in _TORCHS_OWN:
        return []
    is_plug_in = torch._C._get_privateuse1_backend_name() == device_type
    supplied = []
    if not hasattr(torch, device_type):
        if not (is_plug_in or takes_a_tensor(device_type)):
            return []
        _add_module(device_type)
        supplied.append(f"torch.{device_type}")
    module = getattr(torch, device_type)
    for name, function in _OF_A_MODULE.items():
        if not hasattr(module, name):
            setattr(module, name, function)
            supplied.append(f"torch.{device_type}.{name}")
    found = torch.accelerator.current_accelerator()
    if module.is_available() and getattr(found, "type", "") != device_type:
        _pose_as_accelerator(device_type)
        supplied.append("torch.accelerator")
    if not is_plug_in:
        use_base_class("")
        supplied.append("a base class")
    return supplied
