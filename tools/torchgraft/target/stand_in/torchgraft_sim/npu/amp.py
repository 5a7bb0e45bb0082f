"""`torch.amp`, with the device filled in."""

from functools import partial
from typing import Any

import torch

from ..settings import DEVICE_TYPE

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]


def supported_dtypes() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


class autocast(torch.amp.autocast):
    def __init__(
        self, enabled: bool = True, dtype: torch.dtype = torch.float16, cache_enabled: bool = True
    ) -> None:
        super().__init__(DEVICE_TYPE, dtype=dtype, enabled=enabled, cache_enabled=cache_enabled)


class GradScaler(torch.amp.GradScaler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(DEVICE_TYPE, *args, **kwargs)


custom_fwd = partial(torch.amp.custom_fwd, device_type=DEVICE_TYPE)
custom_bwd = partial(torch.amp.custom_bwd, device_type=DEVICE_TYPE)
