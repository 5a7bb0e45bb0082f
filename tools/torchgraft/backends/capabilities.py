"""What a test may need of an accelerator, beyond that it is there."""

from enum import StrEnum


class Capability(StrEnum):
    """A feature that a test may need. The rarest is first, and a test counts under its first."""

    TRITON = "triton"
    FLEX_ATTENTION = "flex_attention"
    INDUCTOR = "inductor"  # `torch.compile` has a backend that generates code for the device
    COLLECTIVES = "collectives"
    BFLOAT16 = "bfloat16"
    FLOAT64 = "float64"


VARIABLE_PREFIX = "PYTORCH_TEST_DEVICE_HAS_"


def capability_variables(stated: dict[Capability, bool]) -> dict[str, str]:
    """Returns the environment through which adapted tests learn what a profile states."""
    return {f"{VARIABLE_PREFIX}{name.upper()}": str(int(has)) for name, has in stated.items()}
