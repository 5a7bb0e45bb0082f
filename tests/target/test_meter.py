import sys
from types import SimpleNamespace

import pytest

from torchgraft.target.torchgraft_target.device import Device
from torchgraft.target.torchgraft_target.device.meter import Meter
from torchgraft.target.torchgraft_target.messages import Backend


@pytest.mark.parametrize(
    ("key", "answers"),
    [
        ("allocation.all.allocated", [False, True]),
        ("allocated_bytes.all.allocated", [False, True]),
        ("a_counter_of_its_own", [None, None]),
    ],
)
def test_use_of_the_device_is_measured_or_unknown(monkeypatch, key, answers):
    stats = {key: 0}
    module = SimpleNamespace(
        is_initialized=lambda: True, device_count=lambda: 1, memory_stats=lambda index: stats
    )
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(xpu=module))
    monkeypatch.setitem(sys.modules, "multiprocessing", None)  # other tests leave children
    monkeypatch.setenv("TORCHGRAFT_USE_MARK", "")  # the meter sets it
    meter = Meter(Device(Backend("xpu")), lambda: None)
    idle, reading = meter.used_since(meter.read()), meter.read()
    stats[key] += 512
    assert [idle, meter.used_since(reading)] == answers
