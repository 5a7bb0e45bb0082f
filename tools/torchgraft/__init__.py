"""Adapts PyTorch's own tests to a new accelerator, and runs them with or without one."""

__version__ = "0.1.0"
