"""Finds out which device the interpreter has, and whether it is sound."""

import contextlib
import sys
import time
from collections.abc import Iterator

import torch

from .. import messages
from .device import Device, torchs_accelerator
from .recorder import HIDDEN_OPS, load_problem, sees_ops


def describe(settings: messages.Settings, probes: bool) -> Iterator[messages.Event]:
    """Yields the facts each time that more is known, since a bad card may hang the next step."""
    device, needs_start = Device.current(), False
    package, began = device.backend.package, time.monotonic()
    try:
        needs_start = device.start()
    except ModuleNotFoundError as error:
        # Without its package, the device is plainly not there.
        if error.name != package.partition(".")[0] or device.is_present or device.type == "cpu":
            raise
    found = Device.named(torchs_accelerator())
    facts = messages.Device(
        found.type,
        found.count(),
        torch=str(torch.__version__),
        needs_import=needs_start,
        import_seconds=time.monotonic() - began,
        simulated=found.is_simulated,
        recorder_problem=settings.recorder and load_problem(settings.recorder),
    )
    if vendor := sys.modules.get(package):
        facts.vendor = f"{vendor.__name__} {getattr(vendor, '__version__', '')}".strip()
    yield facts
    if probes and found is device and device.type != "cpu":
        yield messages.Probing()
        began = time.monotonic()
        with contextlib.suppress(Exception):  # the probe reports a device that does not answer
            facts.name = device.name()
        yield facts
        facts.problem = device.probe(every_device=True)
        facts.start_seconds = time.monotonic() - began
        yield facts
        if not facts.problem:
            yield messages.Probing()
            facts.op_seconds = device.speed.new_shape
            with contextlib.suppress(Exception):  # the tests will show what fails
                if settings.recorder and not facts.recorder_problem:
                    facts.hides_ops = not sees_ops(settings.recorder, device)
                    facts.recorder_problem = f"The cause: {HIDDEN_OPS}." * facts.hides_ops
            yield facts
