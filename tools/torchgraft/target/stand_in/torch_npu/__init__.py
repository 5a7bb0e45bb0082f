"""A stand-in for Ascend's `torch_npu`, on the simulated device. None of the vendor's code runs."""

import torch  # noqa: F401 (it must come first, as it may load the simulator)
from torchgraft_sim import npu
from torchgraft_sim.native import library as _library
from torchgraft_sim.registration import register_device as _register_device

from . import _C, utils, version
from ._ops import npu_dtype_cast, npu_format_cast, npu_fusion_attention, npu_pad

__all__ = [
    "_C",
    "npu",
    "npu_dtype_cast",
    "npu_format_cast",
    "npu_fusion_attention",
    "npu_pad",
    "utils",
    "version",
]
__version__ = version.__version__
is_stand_in = True

_register_device()  # torch has not, if it was told to load no backend
npu.publish_as(f"{__name__}.npu")
_library.sim_narrow_double_casts()
