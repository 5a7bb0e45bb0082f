"""Adapts PyTorch's own tests to a new accelerator, and runs them with or without one.

`Project` has a method for each verb of the command. A rule of your own imports `torchgraft.rules`.
"""

from torchgraft.errors import TorchgraftError
from torchgraft.listener import Listener
from torchgraft.project import Project
from torchgraft.version import __version__

__all__ = ["Listener", "Project", "TorchgraftError", "__version__"]
