"""The legacy typed classes: `torch.npu.FloatTensor`, `torch.npu.FloatStorage` and their kin."""

from typing import Any

import torch

from ..settings import DEVICE_TYPE
from .devices import index_of

_KINDS = ("Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double")


class _Typed(type):
    """Calls the CPU class of the same name and moves the result."""

    dtype: torch.dtype
    on_cpu: Any
    instances: type

    def __call__(cls, *args: Any, device: Any = None, **kwargs: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], cls):
            return args[0]
        place = torch.device(DEVICE_TYPE, index_of(device))
        return cls.on_cpu(*args, **kwargs).to(device=place)

    def __instancecheck__(cls, instance: Any) -> bool:
        is_of_the_kind = isinstance(instance, cls.instances)
        return is_of_the_kind and (instance.device.type, instance.dtype) == (DEVICE_TYPE, cls.dtype)


def _typed_class(kind: str, suffix: str, instances: type) -> _Typed:
    members = {
        "dtype": getattr(torch, f"{kind}Tensor").dtype,
        "on_cpu": getattr(torch, kind + suffix),
        "instances": instances,
        "is_cuda": False,
        "is_sparse": False,
        "__module__": f"torch.{DEVICE_TYPE}",
    }
    # `Tensor.type(cls)` parses the class's name, so a tensor class needs the full one.
    prefix = f"torch.{DEVICE_TYPE}." if suffix == "Tensor" else ""
    return _Typed(prefix + kind + suffix, (), members)


CLASSES = {
    kind + suffix: _typed_class(kind, suffix, instances)
    for kind in _KINDS
    for suffix, instances in (("Tensor", torch.Tensor), ("Storage", torch.TypedStorage))
}
