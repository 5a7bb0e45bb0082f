"""Reads the list that `DISABLED_TESTS_FILE` names, with the vendor's chip tags."""

import functools
import json
import os
import unittest
from pathlib import Path

from torch.testing._internal import common_utils
from torchgraft_sim import npu


@functools.cache
def _classes_by_test(path: str) -> dict[str, list[str]]:
    chip = npu.get_device_name(0)
    other_chips = "A2" if "Ascend910A" in chip or "Ascend910P" in chip else "910A"
    found: dict[str, list[str]] = {}
    for key, entry in json.loads(Path(path).read_bytes()).items():
        test, _, place = key.rpartition(" (")
        if test and len(entry) > 1 and other_chips not in (entry[1] or ()):
            found.setdefault(test, []).append(place.rstrip(")").rpartition(".")[2])
    return found


def _spellings(name: str) -> tuple[str, ...]:
    return name, name.replace("PRIVATEUSE1", "NPU"), name.replace("NPU", "PRIVATEUSE1")


def is_disabled(test: unittest.TestCase) -> bool:
    path = common_utils.DISABLED_TESTS_FILE or os.environ.get("DISABLED_TESTS_FILE", "")
    if not Path(path).is_file():
        return False
    method = test._testMethodName
    return any(
        type(test).__name__.startswith(_spellings(listed))
        for name in (method, common_utils.remove_device_and_dtype_suffixes(method))
        for listed in _classes_by_test(path).get(name, ())
    )
