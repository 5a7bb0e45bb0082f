"""The error for a device that fails its probe."""

from .device import Device


class DeviceFailed(Exception):
    """The device failed its probe, so nothing more that this process sees of it counts."""


def probe(device_type: str, every_device: bool) -> str:
    return Device.named(device_type).probe(every_device)
