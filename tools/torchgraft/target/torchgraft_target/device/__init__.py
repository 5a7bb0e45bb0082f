"""Drives the device, and notes whether and how a test used it."""

from .device import Device

__all__ = ["Device"]
