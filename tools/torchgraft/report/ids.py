"""Test ids, and the device names that upstream puts into them."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

from torchgraft.backends.torch_names import LAZY_DEVICE_TYPES
from torchgraft.backends.vocabulary import built_in_vocabulary


@cache
def _class_suffixes(device_type: str) -> list[str]:
    """Returns the device names that may end a test class's name, the longest first."""
    known = {device_type, *built_in_vocabulary().device_types, *LAZY_DEVICE_TYPES}
    return sorted(map(str.upper, known), key=len, reverse=True)


def canonical(test_id: str, device_type: str = "npu") -> str:
    """Spells a test's id with the device's name, where torch has used its dispatch key."""
    return test_id.replace("PRIVATEUSE1", device_type.upper())


@lru_cache(maxsize=1024)  # the tests of a class come one after another
def class_device(owner: str, device_type: str = "npu") -> str:
    """Returns the device whose name ends that of a class, or nothing."""
    return next((each for each in _class_suffixes(device_type) if owner.endswith(each)), "").lower()


def variant_device(test_id: str, device_type: str = "npu") -> str | None:
    """Returns the device that `instantiate_device_type_tests` made the test for, if it made it."""
    owner, _, test = canonical(test_id, device_type).partition("[")[0].rpartition("::")
    device = class_device(owner, device_type)
    return device if device and f"_{device}_" in f"{test}_" else None


def variant_for(test_id: str, made_for: str, device_type: str) -> str | None:
    """Returns the id of the copy for `device_type`, if this is the id of the copy for `made_for`."""
    owner, _, test = test_id.rpartition("::")
    start, suffix, end = f"{test}_".rpartition(f"_{made_for}_")
    if not (suffix and owner.endswith(made_for.upper())):
        return None
    return f"{owner[: -len(made_for)]}{device_type.upper()}::{start}_{device_type}_{end}"[:-1]


def generic_names(names: Sequence[str], device_type: str = "npu") -> list[str] | None:
    """Returns the class and test as the source has them, for a test that was generated for a device."""
    if len(names) != 2:
        return None
    owner, test = names
    suffix = next((each for each in _class_suffixes(device_type) if owner.endswith(each)), None)
    if not suffix:
        return None
    device = re.escape(suffix.lower())
    if suffix == "PRIVATEUSE1":
        device += f"|{re.escape(device_type)}"
    plain = re.fullmatch(rf"(.+)_(?:{device})(?:_.*)?", test)
    return [owner.removesuffix(suffix), plain[1] if plain else test]
