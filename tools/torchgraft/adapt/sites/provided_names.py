"""Defines the names that a patch adds for its edits. A patched file imports nothing of torchgraft."""

import re

from torchgraft.adapt.sites.rule import (
    COLLECTIVE_BACKEND,
    DEVICE_TYPE,
    TORCH,
    UNITTEST,
    capability_flag,
    capability_gate,
    provided,
)
from torchgraft.backends.capabilities import VARIABLE_PREFIX, Capability

MODULES = ("os", "pytest", "torch", "unittest")
_DEVICE_TYPE_HELPERS = "torch.testing._internal.common_device_type"
_COMMON_UTILS = "torch.testing._internal.common_utils"
_HOMES = {
    "has_triton": "torch.utils._triton",
    **dict.fromkeys(
        ("TEST_ACCELERATOR", "TEST_MULTIACCELERATOR", "HardwareClassification"), _COMMON_UTILS
    ),
}
_DEVICE_HAS, _HAS_TRITON = provided("device_has"), provided("has_triton")
# torch's own answer, which holds unless the profile states another.
_DEFAULTS = {
    Capability.TRITON: f"{_HAS_TRITON}()",
    Capability.INDUCTOR: f'{_HAS_TRITON}() or {DEVICE_TYPE} == "mps"',
    Capability.FLEX_ATTENTION: f'{DEVICE_TYPE} in ("cuda", "xpu")',
    Capability.COLLECTIVES: f"{TORCH}.distributed.is_backend_available({COLLECTIVE_BACKEND})",
    Capability.BFLOAT16: "True",
    Capability.FLOAT64: f'{DEVICE_TYPE} != "mps"',
}


def _accelerator_type(fallback: str) -> str:
    # Without `check_available`, a CUDA wheel on a machine with no GPU answers "cuda".
    asked = f"{TORCH}.accelerator.current_accelerator(check_available=True)"
    return f'getattr(\n    {asked}, "type", "{fallback}"\n)'


def _capability_definitions(name: Capability) -> dict[str, str]:
    flag = capability_flag(name)
    asked = f'{_DEVICE_HAS}(\n    "{name}", {_DEFAULTS[name]}\n)'
    reason = f'"requires an accelerator with {name}"'
    return {
        flag.strip("\0"): f"{TORCH}.accelerator.is_available() and {asked}",
        capability_gate(name).strip("\0"): f"{UNITTEST}.skipUnless(\n    {flag}, {reason}\n)",
    }


# A value, or a whole function whose name is `{name}`.
DEFINITIONS = {
    "device_type": _accelerator_type("cpu"),
    "device_module": f"{TORCH}.get_device_module({DEVICE_TYPE})",
    "requires_accelerator": (
        f'{UNITTEST}.skipUnless(\n    {TORCH}.accelerator.is_available(), "requires an accelerator"\n)'
    ),
    "onlyAccelerator": f'{provided("skipCPUIf")}(True, "requires an accelerator")',
    # NCCL where the device has no library of its own, so that nothing changes there.
    "collective_backend": (
        f'(\n    "nccl"\n    if {DEVICE_TYPE} in ("cpu", "mps")\n'
        f'    else {TORCH}.distributed.Backend.default_device_backend_map.get({DEVICE_TYPE}, "nccl")\n)'
    ),
    "device_has": (
        "def {name}(capability, default=True):\n"
        "    # Whoever runs the tests may know more of the device than torch does.\n"
        f'    answer = {provided("os")}.getenv(f"{VARIABLE_PREFIX}{{capability.upper()}}")\n'
        '    return default if answer is None else answer == "1"'
    ),
    "other_accelerator_has": (
        "def {name}(capability):\n"
        f'    return {DEVICE_TYPE} not in ("cpu", "cuda") and {_DEVICE_HAS}(capability)'
    ),
    "dtypesIfAccelerator": (
        "def {name}(*args):\n"
        "    def decorate(test):\n"
        "        # torch looks a plug-in's device up by either of its two names.\n"
        f'        for name in {{"cuda", "privateuse1", {DEVICE_TYPE}}} - {{"cpu", "mps"}}:\n'
        f"            test = {provided('dtypes')}(*args, device_type=name)(test)\n"
        "        return test\n\n"
        "    return decorate"
    ),
    **{name: text for each in Capability for name, text in _capability_definitions(each).items()},
}
# In torch's shared helpers, a machine with no accelerator must see no change at all.
HELPER_DEFINITIONS = DEFINITIONS | {
    "device_type": _accelerator_type("cuda"),
    "HAS_DISTRIBUTED_ACCELERATOR": f'{TORCH}.accelerator.is_available() and {DEVICE_TYPE} != "mps"',
}

# How to tell that a file's own definition of a name means the same.
_SIGNS = {
    "device_type": re.compile(r"""(?s)current_accelerator\(.*["']cpu["']"""),
    "device_module": re.compile(r"get_device_module\(\w*_type\)$"),
    "requires_accelerator": re.compile(r"accelerator\.is_available\(\)"),
    "onlyAccelerator": re.compile(r"skipCPUIf\(True"),
}
_OUR_SIGN = re.compile(
    rf"""\bdevice_has\d*_?\(|{VARIABLE_PREFIX}|default_device_backend_map\.get\(\w+, ["']nccl"""
    r"""|["']requires an accelerator with|either of its two names|^HAS_DISTRIBUTED_ACCELERATOR"""
    r"""|current_accelerator\(check_available=True\), ["']type["'], ["']cuda["']"""
)


def home_of(name: str) -> str:
    """Returns the module from which a name without a definition is imported."""
    return _HOMES.get(name, _DEVICE_TYPE_HELPERS)


def is_provided_definition(text: str) -> bool:
    """Tells whether a patch wrote this statement. It names CUDA on purpose, and must not change."""
    return bool(_OUR_SIGN.search(text))


def means_the_same(kind: str, text: str, *, in_helper: bool) -> bool:
    if kind in _SIGNS and not (in_helper and kind == "device_type"):
        return bool(_SIGNS[kind].search(text))
    return is_provided_definition(text)
