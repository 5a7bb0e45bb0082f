"""Tells when two ids name the same test, within one run and between two.

torch names a vendor's copy of a test class `TestFooPRIVATEUSE1` or `TestFooNPU`, as it happens. If the
vendor's package takes over CUDA's names, it also makes `TestFooCUDA`, which runs on the same device.
"""

import re
from collections import Counter
from collections.abc import Iterable

from torchgraft.backends import torch_names
from torchgraft.backends.vocabulary import CUDA, any_of
from torchgraft.ids import TestId, file_of
from torchgraft.report.ids import canonical, variant_for
from torchgraft.report.results import FAILURES, PASSES, Outcome, Result, Run

Pair = tuple[Result | None, Result | None]


def common_id(test_id: str, device_type: str) -> str:
    """Returns the id that all names of a test share: that of its copy for the device."""
    device_type = device_type or "npu"
    spelt = canonical(test_id, device_type)
    if "CUDA::" not in spelt or device_type == "cpu":
        return spelt
    return variant_for(spelt, CUDA, device_type) or spelt


def weight(outcome: Outcome, used_device: bool | None) -> int:
    """Ranks the results of one test. A failure under any name counts, and then the most that was shown."""
    if outcome in FAILURES:
        return 4
    return 2 + bool(used_device) if outcome in PASSES else int(outcome == Outcome.XFAILED)


def distinct(tests: Iterable[Result], device_type: str) -> dict[str, Result]:
    """Returns one result for each test, by its common id."""

    def rank(test: Result) -> tuple[int, bool]:
        return weight(test.outcome, test.used_device), "CUDA::" not in test.id

    found: dict[str, Result] = {}
    for test in tests:
        key = common_id(test.id, device_type)
        if (other := found.setdefault(key, test)) is not test and rank(test) > rank(other):
            found[key] = test
    return found


def renamed(gone: Iterable[str], new: Iterable[str], device_types: Iterable[str]) -> dict[str, str]:
    """Maps new ids to gone ones that differ only in a device's name, where there is one of each."""
    words = any_of([*torch_names.CUDA_SYNONYMS, *torch_names.NEUTRAL_WORDS, *device_types])
    device = re.compile(rf"(?<![a-z]){words}(?![a-z])|{words.upper()}")

    def unique(ids: Iterable[str]) -> dict[tuple[str, str], str]:
        keys = {each: (file_of(each), device.sub("*", TestId.parse(each).name)) for each in ids}
        counts = Counter(keys.values())
        return {key: each for each, key in keys.items() if counts[key] == 1}

    earlier = unique(gone)
    return {each: earlier[key] for key, each in unique(new).items() if key in earlier}


def paired(before: Run, after: Run) -> list[Pair]:
    """Returns each test once, with its result in either run, or None where that run lacks it.

    A test that a patch has renamed from `test_x_cuda` to `test_x_npu` is the same test.
    """
    device_types = [run.setting.device_type for run in (after, before) if run.setting.device_type]
    old, new = (
        distinct(run.tests, run.setting.device_type or next(iter(device_types), ""))
        for run in (before, after)
    )
    accelerators = {"npu", *device_types} - {"cpu"}
    earlier = renamed(old.keys() - new.keys(), new.keys() - old.keys(), accelerators)
    pairs: list[Pair] = [(old.pop(earlier.get(key, key), None), test) for key, test in new.items()]
    return [*pairs, *((test, None) for test in old.values())]
