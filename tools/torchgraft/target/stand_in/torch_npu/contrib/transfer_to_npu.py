"""Importing this makes CUDA's names mean the NPU, for the rest of the process.

As in torch_npu, only the calls that are listed here are changed. `torch.asarray` is not.
"""

import warnings
from types import ModuleType
from typing import Any

import torch
import torch._dynamo  # it looks at torch.cuda while it is imported, and must find the real thing
import torch.distributed as dist
import torch.utils._triton
from torch.utils._device import DeviceContext, _device_constructors
from torchgraft_sim import npu
from torchgraft_sim.import_hooks import after_import

from ..utils import _dynamo
from ._redirects import redirect, redirected_class, with_backend_redirected

__all__: list[str] = []

_FUNCTIONS = (
    "_cudnn_init_dropout_state _empty_affine_quantized _empty_per_channel_affine_quantized "
    "_pin_memory _sparse_coo_tensor_unsafe _sparse_csr_tensor_unsafe arange as_tensor "
    "bartlett_window blackman_window empty empty_like empty_quantized empty_strided eye from_file "
    "frombuffer full full_like get_device_module hamming_window hann_window kaiser_window "
    "linspace load logspace normal ones ones_like rand rand_like randint randint_like randn "
    "randn_like randperm range scalar_tensor set_default_device sparse_compressed_tensor "
    "sparse_coo_tensor sparse_csr_tensor tensor tril_indices triu_indices zeros zeros_like"
)
_TENSOR_METHODS = "new_empty new_empty_strided new_full new_ones new_tensor new_zeros pin_memory to"
# Of torch.cuda. Its other functions become the NPU's too, but refuse a CUDA device.
_DEVICE_FUNCTIONS = (
    "can_device_access_peer current_stream default_stream get_device_capability get_device_name "
    "get_device_properties max_memory_allocated max_memory_reserved mem_get_info "
    "memory_allocated memory_reserved memory_stats memory_summary reset_max_memory_allocated "
    "reset_max_memory_cached reset_peak_memory_stats set_device set_per_process_memory_fraction "
    "synchronize"
)


def _redirect_device_module() -> None:
    for name, value in vars(npu).items():
        is_public = not name.startswith("_") and not isinstance(value, ModuleType)
        if is_public and hasattr(torch.cuda, name):
            setattr(torch.cuda, name, value)
    # `torch.cuda.memory` stays CUDA's.
    for ours, theirs in ((npu.amp, torch.cuda.amp), (npu.random, torch.cuda.random)):
        for name in ours.__all__:
            setattr(theirs, name, getattr(ours, name))
    redirect(torch.cuda, *_DEVICE_FUNCTIONS.split())
    redirect(npu.device, "__init__")
    torch.cuda.CUDAGraph = npu.NPUGraph
    torch.cuda.DoubleTensor = torch.npu.FloatTensor
    torch._utils._get_available_device_type = lambda: "npu" if npu.is_available() else None


def _redirect_tensors_and_modules() -> None:
    _device_constructors()  # torch caches this set, which must hold the functions as they were
    redirect(torch, *_FUNCTIONS.split())
    redirect(torch.fft, "fftfreq", "rfftfreq")
    redirect(torch.Tensor, *_TENSOR_METHODS.split())
    redirect(torch.nn.Module, "to", "to_empty")
    redirect(torch.UntypedStorage, "__new__")
    for owner in (torch.amp.autocast, DeviceContext):
        redirect(owner, "__init__")
    for owner in (torch.Tensor, torch.nn.Module):
        owner.cuda = owner.npu
    for owner in (torch.Tensor, torch.TypedStorage):
        owner.is_cuda = owner.is_npu
    torch.Generator = redirected_class(torch.Generator)
    torch.Event = redirected_class(torch.Event)
    torch.nn.parameter.UninitializedTensorMixin._allowed_methods.append(torch.Tensor.to)


def _redirect_collectives() -> None:
    redirect(dist, "init_process_group")
    dist.init_process_group = with_backend_redirected(dist.init_process_group)
    groups = dist.distributed_c10d
    groups._new_group_with_tag = with_backend_redirected(groups._new_group_with_tag)
    redirect(dist.ProcessGroup, "_get_backend")
    redirect(torch.nn.parallel.DistributedDataParallel, "__init__")
    redirect(dist.device_mesh, "init_device_mesh")
    redirect(dist.device_mesh.DeviceMesh, "__init__")
    dist.is_nccl_available = dist.is_gloo_available
    dist.Backend.default_device_backend_map.pop("cuda", None)
    after_import(
        "torch.distributed.fsdp", lambda fsdp: redirect(fsdp.FullyShardedDataParallel, "__init__")
    )
    if hasattr(dist, "pipelining"):  # only if it was imported first
        redirect(dist.pipelining.stage.PipelineStage, "__init__")
        redirect(dist.pipelining.stage, "build_stage")


def _switch_off_scripting() -> None:
    script = torch.jit.script

    def script_if_asked(obj: Any, *args: Any, **kwargs: Any) -> Any:
        return script(obj, *args, **kwargs) if _dynamo.use_jit_script else obj

    torch.jit.script = script_if_asked
    torch.jit.script_method = lambda function: function
    warnings.warn("transfer_to_npu turns torch.jit.script off.", RuntimeWarning, stacklevel=1)


def _switch_off_triton() -> None:
    torch.utils._triton.has_triton = torch._dynamo.utils.has_triton = lambda: False
    after_import(
        "torch._inductor.utils", lambda utils: setattr(utils, "get_gpu_type", lambda: "npu")
    )


warnings.filterwarnings("once")
_redirect_device_module()
_redirect_tensors_and_modules()
if dist.is_available():
    _redirect_collectives()
_switch_off_scripting()
_switch_off_triton()
