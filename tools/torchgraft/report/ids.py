"""Test ids, and the device names that upstream puts into them."""

import re

_DEVICE_CLASS = re.compile(r"(CPU|CUDA|NPU|PRIVATEUSE1|XPU|MPS|HPU|META)$")


def canonical(test_id: str, device_type: str = "npu") -> str:
    """One spelling for a class that torch names after the device or after its dispatch key."""
    return test_id.replace("PRIVATEUSE1", device_type.upper())


def generic_names(names: list[str]) -> list[str] | None:
    """The class and test as the source has them, for a test that was generated for a device."""
    suffix = _DEVICE_CLASS.search(names[0]) if len(names) == 2 else None
    if not suffix:
        return None
    device = "(?:npu|privateuse1)" if suffix[0] == "PRIVATEUSE1" else suffix[0].lower()
    plain = re.fullmatch(rf"(.+)_{device}(?:_.*)?", names[1])
    return [names[0][: suffix.start()], plain[1] if plain else names[1]]
