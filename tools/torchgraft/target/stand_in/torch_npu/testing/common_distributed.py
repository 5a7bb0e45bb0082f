"""Helpers for tests that run one process per device."""

import functools
import unittest
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torchgraft_sim import npu, settings

Test = Callable[..., Any]


def skipIfUnsupportMultiNPU(npu_number_needed: int) -> Callable[[Test], Test]:
    """Skips a method for want of devices. As in torch_npu, a decorated class becomes a function."""

    def gate(test: Test) -> Test:
        @functools.wraps(test)
        def gated(case: Any, *args: Any, **kwargs: Any) -> Any:
            if npu.device_count() < npu_number_needed:
                raise unittest.SkipTest(f"Multi-NPU {npu_number_needed} condition not satisfied")
            return test(case, *args, **kwargs)

        return gated

    return gate


def init_pg(
    backend: str = settings.collective_library(),
    world_size: int = 1,
    rank: int = 0,
    file_name: str = "",
) -> None:
    on_device = backend == settings.collective_library()
    if not on_device and backend != "gloo":
        raise RuntimeError(f"Backend {backend} not supported!")
    if on_device and npu.device_count() < world_size:
        raise RuntimeError(f"Need at least {world_size} ASCEND devices")
    dist.init_process_group(backend, f"file://{file_name}", world_size=world_size, rank=rank)
    if on_device:
        npu.set_device(rank)


def with_comms(test: Test) -> Test:
    """Runs a test inside a process group: on the NPU if there is one per rank, else on the CPU."""

    @functools.wraps(test)
    def in_group(case: Any, *args: Any, **kwargs: Any) -> None:
        on_device = npu.device_count() >= case.world_size
        backend = settings.collective_library() if on_device else "gloo"
        init_pg(backend, case.world_size, case.rank, case.file_name)
        npu.manual_seed(0)
        test(case, *args, **kwargs)
        case.destroy_pg()

    return in_group
