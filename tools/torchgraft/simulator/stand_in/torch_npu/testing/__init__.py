"""The vendor's test helpers. Importing them points upstream's CUDA tests at the NPU."""

import os

from torch.testing._internal import common_device_type as _device_types
from torch.testing._internal import common_utils as _upstream

from .common_utils import SupportedDevices, create_common_tensor
from .testcase import TestCase, run_tests

__all__ = ["SupportedDevices", "TestCase", "create_common_tensor", "run_tests"]

os.environ["PYTORCH_TESTING_DEVICE_FOR_CUSTOM"] = "privateuse1"
os.environ["PYTORCH_TESTING_DEVICE_EXCEPT_FOR"] = "cuda,cpu"
_device_types.onlyCUDA = _device_types.onlyPRIVATEUSE1
_upstream.TEST_CUDA = True
