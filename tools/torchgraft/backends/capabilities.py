"""What a test may need of an accelerator, beyond that it is there."""

from collections.abc import Collection
from enum import StrEnum


class Capability(StrEnum):
    """A feature that a test may need. The rarest is first, and a test counts under its first."""

    TRITON = "triton"
    AUTOTUNING = "autotuning"  # Inductor picks among kernels by timing them
    FLEX_ATTENTION = "flex_attention"
    GENERATED_CODE = "generated_code"  # Inductor's code for the device is like that for CUDA
    INDUCTOR = "inductor"  # `torch.compile` has a backend that generates code for the device
    FLASH_ATTENTION = "flash_attention"
    EFFICIENT_ATTENTION = "efficient_attention"
    FUSED_ATTENTION = "fused_attention"  # a kernel of either kind
    FLOAT8 = "float8"
    COLLECTIVES = "collectives"
    BFLOAT16 = "bfloat16"
    FLOAT64 = "float64"


# A gate for the first serves a test that needs the others.
_IMPLIED = {
    Capability.TRITON: {Capability.GENERATED_CODE, Capability.INDUCTOR},
    Capability.AUTOTUNING: {Capability.GENERATED_CODE, Capability.INDUCTOR},
    Capability.GENERATED_CODE: {Capability.INDUCTOR},
}
VARIABLE_PREFIX = "PYTORCH_TEST_DEVICE_HAS_"


def without_implied(capabilities: Collection[Capability]) -> list[Capability]:
    """Returns those that a gate must name to ask for them all, the rarest first."""
    implied = {other for each in capabilities for other in _IMPLIED.get(each, ())}
    return [each for each in Capability if each in capabilities and each not in implied]


def capability_variables(stated: dict[Capability, bool]) -> dict[str, str]:
    """Returns the environment through which adapted tests learn what a profile states."""
    return {f"{VARIABLE_PREFIX}{name.upper()}": str(int(has)) for name, has in stated.items()}
