"""Importing this makes CUDA's names mean the NPU, for the rest of the process."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._device import DeviceContext, _device_constructors
from torchgraft_sim import npu, settings
from torchgraft_sim.import_hooks import after_import

from ..utils import _dynamo

_WORDS = {"cuda": "npu", "nccl": settings.collective_library()}
# "cuda", "cuda:1", "nccl" or "cpu:gloo,cuda:nccl", but never a path that mentions CUDA.
_DEVICE_OR_LIBRARY = re.compile(r"(\w+:\w+,)*(cuda|nccl)(:\w+)?(,\w+:\w+)*")
_MORE_FUNCTIONS = (
    "empty_like zeros_like ones_like full_like rand_like randn_like randint_like normal "
    "load set_default_device get_device_module"
)
_TENSOR_METHODS = "to new_empty new_empty_strided new_full new_ones new_tensor new_zeros"


def _redirected(value: Any) -> Any:
    if isinstance(value, str) and _DEVICE_OR_LIBRARY.fullmatch(value):
        return value.replace("cuda", _WORDS["cuda"]).replace("nccl", _WORDS["nccl"])
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device("npu", value.index)
    if type(value) is dict and all(isinstance(item, str) for item in value.values()):
        return {_redirected(key): _redirected(item) for key, item in value.items()}
    return value


def _redirect(owner: Any, *names: str) -> None:
    for name in names:
        if hasattr(owner, name):
            setattr(owner, name, _redirecting(getattr(owner, name)))


def _redirecting(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        redirected = {key: _redirected(value) for key, value in kwargs.items()}
        return function(*[_redirected(value) for value in args], **redirected)

    # TorchScript knows torch's functions by identity.
    if builtin := torch.jit._builtins._find_builtin(function):
        torch.jit._builtins._register_builtin(call, builtin)
    return call


def _redirecting_class(base: type) -> type:
    class Meta(type(base)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, base)

    return Meta(base.__name__, (base,), {"__new__": _redirecting(base.__new__)})


def _redirect_device_module() -> None:
    for name, value in vars(npu).items():
        if name.startswith("__") or not hasattr(torch.cuda, name):
            continue
        if isinstance(value, type(npu)):
            for member in getattr(value, "__all__", ()):
                setattr(getattr(torch.cuda, name), member, getattr(value, member))
        else:
            takes_devices = callable(value) and not isinstance(value, type)
            setattr(torch.cuda, name, _redirecting(value) if takes_devices else value)
    _redirect(npu.device, "__init__")
    torch.cuda.CUDAGraph = npu.NPUGraph
    # The vendor's answer too is no answer: an NPU has no compute capability. Test helpers
    # compare it while they are imported, and the lowest keeps CUDA-only features off.
    torch.cuda.get_device_capability = lambda device=None: (0, 0)


def _redirect_tensors_and_modules() -> None:
    # Read before anything is replaced: torch caches this set and compares with it.
    for constructor in _device_constructors():
        name = constructor.__name__
        for owner in (torch, torch.fft):
            if getattr(owner, name, None) is constructor:
                _redirect(owner, name)
    _redirect(torch, *_MORE_FUNCTIONS.split())
    _redirect(torch.Tensor, *_TENSOR_METHODS.split())
    _redirect(torch.nn.Module, "to", "to_empty")
    for owner in (torch.amp.autocast, torch.amp.GradScaler, DeviceContext):
        _redirect(owner, "__init__")
    for owner in (torch.Tensor, torch.nn.Module):
        owner.cuda = owner.npu
    for owner in (torch.Tensor, torch.TypedStorage):
        owner.is_cuda = owner.is_npu
    torch.Generator = _redirecting_class(torch.Generator)
    torch.nn.parameter.UninitializedTensorMixin._allowed_methods.append(torch.Tensor.to)


def _redirect_collectives() -> None:
    _redirect(dist, "init_process_group", "new_group")
    _redirect(dist.ProcessGroup, "_get_backend")
    _redirect(torch.nn.parallel.DistributedDataParallel, "__init__")
    dist.is_nccl_available = dist.is_gloo_available
    dist.Backend.default_device_backend_map.pop("cuda", None)

    def redirect_meshes(module: Any) -> None:
        _redirect(module, "init_device_mesh")
        _redirect(module.DeviceMesh, "__init__")
        dist.init_device_mesh = module.init_device_mesh

    after_import("torch.distributed.device_mesh", redirect_meshes)


def _switch_off_scripting() -> None:
    script = torch.jit.script

    @functools.wraps(script)
    def script_if_asked(obj: Any, *args: Any, **kwargs: Any) -> Any:
        if not _dynamo.use_jit_script:
            return obj
        if len(args) < 2:  # names are looked up in the caller's frame, now one further up
            kwargs["_frames_up"] = kwargs.get("_frames_up", 0) + 1
        return script(obj, *args, **kwargs)

    torch.jit.script = script_if_asked
    torch.jit.script_method = lambda function: function


# Dynamo looks at torch.cuda while it is imported, and must find the real thing.
import torch._dynamo  # noqa: E402

_redirect_device_module()
_redirect_tensors_and_modules()
if dist.is_available():
    _redirect_collectives()
_switch_off_scripting()
