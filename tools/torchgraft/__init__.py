"""Adapts PyTorch's own tests to a new accelerator, and runs them with or without one.

`Project` has a method for each verb of the command. A rule of your own imports `torchgraft.rules`.
"""

from importlib import import_module

# Not `typing`'s, which takes longer to import than all of this.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from torchgraft.errors import TorchgraftError
    from torchgraft.listener import Listener
    from torchgraft.project import Project

__all__ = ["Listener", "Project", "TorchgraftError"]
__version__ = "0.1.0"
_HOMES = {"Listener": "listener", "Project": "project", "TorchgraftError": "errors"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
