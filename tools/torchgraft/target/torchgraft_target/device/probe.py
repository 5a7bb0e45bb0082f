"""The error for a device that fails its probe."""


class DeviceFailed(Exception):
    """The device failed its probe, so nothing more that this process sees of it counts."""
