"""A backend's profile, built in or from the workspace."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from torchgraft.backends.capabilities import Capability
from torchgraft.backends.driving import Calls, Variables
from torchgraft.backends.wording import VendorWording
from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.target.torchgraft_target.messages import Backend
from torchgraft.workspace.files import toml_files
from torchgraft.workspace.parsing import parse_toml
from torchgraft.workspace.records import (
    FileFormat,
    Key,
    Parsed,
    Text,
    Word,
    Words,
    convert,
    wrong_choice,
)
from torchgraft.workspace.where import Where

PROFILE_FORMAT = FileFormat("profile")
OTHER = "OTHER"
_BUILT_IN = Path(__file__).parent / "profiles"
# How code spells and drives the device. A profile of another device type does not inherit these.
_NAME_KEYS = (
    *("gate_flags", "gate_decorators", "redirects", "opened_gates"),
    *("allow_argument", "missing_dtypes", "capabilities", "fork_before_start"),
    *("calls", "variables", "test_base"),
)


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE)
    except re.error as error:
        raise ValueError(f"is no regular expression: {error}") from error


def _gate_name(name: str) -> str:
    if not name.isidentifier():
        raise TorchgraftError(f"{name!r} is no Python name. Give a gate without its module.")
    return name


def _device_count(count: int) -> int:
    if count < 1:
        raise ValueError("must ask for at least 1 device")
    return count


_Pattern = Annotated[re.Pattern[str], Parsed(Text, _pattern)]
# Names of gates, each with the number of devices that it asks for.
_Gates = dict[Annotated[str, Parsed(str, _gate_name)], Annotated[int, Parsed(int, _device_count)]]


@dataclass(frozen=True)
class Profile:
    """Describes a backend. Stored results hold a hash of its repr, so keep the fields as they are."""

    name: str
    device_type: Annotated[str, Parsed(Text, lambda text: text.strip().lower())]
    module: Word = ""
    vendor_import: Annotated[Word | None, Key("import")] = None
    collectives: Word | None = None
    simulated: bool = False
    fork_safe: bool = False
    visible_devices: Word | None = None
    ray_resource: Word | None = None
    chips: dict[Word, Words] = field(default_factory=dict)
    categories: dict[str, _Pattern] = field(default_factory=dict)
    # `Accelerator` says what these mean.
    gate_flags: _Gates = field(default_factory=dict)
    gate_decorators: _Gates = field(default_factory=dict)
    redirects: Words = ()
    opened_gates: dict[Word, Words] = field(default_factory=dict)
    allow_argument: Word | None = None
    missing_dtypes: Words = ()
    wording: VendorWording = field(default_factory=VendorWording)
    capabilities: dict[Capability, bool] = field(default_factory=dict)  # of the rest, ask torch
    fork_before_start: bool = False  # a worker may fork after `import torch`, if no device was used
    calls: Calls = field(default_factory=Calls, repr=False)
    variables: Variables = field(default_factory=Variables, repr=False)
    test_base: Word = field(default="", repr=False)  # a file for upstream's TORCH_TEST_DEVICES

    @property
    def driving(self) -> list[object]:
        """What it states of how to drive the device. The repr leaves that out."""
        base = Path(self.test_base).read_bytes() if self.test_base else b""
        parts = self.calls, self.variables, base
        return [each for each in parts if each != type(each)()]

    @property
    def for_target(self) -> Backend:
        return Backend(
            self.device_type,
            self.vendor_import or "",
            **vars(self.calls),
            default_variables=self.variables.default,
            unset_variables=self.variables.unset,
            test_base=self.test_base,
        )

    @property
    def is_hardware(self) -> bool:
        return self.device_type != "cpu" and not self.simulated

    def chip_names(self, device_name: str) -> frozenset[str]:
        """Returns the device's own name and those of its families."""
        whole = f"{device_name}$"
        families = (name for name, starts in self.chips.items() if whole.startswith(starts))
        return frozenset({device_name, *families} - {""})

    def category(self, message: str) -> str:
        return next((name for name, sign in self.categories.items() if sign.search(message)), OTHER)


def _files(folder: Path | None) -> dict[str, Path]:
    return {path.stem.lower(): path for path in toml_files(folder)} if folder else {}


def _settings(path: Path) -> dict[str, Any]:
    """Returns the file's values over those of the profile that it extends."""
    PROFILE_FORMAT.check(own := parse_toml(path), Where.file(path))
    if "extends" not in own:
        return own
    built_in = _files(_BUILT_IN)
    if (base := str(own["extends"]).strip().lower()) not in built_in:
        raise Where.file(path).error(wrong_choice("extends", own["extends"], built_in), "extends")
    inherited = _settings(built_in[base])
    if str(own.get("device_type", "")).strip().lower() not in ("", inherited["device_type"]):
        inherited = {key: value for key, value in inherited.items() if key not in _NAME_KEYS}
    return inherited | own


def profile_files(folder: Path | None) -> dict[str, Path]:
    """Returns the profiles that are built in or lie in `folder`, by the backend's name."""
    return _files(_BUILT_IN) | _files(folder)


def has_profile(name: str, folder: Path | None) -> bool:
    """Returns whether the backend is known, or is given as a path.

    Its profile may still be broken.
    """
    return name.lower().endswith(".toml") or name.strip().lower() in profile_files(folder)


def load_profile(name: str, folder: Path | None = None) -> Profile:
    """Reads the profile of a built-in backend, of a backend in `folder`, or at a TOML path."""
    known = profile_files(folder)
    path = Path(name) if name.lower().endswith(".toml") else known.get(name.strip().lower())
    if path is None:
        hint = did_you_mean(name, known) or f" Known: {', '.join(sorted(known))}."
        raise TorchgraftError(f"There is no backend {name!r}.{hint}")
    settings, where = _settings(path), Where.file(path)
    profile = convert(settings, Profile, where, ["version", "extends"], name=path.stem.lower())
    if profile.simulated and profile.device_type != "npu":
        raise where.error("the simulator's device_type is always npu.", "device_type")
    test_base = path.absolute().parent / profile.test_base
    if profile.test_base and not test_base.is_file():
        raise where.error(f"test_base: there is no file {test_base}.", "test_base")
    missing = {each: False for each in Capability if each in profile.missing_dtypes}
    return replace(
        profile,
        module=profile.module or f"torch.{profile.device_type}",
        test_base=profile.test_base and str(test_base),
        capabilities=missing | profile.capabilities,
        fork_before_start=settings.get("fork_before_start", settings.get("fork_safe", True)),
    )
