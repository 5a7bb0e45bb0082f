"""The vendor's helpers."""

from . import _dynamo

__all__ = ["_dynamo"]
