"""The version of torchgraft."""

__version__ = "0.1.0"
