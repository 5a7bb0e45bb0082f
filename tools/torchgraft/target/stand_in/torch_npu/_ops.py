"""The vendor's own ops, as `torch.ops.npu.*`."""

from typing import Any

import torch
from torch import Tensor
from torchgraft_sim.limits import limit

_library = torch.library.Library("npu", "DEF")
_library.define("npu_dtype_cast(Tensor self, ScalarType dtype) -> Tensor")
_library.define("npu_pad(Tensor input, int[] paddings) -> Tensor")


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    # With the device named, a cast to float64 is not narrowed.
    return tensor.to(tensor.device, dtype, copy=True)


class NpuDtypeCast(torch.autograd.Function):
    """The cast's autograd function, named so that its node is `NpuDtypeCastBackward` as on hardware."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        context.source_dtype = tensor.dtype
        with torch._C._AutoDispatchBelowAutograd():
            return npu_dtype_cast(tensor, dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        if gradient.is_complex() and not context.source_dtype.is_complex:
            gradient = gradient.real
        return npu_dtype_cast(gradient, context.source_dtype), None


def _pad(tensor: Tensor, paddings: list[int]) -> Tensor:
    # `paddings` holds a (before, after) pair per dimension, first dimension first.
    if len(paddings) % 2 or len(paddings) > 2 * tensor.dim():
        raise RuntimeError(f"npu_pad takes two paddings per dimension, got {list(paddings)}")
    amounts = [*paddings, *[0] * (2 * tensor.dim() - len(paddings))]
    last_first = [
        n for dim in reversed(range(tensor.dim())) for n in amounts[2 * dim : 2 * dim + 2]
    ]
    # Detached, as a vendor's kernel is opaque to autograd: the op has no formula.
    return torch.constant_pad_nd(tensor.detach(), last_first)


for _key in ("PrivateUse1", "Meta"):
    _library.impl("npu_dtype_cast", _cast, _key)
    _library.impl("npu_pad", _pad, _key)
_library.impl("npu_dtype_cast", NpuDtypeCast.apply, "AutogradPrivateUse1")

npu_dtype_cast = torch.ops.npu.npu_dtype_cast
npu_pad = torch.ops.npu.npu_pad


def npu_format_cast(tensor: Tensor, acl_format: int) -> Tensor:
    """Copies the tensor: the simulator has one memory format, and a format never changes values."""
    return tensor.clone()


def npu_fusion_attention(*arguments: Any, **keywords: Any) -> Any:
    """Is here because transformers imports it for every model, whichever attention that uses."""
    raise limit("it has no npu_fusion_attention")
