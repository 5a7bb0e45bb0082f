"""Probes a device with a small sum, which tells a sound one from one that an error has spoilt."""

import os

from ..errors import described

_SIZE = 16


class DeviceFailed(Exception):
    """The device failed its probe, so nothing more that this process sees of it counts."""


def _problem_on(device: str) -> str:
    import torch

    # New numbers each time, or memory left from the last probe could pass this one. They do
    # not come from a generator, whose state belongs to the tests.
    numbers = [1.0 + byte for byte in os.urandom(_SIZE)]
    values = torch.tensor(numbers, dtype=torch.float32, device="cpu").to(device)
    doubled = values + values
    total, expected = doubled.sum().item(), 2 * sum(numbers)
    if total != expected:
        return f"a sum gave {total:g}, not {expected:g}"
    if doubled.cpu().tolist() != [2 * number for number in numbers]:
        return "an addition gave wrong values"
    return ""


def probe(device_type: str, every_device: bool) -> str:
    """Returns what is wrong with the current device, or with any visible one, or else ""."""
    try:
        import torch

        count = torch.get_device_module(device_type).device_count() if every_device else 1
        devices = [f"{device_type}:{i}" for i in range(count)] if count > 1 else [device_type]
        return next(filter(None, map(_problem_on, devices)), "")
    except Exception as error:
        return described(error)
