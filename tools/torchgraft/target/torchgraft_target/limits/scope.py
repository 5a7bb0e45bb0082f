"""Decides which calls a limit covers."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch

from ..messages import LimitScope
from ..ops.calls import (
    Call,
    Op,
    as_python,
    dtype_name,
    has_gaps,
    leaves,
    main_dtype,
    only_kernels,
    tensors_in,
)
from ..ops.replay import dtype_of, result_dtypes
from ..ops.traits import has_traits

CAST = "_to_copy"  # every change of dtype ends in this op
_RANK_OF_FORMAT = {"channels_last": 4, "channels_last_3d": 5}
_HAS_DTYPE = (torch.Tensor, torch.dtype)


class LiveCall:
    """A call on its way to the device. Its tensors are copied only if that is needed."""

    def __init__(self, op: Op, arguments: Sequence[Any]) -> None:
        self.op, self._arguments = op, arguments
        self.tensors = [each for each in tensors_in(op.inputs(arguments)) if not each.is_cpu]

    @cached_property
    def captured(self) -> Call:
        with only_kernels():
            return Call.capture(self.op, self._arguments)

    @cached_property
    def dtype(self) -> str:
        dtype = main_dtype(each.dtype for each in self.tensors) or dtype_of(self.captured)
        return dtype_name(dtype) if dtype else ""

    @property
    def dtypes(self) -> set[torch.dtype]:
        """Returns all dtypes that it has or asks for. The CPU tells those of its results."""
        given = (value for _, value in leaves(as_python(self.op, self._arguments)))
        found = {getattr(each, "dtype", each) for each in given if isinstance(each, _HAS_DTYPE)}
        return found if "::" in self.op.name else found.union(self._result_dtypes())

    def _result_dtypes(self) -> list[torch.dtype]:
        try:
            return result_dtypes(self.captured)
        except RuntimeError:  # the device does not hand the inputs over, so theirs must do
            return []

    def is_cast_to_another_than(self, dtypes: Sequence[str]) -> bool:
        """Returns whether it asks for one of these dtypes, and the device gives another with no error."""
        asked = self._argument("dtype") if self.op.name == CAST else None
        if not asked or dtype_name(asked) not in dtypes:
            return False
        with only_kernels():
            return bool(self.op(as_python(self.op, self._arguments)).dtype != asked)

    def _argument(self, name: str) -> Any:
        return self.op.argument(name, as_python(self.op, self._arguments))

    @property
    def rank(self) -> int:
        size = self._argument("size")
        asked = len(size) if isinstance(size, list) else 0
        return max([asked, *(each.dim() for each in self.tensors)])

    @property
    def strided_tensors(self) -> list[torch.Tensor]:
        """Returns its tensors that are not contiguous."""
        return list(filter(has_gaps, self.tensors))

    def has_format(self, name: str) -> bool:
        wanted = getattr(torch, name)
        return self._argument("memory_format") == wanted or any(
            each.dim() == _RANK_OF_FORMAT[name] and each.is_contiguous(memory_format=wanted)
            for each in self.strided_tensors
        )

    def has_layout(self, name: str) -> bool:
        layouts = [self._argument("layout"), *(each.layout for each in self.tensors)]
        return getattr(torch, name) in layouts


def may_cover(limit: LimitScope, op: str, dtypes: Sequence[str]) -> bool:
    """Judges a recorded call, of which only op and dtypes are known. A factory may have no dtype."""
    if limit.ops and op not in limit.ops:
        return False
    if not limit.dtypes or (limit.ops and not dtypes):
        return True
    return any(each in limit.dtypes for each in dtypes)


def covers(limit: LimitScope, call: LiveCall) -> bool:
    if limit.ops and call.op.name not in limit.ops:
        return False
    if limit.dtypes and call.dtype not in limit.dtypes:
        return False
    if limit.rank_above is not None and call.rank <= limit.rank_above:
        return False
    if limit.contiguous is not None and bool(call.strided_tensors) == limit.contiguous:
        return False
    if limit.memory_formats and not any(map(call.has_format, limit.memory_formats)):
        return False
    if limit.layouts and not any(map(call.has_layout, limit.layouts)):
        return False
    with only_kernels():
        return not limit.when or has_traits(call.captured, limit.when)
