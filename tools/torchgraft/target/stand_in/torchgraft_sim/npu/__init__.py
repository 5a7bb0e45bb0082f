"""`torch.npu`: the device module, shaped like `torch.cuda`."""

import sys
from types import SimpleNamespace

from .. import settings
from ..limits import PREFIX
from . import amp, memory, random, typed
from .devices import *  # noqa: F403
from .graphs import *  # noqa: F403
from .memory import *  # noqa: F403
from .random import *  # noqa: F403
from .streams import *  # noqa: F403

_initialized = True  # `checkpoint` saves the generators of no device without it
# Switches of the vendor's kernels. They can be set, and change nothing here.
config = SimpleNamespace(allow_internal_format=False)
conv = SimpleNamespace(allow_hf32=False)
matmul = SimpleNamespace(allow_hf32=False)


def use_compatible_impl(enabled: bool) -> None:
    """Does nothing: the CPU's kernels are the compatible ones already."""


def set_compile_mode(jit_compile: bool = False) -> None:
    """Does nothing: the CPU's kernels are compiled already."""


def publish_as(name: str) -> None:
    """Lets `import NAME.amp` and the like find this package's modules."""
    sys.modules[name] = sys.modules[__name__]
    for module in (amp, memory, random):
        sys.modules[name + module.__name__.removeprefix(__name__)] = module


globals().update(typed.CLASSES)
get_amp_supported_dtype = amp.supported_dtypes
if not settings.IS_XPU:
    publish_as(f"torch.{settings.DEVICE_TYPE}")
    del sys.modules[f"torch.{settings.DEVICE_TYPE}"]  # torch wants to register that name itself
if not settings.IS_NPU:

    def __getattr__(name: str) -> object:
        """Another vendor's module may have names of its own."""
        raise AttributeError(
            f"{PREFIX}there is no stand-in for torch.{settings.DEVICE_TYPE}.{name}"
        )
