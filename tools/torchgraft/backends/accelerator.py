"""How test code spells one kind of accelerator."""

import re
from dataclasses import dataclass
from functools import cached_property

from torchgraft.backends.profile import Profile

# The CPU's collective library. A backend that borrows it has none of its own.
CPU_COLLECTIVES = "gloo"


@dataclass(frozen=True)
class Accelerator:
    """The names of one device type. The comments give those of `npu`."""

    device_type: str  # npu. It is also the name of the method that moves a tensor
    module: str  # torch.npu
    package: str | None = None  # torch_npu. None if torch has the device built in
    collectives: str | None = None  # hccl
    redirects: tuple[str, ...] = ()  # modules that make CUDA's names mean this device
    opened_gates: tuple[tuple[str, str], ...] = ()  # a module, and a CUDA gate that it opens
    own_flags: tuple[tuple[str, int], ...] = ()
    own_decorators: tuple[tuple[str, int], ...] = ()
    allow_argument: str | None = None  # what `instantiate_device_type_tests` must be passed
    missing_dtypes: tuple[str, ...] = ()

    @classmethod
    def from_profile(cls, profile: Profile) -> "Accelerator":
        opened = profile.opened_gates.items()
        return cls(
            device_type=profile.device_type,
            module=profile.module,
            package=profile.vendor_import,
            collectives=None if profile.collectives == CPU_COLLECTIVES else profile.collectives,
            redirects=profile.redirects,
            opened_gates=tuple((module, gate) for module, gates in opened for gate in gates),
            own_flags=tuple(profile.gate_flags.items()),
            own_decorators=tuple(profile.gate_decorators.items()),
            allow_argument=profile.allow_argument,
            missing_dtypes=profile.missing_dtypes,
        )

    @property
    def label(self) -> str:
        """The device type in capitals, such as `NPU`, as prose and generated test classes have it."""
        return self.device_type.upper()

    @property
    def tensor_attribute(self) -> str:
        """The attribute that tells whether a tensor is on the device, such as `is_npu`."""
        return f"is_{self.device_type}"

    @property
    def only_decorator(self) -> str:
        """The decorator, such as `onlyNPU`, that keeps only this device's copy of a test."""
        return f"only{self.label}"

    @property
    def gate_flags(self) -> dict[str, int]:
        """Names such as `TEST_NPU` that say only that the device is there, and how many of it."""
        usual = {f"{prefix}_{self.label}": 1 for prefix in ("TEST", "HAS", "RUN")}
        return usual | dict(self.own_flags)

    @property
    def gate_decorators(self) -> dict[str, int]:
        """Decorators such as `requires_npu` that skip without the device, and how many they need."""
        usual = {f"requires_{word}": 1 for word in (self.device_type, self.collectives) if word}
        return usual | dict(self.own_decorators)

    @property
    def availability_calls(self) -> frozenset[str]:
        """The full names of the functions that say whether the device is there."""
        modules = (self.module, f"torch.backends.{self.device_type}")
        return frozenset(f"{module}.is_available" for module in modules)

    @cached_property
    def mention(self) -> re.Pattern[str]:
        """A pattern that finds the device type as a word or in a name, or one of its own gates.

        It finds `npu` in `is_npu`, `onlyNPU` and `skipIfNpu`, but not in `input` or `Input`.
        """
        lower = re.escape(self.device_type)
        upper, title = re.escape(self.label), re.escape(self.device_type.title())
        # Each look behind comes after its word, which makes the search several times faster.
        spellings = [
            f"{lower}(?<![A-Za-z]{lower})",
            f"{upper}(?<![A-Z]{upper})",
            f"{title}(?![a-z])",
        ]
        gates = (*self.gate_flags, *self.gate_decorators)
        unusual = [gate for gate in gates if not re.search("|".join(spellings), gate)]
        return re.compile("|".join([*spellings, *map(re.escape, unusual)]))

    def is_device_string(self, text: str) -> bool:
        """Returns whether the text names this device, as `npu` and `npu:1` do."""
        return re.fullmatch(rf"{re.escape(self.device_type)}(:\d+)?", text) is not None
