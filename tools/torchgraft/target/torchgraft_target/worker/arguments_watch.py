"""Tells whether an API itself is given tensors on the device, and not only the test around it."""

import contextlib
import functools
import inspect
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch

UNREADABLE = "unreadable"  # among the devices that were seen: an argument could not be searched
_DEEPEST = 4


def _devices(value: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(value, torch.Tensor | torch.UntypedStorage):
        yield value.device.type
    elif isinstance(value, torch.device):
        yield value.type
    elif depth < _DEEPEST:
        if isinstance(value, torch.nn.Module):
            value = [*value.parameters(), *value.buffers()]
        elif isinstance(value, torch.optim.Optimizer):
            value = [group["params"] for group in getattr(value, "param_groups", ())]
        items = value.values() if isinstance(value, dict) else value
        for item in items if isinstance(value, dict | list | tuple) else ():
            yield from _devices(item, depth + 1)


def _places(name: str) -> Iterator[tuple[Any, str]]:
    """Yields where a test may find the API: its owner, and the modules that imported it by name."""
    path, _, last = name.rpartition(".")
    owner = pkgutil.resolve_name(path)
    if isinstance(value := getattr(owner, last), type):
        yield value, "forward" if issubclass(value, torch.nn.Module) else "__init__"
    elif callable(value):
        is_bound = isinstance(inspect.getattr_static(owner, last, None), staticmethod | classmethod)
        yield from [] if is_bound else [(owner, last)]
        others = (each for each in list(sys.modules.values()) if each is not owner)
        yield from ((m, last) for m in others if getattr(m, "__dict__", {}).get(last) is value)


@contextlib.contextmanager
def noting_devices(names: Sequence[str], seen: set[str]) -> Iterator[None]:
    """Adds the APIs' devices to `seen`. A wrapper can change a test, so its outcome does not count."""

    def wrapped(real: Any) -> Any:
        @functools.wraps(real)
        def noting(*args: Any, **kwargs: Any) -> Any:
            result = real(*args, **kwargs)
            try:
                seen.update(_devices((args, kwargs, result)))
            except Exception:  # reading an unknown object may raise anything
                seen.add(UNREADABLE)
            return result

        return noting

    with contextlib.ExitStack() as patches:
        for name in names:
            with contextlib.suppress(ImportError, AttributeError, TypeError, ValueError):
                for owner, last in list(_places(name)):
                    patches.enter_context(
                        mock.patch.object(owner, last, wrapped(getattr(owner, last)))
                    )
        yield
