"""Gives upstream's device tests their base class: the profile's, or else a plain one.

Upstream runs this file by its path, with the names of `common_device_type` defined.
"""

import os
import runpy
from typing import Any

import torch

_upstream: dict[str, Any] = globals()
_TYPE = getattr(torch.accelerator.current_accelerator(), "type", "cpu")

if _path := os.environ.get("TORCHGRAFT_TEST_BASE"):
    TEST_CLASS = runpy.run_path(_path, init_globals=_upstream)["TEST_CLASS"]
    # Beside torch's own class for the device, each test would run twice.
    _bases = _upstream["device_type_test_bases"]
    _bases[:] = [each for each in _bases if each.device_type not in (_TYPE, "privateuse1")]
else:
    _members = {"device_type": _TYPE, "get_primary_device": classmethod(lambda _: f"{_TYPE}:0")}
    TEST_CLASS = type("PlainTestBase", (_upstream["DeviceTypeTestBase"],), _members)
