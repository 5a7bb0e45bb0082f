"""A limit, and the calls and chips for which it holds."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Any

from packaging.specifiers import SpecifierSet

from torchgraft.backends.profile import Profile
from torchgraft.run.lists.model import with_issue
from torchgraft.target.torchgraft_target.messages import LimitScope
from torchgraft.workspace.releases import spelled, version_of

LIMITS_VERSION = 1
MEMORY_FORMATS = ("channels_last", "channels_last_3d")
LAYOUTS = ("sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc")


class LimitKind(StrEnum):
    UNSUPPORTED = "unsupported"
    WRONG = "wrong"
    CRASH = "crash"
    FALLBACK = "fallback"
    TOLERANCE = "tolerance"


def allows(versions: str, version: str) -> bool:
    """A nightly build counts as the release that it leads to. An unknown version is in no range."""
    number = version_of(version)
    return not versions or (number is not None and spelled(number) in SpecifierSet(versions))


@dataclass(frozen=True)
class Limit:
    """What it does not name, it does not narrow."""

    name: str
    kind: LimitKind
    reason: str
    issue: str = ""
    ops: tuple[str, ...] = ()  # ATen's names, with no namespace or overload
    dtypes: tuple[str, ...] = ()
    rank_above: int | None = None
    contiguous: bool | None = None
    memory_formats: tuple[str, ...] = ()
    layouts: tuple[str, ...] = ()
    rtol: float = 0.0
    atol: float = 0.0
    chips: tuple[str, ...] = ()
    torch: str = ""  # a range of versions, as pip takes it
    vendor: str = ""  # the same, for the vendor's package
    guess: bool = False  # no run has confirmed it

    @property
    def full_reason(self) -> str:
        return with_issue(self.reason, self.issue)

    @property
    def inputs(self) -> tuple[object, ...]:
        """What it says of a call's inputs, beyond their dtype."""
        return self.rank_above, self.contiguous, self.memory_formats, self.layouts

    @property
    def speaks_of_inputs(self) -> bool:
        return self.inputs != (None, None, (), ())

    def names(self, op: str | None, dtype: str) -> bool:
        """Whether it speaks of that op in that dtype, at least for some inputs."""
        return (not self.ops or op in self.ops) and (not self.dtypes or dtype in self.dtypes)

    def holds_on(self, profile: Profile, device_name: str, torch: str, vendor: str) -> bool:
        """`vendor` is the package's name and its version."""
        here = {name.lower() for name in profile.chip_names(device_name)}
        is_this_chip = not self.chips or any(chip.lower() in here for chip in self.chips)
        vendor_version = vendor.partition(" ")[2]
        return is_this_chip and allows(self.torch, torch) and allows(self.vendor, vendor_version)

    def for_worker(self) -> LimitScope:
        return LimitScope(*(getattr(self, each.name) for each in fields(LimitScope)))

    def as_toml(self) -> dict[str, Any]:
        def short(names: Collection[str]) -> str | list[str]:
            return next(iter(names)) if len(names) == 1 else list(names)

        entry = {
            "name": self.name,
            "kind": self.kind.value,
            "op": short(self.ops),
            "dtype": short(self.dtypes),
            "rank_above": self.rank_above,
            "contiguous": self.contiguous,
            "memory_format": short(self.memory_formats),
            "layout": short(self.layouts),
            "reason": self.reason,
            "issue": self.issue,
            "guess": self.guess or None,
        }
        return {key: value for key, value in entry.items() if value not in (None, "", [])}
