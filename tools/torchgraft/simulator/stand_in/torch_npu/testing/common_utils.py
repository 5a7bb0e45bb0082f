"""Inputs and gates for the vendor's style of test."""

from __future__ import annotations

import functools
import unittest
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torchgraft_sim import npu


def get_npu_device() -> str:
    return f"npu:{npu.current_device()}"


def create_common_tensor(
    item: Sequence[Any], minValue: float, maxValue: float, device: str | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Equal random tensors on the CPU and the device. `item` is (numpy dtype, format, shape)."""
    numbers = np.random.uniform(minValue, maxValue, size=item[2])
    on_cpu = torch.from_numpy(np.asarray(numbers, dtype=item[0]))
    return on_cpu, on_cpu.to(device or get_npu_device())


class SupportedDevices:
    """Skips a test unless the chip is of one of these families, such as "Ascend910B"."""

    def __init__(self, supported_devices: Sequence[str]) -> None:
        self.supported_devices = tuple(supported_devices)

    def __call__(self, test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def gated(*args: Any, **kwargs: Any) -> Any:
            chip = npu.get_device_name()
            if not chip.startswith(self.supported_devices):
                raise unittest.SkipTest(f"needs {' or '.join(self.supported_devices)}, not {chip}")
            return test(*args, **kwargs)

        return gated
