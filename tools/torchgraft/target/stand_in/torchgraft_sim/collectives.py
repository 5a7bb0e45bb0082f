"""The device's collective library: gloo on loopback, under the profile's name."""

from datetime import timedelta
from typing import Any

import torch.distributed as dist

from . import communicators, settings
from .limits import limit
from .native import library


def _process_group(store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    if not dist.is_gloo_available():
        raise limit("collectives run over gloo, which this build of torch lacks")
    options = dist.ProcessGroupGloo._Options()
    options._devices = [dist.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
    options._timeout = timeout
    return dist.ProcessGroupGloo(store, rank, size, options)


def register() -> None:
    if not (dist.is_available() and (name := settings.collective_library())):
        return
    communicators.register()
    if settings.IS_XPU:
        from . import as_xpu

        as_xpu.serve_collectives(_process_group)
    else:
        dist.Backend.register_backend(name, _process_group, devices=[settings.DEVICE_TYPE])
        setattr(dist, f"is_{name}_available", dist.is_gloo_available)
    library.sim_register_collectives()
