"""Which devices there are, and which is current."""

import os
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch

from .. import settings
from ..limits import limit
from ..native import library

__all__ = [
    "_exchange_device",
    "_is_in_bad_fork",
    "_lazy_call",
    "_lazy_init",
    "_maybe_exchange_device",
    "can_device_access_peer",
    "current_device",
    "device",
    "device_count",
    "device_of",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "init",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "kernel_launches",
    "set_device",
    "synchronize",
]

DeviceLike: TypeAlias = torch.device | str | int | None
_STARTED, _FORKED = 1, 2  # as in start.cpp


class DeviceProperties(NamedTuple):
    name: str
    total_memory: int
    multi_processor_count: int


def index_of(device: DeviceLike) -> int:
    device = getattr(device, "idx", device)  # as CUDA does, it takes the context manager too
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != settings.DEVICE_TYPE:
            raise ValueError(f"Expected a {settings.DEVICE_TYPE} device, but got: {device}")
        device = device.index
    return current_device() if device is None else int(device)


def existing_index(device: DeviceLike) -> int:
    index = index_of(device)
    if not 0 <= index < (count := device_count()):
        raise RuntimeError(f"invalid device ordinal: {index}, and there are {count} devices")
    return index


def is_available() -> bool:
    return device_count() > 0


def is_initialized() -> bool:
    return bool(library.sim_runtime_state() == _STARTED)


def init() -> None:
    """Starts the device, as any use of it does too."""
    if not library.sim_start():
        raise RuntimeError(
            "Cannot re-initialize {0} in forked subprocess. To use {0} with multiprocessing, "
            "you must use the 'spawn' start method".format(settings.DEVICE_TYPE.upper())
        )


_lazy_init = init


def _lazy_call(call: Callable[[], object], **options: Any) -> None:
    call()


def _is_in_bad_fork() -> bool:
    return bool(library.sim_runtime_state() == _FORKED)


def is_bf16_supported(including_emulation: bool = True) -> bool:
    init()
    return True


def device_count() -> int:
    return int(library.sim_device_count())


def current_device() -> int:
    init()
    return int(torch._C._accelerator_hooks_get_current_device())


def set_device(device: DeviceLike) -> None:
    _exchange_device(index_of(device))


def _exchange_device(index: int) -> int:
    return -1 if index < 0 else int(torch._C._accelerator_hooks_exchange_device(index))


_maybe_exchange_device = _exchange_device


def synchronize(device: DeviceLike = None) -> None:
    init()
    existing_index(device)


def can_device_access_peer(device: DeviceLike, peer_device: DeviceLike) -> bool:
    return existing_index(device) != existing_index(peer_device)


def get_device_properties(device: DeviceLike = None) -> DeviceProperties:
    init()
    existing_index(device)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return DeviceProperties(settings.chip(), memory, os.cpu_count() or 1)


def get_device_name(device: DeviceLike = None) -> str:
    return get_device_properties(device).name


def get_device_capability(device: DeviceLike = None) -> tuple[int, int] | None:
    """Returns None, or what a variable supplies. As in torch_npu, every call warns."""
    if not settings.IS_NPU:
        raise limit(f"the capability of a {settings.DEVICE_TYPE} device is not known")
    given = re.fullmatch(r"(\d+)\.(\d+)", os.environ.get("TORCH_NPU_DEVICE_CAPABILITY", ""))
    warnings.warn(
        "An NPU has no compute capability. The answer is None, unless "
        "TORCH_NPU_DEVICE_CAPABILITY gives one, as in 8.0.",
        stacklevel=2,
    )
    return (int(given[1]), int(given[2])) if given else None


def kernel_launches() -> int:
    """Counts the kernels and pinned allocations of all devices. Only the simulator has this."""
    return int(library.sim_kernel_launches())


class device:
    """Makes a device current inside a `with` block. A negative index changes nothing."""

    def __init__(self, device: DeviceLike) -> None:
        self.idx = index_of(device)
        self.prev_idx = -1

    def __enter__(self) -> None:
        self.prev_idx = _exchange_device(self.idx)

    def __exit__(self, *error: object) -> None:
        _exchange_device(self.prev_idx)


class device_of(device):
    def __init__(self, obj: Any) -> None:
        super().__init__(obj.device if obj.device.type == settings.DEVICE_TYPE else -1)
