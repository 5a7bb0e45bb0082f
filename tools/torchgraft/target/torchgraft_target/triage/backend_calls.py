"""Notes whether a test asks the backend's Python package for something, as no op shows that."""

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType

import torch

# No wrong answer of theirs could fail a test whose ops reach the device and are right.
_HARMLESS = ("synchronize", "is_available", "current_accelerator")


@contextlib.contextmanager
def calls_into_backend(device: str) -> Iterator[set[str]]:
    """Afterwards the set has the functions, such as `memory_allocated`, that the test called."""
    modules = torch.get_device_module(device), torch.accelerator
    places = (getattr(each, "__path__", [getattr(each, "__file__", None)])[0] for each in modules)
    roots, called = tuple(filter(None, places)), set()

    def note(frame: FrameType, event: str, argument: object) -> None:
        code, caller = frame.f_code, frame.f_back
        if event == "call" and caller and code.co_filename.startswith(roots):
            is_torch = caller.f_globals.get("__name__", "").startswith("torch")
            is_inside = is_torch or caller.f_code.co_filename.startswith(roots)
            if not (is_inside or code.co_name in _HARMLESS):
                called.add(code.co_name)

    before = sys.getprofile()
    sys.setprofile(note)
    try:
        yield called
    finally:
        sys.setprofile(before)
