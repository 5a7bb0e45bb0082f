import os

import pytest

from support import write
from torchgraft.workspace import machine

VERSION_1 = {
    "memory/memory.limit_in_bytes": "4096",
    "cpu/cpu.cfs_quota_us": "300000",
    "cpu/cpu.cfs_period_us": "100000",
}
NESTED = {"job/memory.max": "4096", "job/step/memory.max": "max", "job/step/cpu.max": "300 100"}


@pytest.mark.parametrize(
    ("membership", "files", "memory", "cores"),
    [
        ("0::/", {"memory.max": "4096", "cpu.max": "300000 100000"}, [4096], 3),
        ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, [], 8),
        ("0::/job/step", NESTED, [4096], 3),
        # A container sees its own group as the root, whatever the host calls it.
        ("5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n0::/", VERSION_1, [4096], 3),
        ("4:cpu,cpuacct:/", VERSION_1 | {"cpu/cpu.cfs_quota_us": "-1"}, [], 8),
    ],
)
def test_the_limits_of_control_groups_hold(tmp_path, monkeypatch, membership, files, memory, cores):
    write(tmp_path, {"membership": membership, **files})
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8))
    assert (machine.memory_limits(), machine.cores()) == (memory, cores)
