"""Answers one request of `api replay`."""

import json
import pkgutil
import sys
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ...encoding import decode, encode
from ...questions import ReplayCall, ReplayVerdict
from .capture import BadCapture, read_capture
from .comparing import evaluate, judge, prepared, references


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
            evaluate(function, capture, device, higher=False)
    except Exception:
        return watcher.name
    return None


def _answer(request: ReplayCall) -> ReplayVerdict:
    name, device = request.api, request.device
    try:
        capture = read_capture(Path(request.file))
    except BadCapture as error:
        return ReplayVerdict(str(error))
    try:
        api = pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return ReplayVerdict(f"torch {torch.__version__} has no {name}")
    if device not in ("cpu", getattr(torch.accelerator.current_accelerator(True), "type", "")):
        return ReplayVerdict(f"this interpreter has no {device} device to replay it on")
    try:
        function = prepared(api, capture)
        reference = references(function, capture)
    except Exception as error:
        return ReplayVerdict(f"there is no reference for {name} on the CPU: {error}")
    if request.inputs_to:
        torch.save(capture, request.inputs_to)
    try:
        actual = evaluate(function, capture, device, higher=False)
    except Exception as error:
        raised = f"{type(error).__name__}: {error}"
        return ReplayVerdict(raised=raised, op=_failing_op(function, capture, device))
    return ReplayVerdict(tensors=judge(actual, reference, device, **request.limits))


def main() -> None:
    print("\n" + json.dumps({"answer": encode(_answer(decode(sys.argv[1])))}))
