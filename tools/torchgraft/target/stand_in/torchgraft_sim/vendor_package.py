"""A stand-in for the package of a vendor other than Ascend. It has only the device's module."""

import importlib.util
import sys
from collections.abc import Sequence
from types import ModuleType

from . import npu, settings
from .limits import PREFIX


class _Package(ModuleType):
    """The real one may have any name, so one that is missing here is no fault of a test."""

    def __getattr__(self, name: str) -> object:
        raise AttributeError(f"{PREFIX}there is no stand-in for {self.__name__}.{name}")

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        if name.startswith(f"{self.__name__}."):
            raise ImportError(f"{PREFIX}there is no stand-in for {name}")


def publish(name: str) -> None:
    top = name.partition(".")[0]
    if importlib.util.find_spec(top):
        raise settings.SettingError(
            f"{sys.executable} has a real {top}, which the simulator never replaces. "
            "Pass a --python without it."
        )
    package = sys.modules[top] = sys.modules[name] = _Package(top)
    package.__path__ = []
    setattr(package, settings.DEVICE_TYPE, npu)
    npu.publish_as(f"{top}.{settings.DEVICE_TYPE}")
    sys.meta_path.append(package)
