"""Compares the ops of a running script with the CPU, and puts the CPU's result in place of a wrong one."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import torch

from ..errors import error_line
from ..messages import Site
from ..ops.calls import (
    Call,
    Op,
    Operand,
    is_torchs,
    only_kernels,
    tensors_in,
)
from ..ops.differences import Comparison, Difference, Kind
from ..ops.judge import Flaw
from ..ops.judge.inputs import is_dense
from ..ops.memory import has_storage, memory_length
from ..ops.on_cpu import mixes_devices
from ..ops.replay import Replayer
from ..ops.scripts import is_writable
from .mending import mend, undo
from .samples import Doubt, Sample, with_few_steps, without_dropout
from .watching import OpenCall, Watcher

_LARGEST_VIEW = 1 << 16  # a view of more memory is not compared: it only describes that memory


def _cast(call: Call, dtype: torch.dtype) -> Call:
    def change(each: Operand) -> Operand:
        is_cast = each.values.is_floating_point() and dtype.is_floating_point
        return replace(each, values=each.values.to(dtype)) if is_cast else each

    return call.changed(change)


class ScriptWatcher(Watcher):
    """`on_sample` gets each sample at once, and `on_departure` hears of every call that differs."""

    def __init__(
        self,
        replayer: Replayer,
        crashing: Collection[str],
        site_now: Callable[[], Site],
        on_sample: Callable[[Sample], None],
        on_departure: Callable[[str], None],
    ) -> None:
        super().__init__(replayer, crashing, seconds=math.inf)
        self._site_now, self._on_sample, self._on_departure = site_now, on_sample, on_departure
        self.compared = 0
        # The errors that come from autograd or a hook, such as the one with which a checkpoint stops.
        self._above_kernels: set[tuple[str, str]] = set()

    def _keep(self, sample: Sample) -> None:
        if sample.doubt is not Doubt.OTHER_ERROR:  # the script is wrong on any device
            self._on_sample(replace(sample, site=self._site_now()))

    def _ask_device(self, running: list[OpenCall], has_raised: bool = False) -> None:
        """Probes only after a departure, since a long job could not afford more."""

    def _is_torchs_own(self, opened: OpenCall) -> bool:
        """Returns whether the op is only torch's recipe of other ops, or a view of much memory."""
        op, tensors = opened.op, tensors_in(opened.arguments)
        if op.is_composite:
            return not op.is_replaced_by(self._replayer.device.type) and all(map(is_dense, tensors))
        if not op.gives_views or torch._C._functorch.is_functorch_wrapped_tensor(tensors[0]):
            return False
        return has_storage(tensors[0]) and memory_length(tensors[0]) > _LARGEST_VIEW

    def _begin(self, opened: OpenCall) -> None:
        if not is_torchs(opened.op.name):
            opened.gaps[opened.op.name] = "could not compare, because it is not one of torch's ops"
        elif any(each.is_written for each in opened.op.parameters) or not self._is_torchs_own(
            opened
        ):
            opened.capture()

    def _is_no_kernels(self, opened: OpenCall, error: str) -> bool:
        """Returns whether that error is known to be no fault of a kernel."""
        is_known = (
            opened.op.name,
            error,
        ) in self._above_kernels or "out of memory" in error.lower()
        return is_known or mixes_devices(opened.op, opened.arguments)

    def _end(self, opened: OpenCall, got: Any, comparable: bool) -> bool:
        if not is_torchs(opened.op.name):
            return False
        if not comparable:  # under a transform or autocast, the ops inside it are compared
            if opened.gaps and opened.gap_dtype and not isinstance(got, Exception):
                call = opened.call or Call.capture(opened.op, opened.arguments)
                self._check_later(opened, _cast(without_dropout(call), opened.gap_dtype))
            return False
        has_failed = isinstance(got, Exception)
        if has_failed and self._is_no_kernels(opened, error_line(got)):
            return False
        if not (has_failed or opened.gaps) and self._is_torchs_own(opened):
            self.compared += 1
            return False
        if not opened.call and opened.op.name not in opened.gaps:
            opened.capture()  # it has not written to its inputs
        if opened.call and not is_writable(opened.call):  # it takes a storage or a stream
            return False
        is_recipe = opened.gaps and self._is_torchs_own(opened) and not has_failed
        if is_recipe and opened.call and with_few_steps(opened.call) is not opened.call:
            self._check_later(opened, without_dropout(opened.call))
            return False
        is_redone = super()._end(opened, got, comparable)
        self.compared += not opened.gaps
        return is_redone

    def _differs_again(self, opened: OpenCall, call: Call) -> bool:
        """Makes the call once more: on copies, and then on the very same tensors."""
        comparison = Comparison(call)
        verdict = comparison.check(self._replayer.device.type)
        if verdict.is_sound:
            undo(call, opened.arguments)
            try:
                got = call.op(opened.arguments)
            except Exception as error:
                got = error
            verdict = comparison.judge(got, opened.arguments)
        return verdict.is_wrong and not call.op.gives_views

    def _is_known_rounding(self, call: Call, found: Difference) -> bool:
        """Returns whether it differs only as the device has no float64, or as TF32 was turned on."""
        device = self._replayer.device
        if found.kind is Kind.DTYPE and found.expected == torch.float64:
            return call.op.name in ("to", "_to_copy") and self._replayer.narrows("float64")
        if not any(device.precision_switches().values()):
            return False
        with device.full_precision():
            return Comparison(call).check(device.type).is_sound

    def _departed(self, opened: OpenCall, sample: Sample, result: Any) -> bool:
        call, found = sample.call, sample.difference
        if not found or self._is_known_rounding(call, found):
            return False
        if found.flaw is Flaw.RAISED and not (
            self._replayer.problem() or self._differs_again(opened, call)
        ):
            self._above_kernels.add((call.op.name, error_line(result)))
            return False
        self._on_departure(call.op.name)
        if self._choice.takes(call, sample.doubt):
            # An error that only these very tensors give may be the fault of the op that made them.
            repeats = found.flaw is not Flaw.RAISED and self._differs_again(opened, call)
            self._keep(replace(sample, repeats=repeats))
        return mend(call, found, opened.arguments, opened.download, result)

    def refused(self, op: Op, arguments: list[Any], plain: bool, error: str) -> list[Any] | None:
        with only_kernels():
            self.before(0, op, arguments)
            is_redone = self.after(0, [], plain, error)
        return self.on_cpu(op, arguments, plain) if is_redone else None
