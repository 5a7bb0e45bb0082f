"""Says where the names come from that edits use. A patched file imports nothing of torchgraft."""

import re
from collections.abc import Callable

from torchgraft.adapt.sites.rule import DEVICE_TYPE, TORCH, UNITTEST
from torchgraft.backends.capabilities import VARIABLE_PREFIX

MODULES = ("os", "pytest", "sys", "torch", "unittest")
# Tests may import all names of one of torch's helpers, and must keep their own.
IN_HELPERS = {
    "device_type": "accelerator_type",
    "device_module": "accelerator_module",
    "collective_backend": "accelerator_backend",
}
# Without `check_available`, a CUDA wheel on a machine with no GPU answers "cuda".
DEVICE_TYPE_DEFINITION = (
    f'getattr(\n    {TORCH}.accelerator.current_accelerator(check_available=True), "type", "cpu"\n)'
)
# What a patch may write in place of a name, so that it stands alone.
SPELT_OUT = {
    "device_module": f"{TORCH}.get_device_module({DEVICE_TYPE})",
    "requires_accelerator": (
        f'{UNITTEST}.skipIf(not {TORCH}.accelerator.is_available(), "requires an accelerator")'
    ),
}

_MARKED = re.compile("\0(\\w+)\0")
_IN_COMMON_UTILS = ("TEST_ACCELERATOR", "TEST_MULTIACCELERATOR", "HardwareClassification")
# How to tell that a file's own definition of a name means the same.
_SIGNS = {
    "device_type": re.compile(r"""(?s)current_accelerator\(.*["']cpu["']"""),
    "device_module": re.compile(r"get_device_module\(\w*_type\)$"),
    "requires_accelerator": re.compile(r"accelerator\.is_available\(\)"),
    "onlyAccelerator": re.compile(r"skipCPUIf\(True"),
}
# Stored patches, and hand-made ones that grew from them, hold such definitions themselves.
_OUR_SIGN = re.compile(
    rf"""\bdevice_has\d*_?\(|{VARIABLE_PREFIX}|default_device_backend_map\.get\(\w+, ["']nccl"""
    r"""|["']requires an accelerator with|either of its two names|^HAS_DISTRIBUTED_ACCELERATOR"""
    r"""|current_accelerator\(check_available=True\), ["']type["'], ["']cuda["']"""
)


def marked_names(text: str) -> list[str]:
    return _MARKED.findall(text)


def spelt(text: str, spell: Callable[[str], str]) -> str:
    return _MARKED.sub(lambda match: spell(match[1]), text)


def home_of(name: str) -> str:
    """Returns the module of upstream's that has the name."""
    module = "common_utils" if name in _IN_COMMON_UTILS else "common_device_type"
    return f"torch.testing._internal.{module}"


def is_provided_definition(text: str) -> bool:
    """Tells whether a patch wrote this statement. It names CUDA on purpose, and must not change."""
    return bool(_OUR_SIGN.search(text))


def means_the_same(kind: str, text: str) -> bool:
    return bool(_SIGNS[kind].search(text)) if kind in _SIGNS else is_provided_definition(text)
