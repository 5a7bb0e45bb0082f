"""What the environment asks of the simulated device."""

import os

DEVICE_TYPE = os.environ.get("TORCHGRAFT_SIM_DEVICE_TYPE", "npu")
IS_NPU, IS_XPU = DEVICE_TYPE == "npu", DEVICE_TYPE == "xpu"
DISPATCH_KEY = "XPU" if IS_XPU else "PrivateUse1"
MAX_DEVICES = 16


class SettingError(ValueError):
    """A variable or a fault that the user has to correct."""


def library_path() -> str:
    return os.environ["TORCHGRAFT_SIM_LIBRARY"]


def device_count() -> int:
    """Returns the number of the host's physical cards. A process may see fewer."""
    text = os.environ.get("TORCHGRAFT_SIM_DEVICES", "2").strip()
    if not text.isdecimal() or not 1 <= int(text) <= MAX_DEVICES:
        raise SettingError(f"TORCHGRAFT_SIM_DEVICES is {text!r}: it must be 1 to {MAX_DEVICES}")
    return int(text)


def chip() -> str:
    return os.environ.get("TORCHGRAFT_SIM_CHIP", "Ascend910B1" if IS_NPU else DEVICE_TYPE.upper())


def vendor_package() -> str | None:
    return os.environ.get("TORCHGRAFT_SIM_PACKAGE")


def collective_library() -> str:
    return os.environ.get("TORCHGRAFT_SIM_COLLECTIVES", "hccl" if IS_NPU else "")


def faults() -> list[str]:
    listed = os.environ.get("TORCHGRAFT_SIM_FAULTS", "").split(",")
    return list(filter(None, map(str.strip, listed)))
