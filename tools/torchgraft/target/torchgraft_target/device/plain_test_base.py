"""The base class of device tests, for a device that torch has none for.

Upstream runs this file by its path, with the names of `common_device_type` defined.
"""

from typing import Any

import torch

_DeviceTypeTestBase: Any = globals()["DeviceTypeTestBase"]
_TYPE = getattr(torch.accelerator.current_accelerator(), "type", "cpu")


class PlainTestBase(_DeviceTypeTestBase):  # type: ignore[misc]
    device_type = _TYPE

    @classmethod
    def get_primary_device(cls) -> str:
        return f"{_TYPE}:0"


TEST_CLASS = PlainTestBase
