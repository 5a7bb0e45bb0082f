"""Helpers for tests that run one process per device."""

from __future__ import annotations

import functools
import unittest
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torchgraft_sim import npu, settings

Test = Callable[..., Any]


def skipIfUnsupportMultiNPU(npu_number_needed: int) -> Callable[[Test], Test]:
    enough = npu.device_count() >= npu_number_needed
    return unittest.skipUnless(enough, f"needs {npu_number_needed} NPUs")


def init_pg(
    backend: str = settings.collective_library(),
    world_size: int = 1,
    rank: int = 0,
    file_name: str = "",
) -> None:
    dist.init_process_group(backend, f"file://{file_name}", world_size=world_size, rank=rank)
    if backend == settings.collective_library():
        npu.set_device(rank)


def with_comms(test: Test) -> Test:
    """Runs a test inside a process group: on the NPU if there is one per rank, else on the CPU."""

    @functools.wraps(test)
    def in_group(case: Any, *args: Any, **kwargs: Any) -> None:
        on_device = npu.device_count() >= case.world_size
        case.device_type = "npu" if on_device else "cpu"
        backend = settings.collective_library() if on_device else "gloo"
        init_pg(backend, case.world_size, case.rank, case.file_name)
        npu.manual_seed(0)
        test(case, *args, **kwargs)
        case.destroy_pg()

    return in_group
