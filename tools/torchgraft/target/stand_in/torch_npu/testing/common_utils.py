"""Inputs and gates for the vendor's style of test."""

import functools
import os
import unittest
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torchgraft_sim import npu


def get_npu_device() -> str:
    return f"npu:{os.environ.get('SET_NPU_DEVICE', 0)}"


def set_npu_device() -> str:
    npu.set_device(device := get_npu_device())
    return device


def is_iterable(obj: Any) -> bool:
    return bool(np.iterable(obj))


def create_common_tensor(
    item: Sequence[Any], minValue: float, maxValue: float, device: str | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns equal random tensors on the CPU and the device. `item` is (numpy dtype, format, shape)."""
    on_cpu = torch.from_numpy(np.random.uniform(minValue, maxValue, item[2]).astype(item[0]))
    return on_cpu, on_cpu.to(device or get_npu_device())


def _family(chip: str) -> str:
    lengths = {"Ascend910_": 12, "Ascend950": 9}
    return chip[: next((n for start, n in lengths.items() if chip.startswith(start)), 10)]


class SupportedDevices:
    """Skips a test unless the chip's family is listed. "Ascend910B" is one; "Ascend910" is not."""

    def __init__(self, supported_devices: Sequence[str]) -> None:
        self.supported_devices = supported_devices

    def __call__(self, test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def gated(*args: Any, **kwargs: Any) -> Any:
            family = _family(npu.get_device_name(0))
            if family not in self.supported_devices:
                raise unittest.SkipTest(f"needs one of {self.supported_devices}, not {family}")
            return test(*args, **kwargs)

        return gated


class SkipIfNotGteCANNVersion:
    """Skips nothing: the simulator has no CANN, and stands for the newest."""

    def __init__(self, base_version: str, module: str = "CANN") -> None:
        self.base_version, self.module = base_version, module

    def __call__(self, test: Callable[..., Any]) -> Callable[..., Any]:
        return test
