"""What importing `torch_npu.testing` changes in torch's own test helpers."""

import os
import unittest
from typing import Any

import torch
import torch.distributed as dist

# torch_npu imports the list of ops first, so that list keeps upstream's meaning of CUDA.
import torch.testing._internal.common_methods_invocations
from torch.testing._internal import common_device_type, common_utils
from torch.testing._internal.opinfo.core import DecorateInfo, OpInfo
from torchgraft_sim.import_hooks import after_import

from ._disabled_tests import is_disabled

_MORE_DTYPES = {"__rmod__": {torch.int32, torch.int64}}
_DIFFERENTIABLE = {
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex32, torch.complex64, torch.complex128),
}


def _dtypes(op: Any, device_type: str) -> set[torch.dtype]:
    """Returns the CPU's dtypes on every device: `dtypesIfCUDA` and its kin are not read."""
    more = _MORE_DTYPES.get(op.name, ()) if device_type in ("npu", "privateuse1") else ()
    return {*op.dtypes, *more}


def _backward_dtypes(op: Any, device_type: str) -> set[torch.dtype]:
    return _DIFFERENTIABLE & set(op.backward_dtypes) if op.supports_autograd else set()


def _decorators(op: Any, *test: Any) -> list[Any]:
    """Returns a test's decorators. Unlike upstream's, it sees skips added after the op was made."""
    found = []
    for each in dict.fromkeys((*op.decorators, *op.skips)):
        if not isinstance(each, DecorateInfo):
            found.append(each)
        elif each.is_active(*test):
            found += each.decorators
    return found


def _read_disabled_tests_as_the_vendor_does() -> None:
    check_the_rest = common_utils.check_if_enable

    def check_if_enable(test: unittest.TestCase) -> None:
        if is_disabled(test):
            raise unittest.SkipTest("this test is disabled now")
        common_utils.disabled_tests_dict = {}  # upstream would take chip tags for platforms
        check_the_rest(test)

    common_utils.check_if_enable = check_if_enable


def _let_fake_groups_serve_the_npu(module: object = None) -> None:
    devices = dist.Backend.backend_capability.get("fake")
    if devices is not None and "npu" not in devices:
        devices.append("npu")


def patch_upstream() -> None:
    OpInfo.supported_dtypes = _dtypes
    OpInfo.supported_backward_dtypes = _backward_dtypes
    OpInfo.get_decorators = _decorators
    _read_disabled_tests_as_the_vendor_does()
    if dist.is_available():
        _let_fake_groups_serve_the_npu()
        after_import("torch.testing._internal.distributed.fake_pg", _let_fake_groups_serve_the_npu)
    os.environ["PYTORCH_TESTING_DEVICE_FOR_CUSTOM"] = "privateuse1"
    os.environ["PYTORCH_TESTING_DEVICE_EXCEPT_FOR"] = "cuda,cpu"
    common_device_type.onlyCUDA = common_device_type.onlyPRIVATEUSE1
    common_utils.TEST_CUDA = common_utils.TEST_PRIVATEUSE1
