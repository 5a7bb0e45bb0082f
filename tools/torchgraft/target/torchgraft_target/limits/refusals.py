"""Decides whether an error of the device is a refusal that an `unsupported` limit names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from ..errors import error_line, quotes, same_words, with_reasons
from ..messages import LimitScope, Wording
from ..ops.calls import Call, Operand, dtype_name, is_inexact, only_kernels
from ..ops.differences import Kind
from ..ops.replay import Replayer, cpu_ending
from .scope import LiveCall, covers


@dataclass(frozen=True)
class Refusal:
    limit: LimitScope
    error: str  # its first line
    cpu_refuses: bool  # in other words


def _recast(call: Call, old: torch.dtype, new: torch.dtype) -> Call:
    def change(operand: Operand) -> Operand:
        values = operand.values
        if values.dtype != old:
            return operand
        return replace(operand, values=(values.real if old.is_complex else values).to(new))

    arguments = call.changed(change).arguments
    return replace(call, arguments=[new if each is old else each for each in arguments])


class RefusalJudge:
    def __init__(self, limits: Sequence[LimitScope], wording: Wording, replayer: Replayer) -> None:
        self.limits, self._replayer = limits, replayer
        self._refusals = [re.compile(each, re.IGNORECASE) for each in wording.refusals]
        self._dtype_word = re.compile(wording.dtype_word)
        self._dtypes_meant = wording.dtypes_meant

    def is_refusal(self, error: str) -> bool:
        """Returns whether it has the vendor's words, or those with which the device lacks a dtype."""
        text = with_reasons(error)
        return any(each.search(text) for each in self._refusals) or any(
            quotes(text, each) for each in self._words_for_missing_dtypes
        )

    @cached_property
    def _words_for_missing_dtypes(self) -> list[str]:
        names = {name for each in self.limits if not each.ops for name in each.dtypes}
        dtypes = (getattr(torch, name) for name in names if hasattr(torch, name))
        with only_kernels():
            return list(filter(None, map(self._replayer.refusal_of, dtypes)))

    def _is_for_its_dtype(self, call: LiveCall) -> bool:
        # An op that is missing in every dtype is not refused because of this one.
        dtype = getattr(torch, call.dtype)
        if not self._replayer.holds(dtype):
            return True
        others = (torch.float32, torch.float16) if is_inexact(dtype) else (torch.int64, torch.int32)
        recast = _recast(call.captured, dtype, others[dtype == others[0]])
        found = self._replayer.compare(recast)
        return not cpu_ending(recast).error and not (found and found.kind is Kind.UNSUPPORTED)

    def _names(self, limit: LimitScope, call: LiveCall, error: str) -> bool:
        if limit.ops or not limit.dtypes:
            return covers(limit, call)
        # A refusal names the dtype first, and may go on to list those that work.
        if word := self._dtype_word.search(with_reasons(error)):
            refused = set(self._dtypes_meant[word[0]]).intersection(limit.dtypes)
            is_asked_for = not refused.isdisjoint(map(dtype_name, call.dtypes))
            return is_asked_for and covers(replace(limit, dtypes=()), call)
        return covers(limit, call) and self._is_for_its_dtype(call)

    def _error_on_cpu(self, call: LiveCall) -> str:
        if "::" in call.op.name:  # a vendor's op has no kernel there, and a collective would wait
            return ""
        try:
            return cpu_ending(call.captured).error
        except RuntimeError as error:
            if self.is_refusal(str(error)):  # the device will not even hand the inputs over
                return ""
            raise

    def named(self, call: LiveCall, error: str) -> Refusal | None:
        """Returns the limit's refusal, or None: also if the CPU refuses in the same words."""
        limit = next((each for each in self.limits if self._names(each, call, error)), None)
        if not limit:
            return None
        on_cpu = self._error_on_cpu(call)
        if on_cpu and same_words(on_cpu, error):
            return None
        return Refusal(limit, error_line(error), bool(on_cpu))
