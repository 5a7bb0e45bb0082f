"""Answers one request of `api replay`."""

import json
import pkgutil
import sys
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from ...device import Device
from ...encoding import decode, encode
from ...questions import ReplayCall, ReplayVerdict
from .capture import BadCapture, read_capture
from .comparing import judged, on_device, prepared, reference_of


class _FailingOp(TorchDispatchMode):
    name: str | None = None

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return op(*args, **(kwargs or {}))
        except Exception:
            self.name = str(op)
            raise


def _failing_op(function: Any, capture: dict[str, Any], device: str) -> str | None:
    """Finds the op in a second run, as watching the ops can change which of them are chosen."""
    watcher = _FailingOp()
    try:
        with watcher:
            on_device(function, capture, device)
    except Exception:
        return watcher.name
    return None


def _answer(request: ReplayCall) -> ReplayVerdict:
    name, device = request.api, Device.current()
    try:
        capture = read_capture(Path(request.file))
        capture = tree_map_only(torch.device, lambda _: torch.device("cpu"), capture)
    except BadCapture as error:
        return ReplayVerdict(str(error))
    start = device.start_source if device.start() else ""
    try:
        api = pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return ReplayVerdict(f"torch {torch.__version__} has no {name}")
    if device.type != "cpu" and not device.is_present:
        return ReplayVerdict(f"this interpreter has no {device.type} device to replay it on")
    try:
        function = prepared(api, capture)
        reference = reference_of(function, capture)
    except Exception as error:
        return ReplayVerdict(f"there is no reference for {name} on the CPU: {error}")
    if request.inputs_to:
        torch.save(capture, request.inputs_to)
    start = (start and f'{start}device_type = "{device.type}"\n') + device.precision_source
    try:
        with device.full_precision():
            actual = on_device(function, capture, device.type)
            device.wait(actual)
    except Exception as error:
        raised, op = f"{type(error).__name__}: {error}", _failing_op(function, capture, device.type)
        return ReplayVerdict(raised=raised, op=op, start=start)
    rows = judged(actual, reference, device.type, **request.limits)
    return ReplayVerdict(tensors=rows, start=start)


def main() -> None:
    print("\n" + json.dumps({"answer": encode(_answer(decode(sys.argv[1])))}))
