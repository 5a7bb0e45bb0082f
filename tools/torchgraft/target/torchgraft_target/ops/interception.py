"""Watches the ops that go to the device, and sends chosen ones to the CPU.

The other half is `native/interceptor.cpp`.
"""

import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch

from .calls import Op, find_op, qualified

_SCHEMAS = {
    "before": "(int token, str op, str overload, Any[] arguments) -> ()",
    "after": "(int token, Any[] results, bool comparable, str? error) -> bool",
    "on_cpu": "(str op, str overload, Any[] arguments, bool plain, str? refusal) -> Any[]?",
}


class OpObserver:
    """Hears of the calls that reach the device. This one lets them all pass."""

    def before(self, token: int, op: Op, arguments: list[Any]) -> None:
        """Sees a call begin."""

    def after(self, token: int, results: list[Any], comparable: bool, error: str | None) -> bool:
        """Sees a call end, and returns whether `on_cpu` is to make it again.

        It is not `comparable` under a transform or a dispatch mode, or if autocast acted inside it.
        """
        return False

    def on_cpu(self, op: Op, arguments: list[Any], plain: bool) -> list[Any] | None:
        """Returns the op's results, or None to leave this call to the device."""

    def refused(self, op: Op, arguments: list[Any], plain: bool, error: str) -> list[Any] | None:
        """Returns the op's results, or None to let the device's error go on to the caller."""


def _unseen(function: Callable[..., Any]) -> Callable[..., Any]:
    """Hides a function from Dynamo, and from the test's own overrides of torch's functions."""
    frames = torch._C._dynamo.eval_frame

    def call(*arguments: Any) -> Any:
        hook = frames.set_eval_frame(None)
        try:
            with torch._C.DisableTorchFunction():
                return function(*arguments)
        finally:
            frames.set_eval_frame(hook)

    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(call.__code__, frames._FrameExecStrategy(skip, skip))
    return call


def _let_higher_order_ops_pass() -> None:
    # They are dispatched in Python, where a key with no kernel is an error.
    key = torch._C._dispatch_key_parse("TESTING_ONLY_GenericMode")
    torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(key)
    for op in torch._ops._higher_order_ops.values():
        op.fallthrough(key)


class Interceptor:
    def __init__(self, library: str) -> None:
        self._native = ctypes.PyDLL(library)
        self._native.interceptor_set.argtypes = [ctypes.c_char_p, ctypes.c_int64, ctypes.c_bool]
        self._native.interceptor_lost_error.restype = ctypes.c_char_p
        self._native.interceptor_calls_made.restype = ctypes.c_int64
        self._native.interceptor_running_node.restype = ctypes.c_int64
        self._listener: OpObserver
        self._ops = torch.library.Library("torchgraft", "DEF")
        for name, schema in _SCHEMAS.items():
            self._ops.define(name + schema)
            self._ops.impl(name, _unseen(getattr(self, f"_{name}")), "CPU")
        with contextlib.suppress(AttributeError, RuntimeError):  # only tests of those need it
            _let_higher_order_ops_pass()

    def _before(self, token: int, op: str, overload: str, arguments: Any) -> None:
        self._listener.before(token, find_op(op, overload), arguments)

    def _after(self, token: int, results: list[Any], comparable: bool, error: str | None) -> bool:
        return self._listener.after(token, results, comparable, error)

    def _on_cpu(
        self, op: str, overload: str, arguments: Any, plain: bool, refusal: str | None
    ) -> list[Any] | None:
        if refusal is None:
            return self._listener.on_cpu(find_op(op, overload), arguments, plain)
        return self._listener.refused(find_op(op, overload), arguments, plain, refusal)

    @property
    def lost_error(self) -> str:
        """Returns the first error that has kept the listener from seeing a call, if any has."""
        return str(self._native.interceptor_lost_error().decode(errors="replace"))

    @property
    def calls_made(self) -> int:
        """How many calls have reached the device, with those that other ops made."""
        return int(self._native.interceptor_calls_made())

    def running_node(self) -> int:
        """Returns the number of autograd's node whose backward runs in this thread, or -1."""
        return int(self._native.interceptor_running_node())

    def watch_always(self, op: str) -> None:
        self._native.interceptor_watch_always(qualified(op).encode())

    def follow_long_job(
        self, on_new_nodes: Callable[[int, int], None], on_each_second: Callable[[], None]
    ) -> None:
        """Also shows later calls of each kind, ever more rarely, and the calls of new threads.

        `on_new_nodes` gets the range of the numbers of autograd's nodes that an op has just made.
        """
        self._callbacks = (  # they must outlive this call
            ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(_unseen(on_new_nodes)),
            ctypes.CFUNCTYPE(None)(_unseen(on_each_second)),
        )
        self._native.interceptor_follow_long_job(*self._callbacks)

        def enter_thread(*event: object) -> None:
            sys.setprofile(None)
            self._native.interceptor_set_for_thread(True)

        def leave_fork() -> None:
            threading.setprofile(None)
            self._native.interceptor_set_for_thread(False)

        threading.setprofile(enter_thread)
        os.register_at_fork(after_in_child=leave_fork)

    @contextlib.contextmanager
    def active(
        self, listener: OpObserver, on_cpu: Collection[str], watch: int = 0, refusals: bool = False
    ) -> Iterator[None]:
        """Lets the listener answer for the ops `on_cpu`, and see `watch` calls of each other kind.

        With `refusals`, it also answers for each call for which the device raises an error.
        """
        self._listener = listener
        names = "".join(f"{qualified(op)}\n" for op in on_cpu)
        self._native.interceptor_set(names.encode(), watch, refusals)
        try:
            yield
        finally:
            self._native.interceptor_set(b"", 0, False)


@functools.cache
def load_interceptor(library: str) -> Interceptor:
    """Returns the process's interceptor. It can have only one."""
    return Interceptor(library)
