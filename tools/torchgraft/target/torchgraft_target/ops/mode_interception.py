"""Watches the ops of a backend that lives in a dispatch mode, and so hides them from C++.

It offers what `Interceptor` does, but sees only the ops that are left below autograd.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import torch
from torch.overrides import _get_current_function_mode_stack

from ..device import Device
from ..messages import Job, Settings
from .calls import Op, find_op, is_torchs, tensors_in
from .interception import Interceptor, OpObserver, load_interceptor
from .judge.roughness import Watching

_LEAST_WATCHED = 8  # calls of one op with the same shapes


def _all_arguments(op: Op, given: Any, keywords: dict[str, Any]) -> list[Any]:
    rest = op.parameters[len(given) :]
    return [*given, *(keywords.get(each.name, each.default) for each in rest)]


def _returned(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None


class ModeInterceptor(Watching):
    lost_error = ""

    def __init__(self) -> None:
        super().__init__()
        self.calls_made = 0
        self._listener, self._on_cpu, self._limit = OpObserver(), set[str](), 0
        self._counts: Counter[str] = Counter()
        self._always: set[str] = set()
        self._hears_refusals = False
        self._on_watch: Callable[[], object] = bool

    def running_node(self) -> int:
        return -1 if torch._C._current_autograd_node() is None else 0

    def watch_always(self, op: str) -> None:
        self._always.add(op)

    def follow_long_job(self, on_new_nodes: object, on_each_second: Callable[[], None]) -> None:
        self._on_watch = on_each_second

    @contextlib.contextmanager
    def active(
        self, listener: OpObserver, on_cpu: Collection[str], watch: int = 0, refusals: bool = False
    ) -> Iterator[None]:
        self._listener, self._on_cpu, self._limit = listener, set(on_cpu), watch
        self._counts, self._always, self._hears_refusals = Counter(), set(), refusals
        self._keys = (
            torch._C._dispatch_tls_local_include_set(),
            torch._C._dispatch_tls_local_exclude_set(),
        )
        self._function_modes = _get_current_function_mode_stack()
        with self:
            yield

    def _ask(self, question: Callable[..., Any], *arguments: Any) -> Any:
        """Calls the listener as if from outside any op, where the backend's copies work."""
        with contextlib.ExitStack() as outside, torch.no_grad():
            outside.enter_context(torch._C._ForceDispatchKeyGuard(*self._keys))
            for mode in self._function_modes[len(_get_current_function_mode_stack()) :]:
                outside.enter_context(mode)
            return question(*arguments)

    def _is_watched(self, op: Op, tensors: list[torch.Tensor]) -> bool:
        kind = str([op.function, *((each.dtype, each.shape) for each in tensors)])
        self._counts[kind] += 1
        count = self._counts[kind]
        is_due = count <= max(self._limit, _LEAST_WATCHED) or not count & (count - 1)
        return bool(self._limit) and (is_due or op.name in self._always)

    def _from_cpu(self, op: Op, arguments: list[Any], otherwise: Callable[[], Any]) -> Any:
        results = self._ask(self._listener.on_cpu, op, arguments, True)
        return otherwise() if results is None else _returned(results)

    def _unless_refused(self, op: Op, arguments: list[Any], run: Callable[[], Any]) -> Any:
        try:
            return run()
        except Exception as error:
            words = str(error) or repr(error)
            if (results := self._ask(self._listener.refused, op, arguments, True, words)) is None:
                raise
        return _returned(results)

    def _watched(self, op: Op, arguments: list[Any], run: Callable[[], Any]) -> Any:
        token = self.calls_made
        self._ask(self._listener.before, token, op, arguments)
        try:
            result = run()
        except Exception as error:
            if self._ask(self._listener.after, token, [], True, str(error) or repr(error)):
                return self._from_cpu(op, arguments, run)
            raise
        finally:
            self._on_watch()
        results = [result] if len(op.returns) == 1 else list(result or ())
        is_redone = self._ask(self._listener.after, token, results, True, None)
        return self._from_cpu(op, arguments, run) if is_redone else result

    def __torch_dispatch__(
        self, function: Any, _: Any, given: Any = (), keywords: Any = None
    ) -> Any:
        run: Callable[[], Any] = partial(function, *given, **(keywords or {}))
        name, _, overload = function.name().partition(".")
        tensors = tensors_in([given, keywords])
        if not (is_torchs(name) and any(map(Device.current().holds, tensors))):
            return run()
        op = find_op(name, overload)
        arguments = _all_arguments(op, given, keywords or {})
        self.calls_made += 1
        if self._hears_refusals:
            run = partial(self._unless_refused, op, arguments, run)
        if op.name in self._on_cpu:
            return self._from_cpu(op, arguments, run)
        return self._watched(op, arguments, run) if self._is_watched(op, tensors) else run()


def interceptor_for(settings: Settings, job: Job) -> Interceptor | ModeInterceptor:
    return ModeInterceptor() if job.hides_ops else load_interceptor(settings.interceptor)
