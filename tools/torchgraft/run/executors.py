"""Where the slots come from: this machine, or a Ray cluster."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import psutil

from torchgraft.errors import TorchgraftError
from torchgraft.run.slot import LocalSlot, Slot, SlotSpec
from torchgraft.workspace.machine import container_limit, cores

SlotMakers = list[Callable[[], Slot]]
# Given the number of slots, the helpers that are worth importing once in each.
Preloader = Callable[[int], tuple[str, ...]]


def default_memory_limit(jobs: int) -> int:
    """An even share, but 8 GB where the machine has it: few tests need much at the same time."""
    usable = 0.8 * min([psutil.virtual_memory().total, *container_limit("memory.max")])
    return int(max(usable / jobs, min(8 * 2**30, usable)))


def with_threads(spec: SlotSpec, threads: int) -> SlotSpec:
    chosen = os.environ.get("OMP_NUM_THREADS") or str(max(1, threads))
    return replace(spec, variables={**spec.variables, "OMP_NUM_THREADS": chosen})


def _visible_devices(spec: SlotSpec) -> list[str]:
    slot = LocalSlot(spec)
    try:
        count = slot.start()["count"]
    finally:
        slot.close()
    listed = os.environ.get(spec.profile.visible_devices or "", "").replace(",", " ").split()
    return listed[:count] or [str(index) for index in range(max(count, 1))]


@contextmanager
def local_slots(spec: SlotSpec, jobs: int | None, preloader: Preloader) -> Iterator[SlotMakers]:
    """On hardware each slot sees only its own devices: one each, unless `jobs` is smaller."""
    variable = spec.profile.visible_devices if spec.profile.is_hardware else None
    devices = _visible_devices(spec) if variable else []
    jobs = jobs or (max(len(devices), 1) if spec.profile.is_hardware else cores())
    spec = with_threads(replace(spec, preload=preloader(jobs)), cores() // jobs)
    specs = [spec] * jobs
    if variable:
        each = max(1, len(devices) // jobs)
        starts = (slot * each % len(devices) for slot in range(jobs))
        shares = (",".join(devices[start : start + each]) for start in starts)
        specs = [replace(spec, variables={**spec.variables, variable: share}) for share in shares]
    yield [partial(LocalSlot, own) for own in specs]


def check_executor(name: str) -> None:
    if name not in ("local", "ray"):
        raise TorchgraftError(f"There is no executor {name!r}. Choose local or ray.")
