"""Memory statistics. Nothing is cached, so reserved memory equals allocated memory."""

import ctypes

from ..native import library
from .devices import DeviceLike, existing_index, get_device_properties

__all__ = [
    "empty_cache",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_accumulated_memory_stats",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
]

_FIGURES = ("current", "peak", "allocated", "freed")
_OF_BLOCKS = ("allocation", "active", "segment")
_OF_BYTES = ("allocated_bytes", "active_bytes", "reserved_bytes", "requested_bytes")


def memory_stats(device: DeviceLike = None) -> dict[str, int]:
    counters = (ctypes.c_int64 * 8)()
    library.sim_memory_stats(existing_index(device), counters)
    stats = {"num_alloc_retries": 0, "num_ooms": 0}
    for names, values in ((_OF_BLOCKS, counters[:4]), (_OF_BYTES, counters[4:])):
        for name in names:
            stats.update(zip((f"{name}.all.{figure}" for figure in _FIGURES), values, strict=True))
    return stats


def memory_allocated(device: DeviceLike = None) -> int:
    return memory_stats(device)["allocated_bytes.all.current"]


def max_memory_allocated(device: DeviceLike = None) -> int:
    return memory_stats(device)["allocated_bytes.all.peak"]


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    library.sim_reset_peak(existing_index(device))


def reset_accumulated_memory_stats(device: DeviceLike = None) -> None:
    library.sim_reset_accumulated(existing_index(device))


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    total = get_device_properties(device).total_memory
    return max(0, total - memory_allocated(device)), total


def empty_cache() -> None:
    """Does nothing: freed memory has gone back to the host already."""


memory_reserved = memory_allocated
max_memory_reserved = max_memory_allocated
reset_max_memory_allocated = reset_peak_memory_stats
