"""A backend's profile, built in or from the workspace."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from torchgraft.backends.capabilities import Capability
from torchgraft.backends.wording import VendorWording, read_wording
from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.workspace.tables import Table, read_toml, toml_files

PROFILE_VERSION = 1
OTHER = "OTHER"
_BUILT_IN = Path(__file__).parent / "profiles"
# How test code spells the device. A profile of another device type does not inherit these.
_NAME_KEYS = (
    *("gate_flags", "gate_decorators", "redirects", "opened_gates"),
    *("allow_argument", "missing_dtypes", "capabilities", "fork_before_start"),
)
_KEYS = (
    *("version", "extends", "device_type", "module", "import", "collectives", "simulated"),
    *("fork_safe", "visible_devices", "ray_resource", "chips", "categories", "wording"),
    *_NAME_KEYS,
)


@dataclass(frozen=True)
class Profile:
    name: str
    device_type: str
    module: str
    vendor_import: str | None
    collectives: str | None
    simulated: bool
    fork_safe: bool
    visible_devices: str | None
    ray_resource: str | None
    chips: dict[str, tuple[str, ...]]
    categories: dict[str, re.Pattern[str]]
    # `Accelerator` says what these mean.
    gate_flags: dict[str, int] = field(default_factory=dict)
    gate_decorators: dict[str, int] = field(default_factory=dict)
    redirects: tuple[str, ...] = ()
    opened_gates: dict[str, tuple[str, ...]] = field(default_factory=dict)
    allow_argument: str | None = None
    missing_dtypes: tuple[str, ...] = ()
    wording: VendorWording = field(default_factory=VendorWording)
    capabilities: dict[Capability, bool] = field(default_factory=dict)  # of the rest, ask torch
    fork_before_start: bool = False  # a worker may fork after `import torch`, if no device was used

    @property
    def is_hardware(self) -> bool:
        return self.device_type != "cpu" and not self.simulated

    def chip_names(self, device_name: str) -> frozenset[str]:
        """The device's own name and those of its families."""
        families = (name for name, starts in self.chips.items() if device_name.startswith(starts))
        return frozenset({device_name, *families} - {""})

    def category(self, message: str) -> str:
        return next((name for name, sign in self.categories.items() if sign.search(message)), OTHER)


def _pattern(table: Table, name: str) -> re.Pattern[str]:
    try:
        return re.compile(table.require(name, str), re.IGNORECASE)
    except re.error as error:
        raise table.error(f"{name} is no regular expression: {error}.", name) from error


def _device_counts(table: Table) -> dict[str, int]:
    """Names of gates, each with the number of devices that it asks for."""
    counts = {name: table.require(name, int) for name in table.values}
    for name, count in counts.items():
        if not name.isidentifier():
            raise table.error(f"{name!r} is no Python name. Give a gate without its module.", name)
        if count < 1:
            raise table.error(f"{name} must ask for at least 1 device.", name)
    return counts


def _capabilities(table: Table) -> dict[Capability, bool]:
    stated = table.table("capabilities").allow(*Capability)
    missing = {each: False for each in Capability if each in table.names("missing_dtypes")}
    return missing | {Capability(name): stated.require(name, bool) for name in stated.values}


def _files(folder: Path | None) -> dict[str, Path]:
    return {path.stem.lower(): path for path in toml_files(folder)} if folder else {}


def _settings(path: Path) -> Table:
    table = read_toml(path).check_version("profile", PROFILE_VERSION).allow(*_KEYS)
    if "extends" not in table.values:
        return table
    built_in = _files(_BUILT_IN)
    base = _settings(built_in[table.choice("extends", built_in, "")])
    inherited = dict(base.values)
    device_type = (table.word("device_type") or "").lower()
    if device_type and device_type != inherited["device_type"]:
        inherited = {key: value for key, value in inherited.items() if key not in _NAME_KEYS}
    return Table({**inherited, **table.values}, table.where, table.spot)


def profile_files(folder: Path | None) -> dict[str, Path]:
    """By name: the built-in backends, and those in `folder`."""
    return _files(_BUILT_IN) | _files(folder)


def has_profile(name: str, folder: Path | None) -> bool:
    """Whether the backend is known, or is given as a path. Its profile may still be broken."""
    return name.lower().endswith(".toml") or name.strip().lower() in profile_files(folder)


def load_profile(name: str, folder: Path | None = None) -> Profile:
    """`name` is a built-in backend, a file's stem in `folder`, or the path of a TOML file."""
    known = profile_files(folder)
    path = Path(name) if name.lower().endswith(".toml") else known.get(name.strip().lower())
    if path is None:
        hint = did_you_mean(name, known) or f" Known: {', '.join(sorted(known))}."
        raise TorchgraftError(f"There is no backend {name!r}.{hint}")
    table = _settings(path)
    device_type = table.require("device_type", str).strip().lower()
    if table.get("simulated", bool) and device_type != "npu":
        raise table.error("the simulator's device_type is always npu.", "device_type")
    chips, categories = table.table("chips"), table.table("categories")
    opened = table.table("opened_gates")
    return Profile(
        name=path.stem.lower(),
        device_type=device_type,
        module=table.word("module") or f"torch.{device_type}",
        vendor_import=table.word("import"),
        collectives=table.word("collectives"),
        simulated=table.get("simulated", bool, False),
        fork_safe=table.get("fork_safe", bool, False),
        fork_before_start=table.get("fork_before_start", bool, table.get("fork_safe", bool, True)),
        visible_devices=table.word("visible_devices"),
        ray_resource=table.word("ray_resource"),
        chips={family.strip(): chips.names(family) for family in chips.values},
        categories={kind: _pattern(categories, kind) for kind in categories.values},
        gate_flags=_device_counts(table.table("gate_flags")),
        gate_decorators=_device_counts(table.table("gate_decorators")),
        redirects=table.names("redirects"),
        opened_gates={module.strip(): opened.names(module) for module in opened.values},
        allow_argument=table.word("allow_argument"),
        missing_dtypes=table.names("missing_dtypes"),
        wording=read_wording(table.table("wording")),
        capabilities=_capabilities(table),
    )
