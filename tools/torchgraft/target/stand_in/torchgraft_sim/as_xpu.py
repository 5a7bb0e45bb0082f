"""Makes the simulated device torch's own `xpu`. What `torch.xpu` lacks, it still lacks."""

import functools
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from . import npu
from .import_hooks import after_import
from .limits import limit

_library = torch.library.Library("aten", "IMPL")
_collectives = torch.library.Library("c10d", "IMPL")
_MODULES = (torch.xpu, torch.xpu.memory, torch.xpu.random, torch.xpu.streams)
_FEATURES = ("fp16", "fp64", "atomic64", "bfloat16_conversions")


def _properties(device: npu.devices.DeviceLike = None) -> SimpleNamespace:
    name, memory, units = npu.get_device_properties(device)
    return SimpleNamespace(
        **dict.fromkeys(("name", "platform_name", "vendor"), name),
        **dict.fromkeys(("version", "driver_version"), "1.0.0"),
        **dict.fromkeys(("max_compute_units", "gpu_eu_count", "gpu_subslice_count"), units),
        **{f"has_{feature}": True for feature in _FEATURES},
        type="gpu",
        total_memory=memory,
        max_work_group_size=1024,
        max_num_sub_groups=64,
        sub_group_sizes=[16, 32],
    )


def _refuse(name: str, *args: object, **options: object) -> None:
    raise limit(f"torch._C.{name} is not simulated")


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    *args: Any,
    **options: Any,
) -> Any:
    """Computes it from plain ops. torch would choose a kernel with code that a CPU build lacks."""
    if not query.dtype == key.dtype == value.dtype:
        raise RuntimeError("Expected query, key, and value to have the same dtype")
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        zeros = torch.zeros_like(attn_mask, dtype=query.dtype)
        attn_mask = zeros.masked_fill(~attn_mask, -torch.inf)
    plain = torch.ops.aten._scaled_dot_product_attention_math
    return plain(query, key, value, attn_mask, *args, **options)[0]


def _compile_without_triton(utils: Any) -> None:
    utils.get_gpu_type()  # it is cached, so tests are still told of the XPU
    utils.GPU_TYPES.remove("xpu")
    torch._C._dynamo.guards._empty_strided_xpu = lambda size, stride, dtype: torch.empty_strided(
        size, stride, dtype=dtype, device="xpu"
    )


def serve_module() -> None:
    """Puts the simulator's functions in place of those of `torch.xpu`."""
    ours = {name: value for name, value in vars(npu).items() if not name.startswith("__")}
    ours["get_device_properties"] = _properties
    for name in ("memory", "random", "streams", "get_device_capability"):
        del ours[name]
    for module in _MODULES:
        vars(module).update({name: ours[name] for name in ours.keys() & vars(module).keys()})
    torch.xpu.kernel_launches = npu.kernel_launches
    torch._C._has_xpu = True
    torch._C._xpu_getDevice, torch._C._xpu_setDevice = npu.current_device, npu.set_device
    torch._C._xpu_getDeviceCount, torch._C._xpu_setStream = npu.device_count, npu._set_stream_by_id
    torch._C._xpu_getCurrentRawStream = lambda index: npu.current_stream(index).stream_id
    for name in ("_xpu_memoryStats", "_xpu_getStreamFromExternal", "_xpu_getArchFlags"):
        setattr(torch._C, name, functools.partial(_refuse, name))
    for key in ("AutogradXPU", "XPU"):
        _library.impl("scaled_dot_product_attention", _attention, key)
    after_import("torch._inductor.utils", _compile_without_triton)


def _on_the_host(op: Any, *args: Any, **options: Any) -> Any:
    """Calls a collective's CPU kernel, with a group whose library for the CPU is the device's."""
    index = [each.name for each in op._schema.arguments].index("process_group")
    group = dist.ProcessGroup.unbox(args[index])
    gloo, kind = group._get_backend(torch.device("xpu")), dist.ProcessGroup.BackendType.GLOO
    twin = dist.ProcessGroup(dist.HashStore(), group.rank(), group.size())
    twin._register_backend(torch.device("cpu"), kind, gloo)
    return op(*args[:index], twin.boxed(), *args[index + 1 :], **options)


def serve_collectives(process_group: Any) -> None:
    """Supplies XCCL and the collectives' kernels, which only a build for XPU has."""

    def xccl(store: Any, rank: int, size: int, options: Any = None) -> Any:
        return process_group(store, rank, size, getattr(options, "_timeout", timedelta(minutes=30)))

    xccl.Options = SimpleNamespace  # type: ignore[attr-defined]
    vars(dist.distributed_c10d).update(_XCCL_AVAILABLE=True, ProcessGroupXCCL=xccl)
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("PrivateUse1"):
        if name.startswith("c10d::"):
            op = getattr(torch.ops.c10d, name.removeprefix("c10d::")).default
            if not op.has_kernel_for_dispatch_key(torch._C.DispatchKey.XPU):
                _collectives.impl(op, functools.partial(_on_the_host, op), "XPU")
