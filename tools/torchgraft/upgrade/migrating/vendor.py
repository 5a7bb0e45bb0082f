"""Works out which device the hand patches are for, and what they say that it can do."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from torchgraft.backends.capabilities import Capability
from torchgraft.backends.profile import PROFILE_FORMAT, Profile, load_profile, profile_files
from torchgraft.backends.vocabulary import built_in_vocabulary
from torchgraft.review.device_spelling import targets_of_change
from torchgraft.workspace.config import DEFAULT_BACKEND

# Unless a profile says otherwise, adapted tests take it that an accelerator has only these.
_USUAL = frozenset({Capability.COLLECTIVES, Capability.BFLOAT16, Capability.FLOAT64})


@dataclass(frozen=True)
class Vendor:
    backend: str  # the workspace's: a built-in name, or the path of a profile
    profile: Profile | None  # of the real device. None if the patches are for no device

    @property
    def own_file(self) -> Path | None:
        return Path(self.backend) if self.backend.lower().endswith(".toml") else None

    @property
    def package(self) -> str | None:
        """What `run` imports before any test."""
        return load_profile(self.backend).vendor_import

    @property
    def open_capabilities(self) -> frozenset[Capability]:
        """Those that a new profile may state. A user's own profile is not rewritten."""
        if not self.profile or self.own_file:
            return frozenset()
        return frozenset(Capability).difference(_USUAL, self.profile.capabilities)

    @property
    def lacking(self) -> frozenset[Capability]:
        """The capabilities whose tests are skipped on the device, whatever the patches show."""
        stated = self.profile.capabilities if self.profile else {}
        absent = {each for each in Capability if not stated.get(each, each in _USUAL)}
        return frozenset(absent - self.open_capabilities)

    def profiles(self, claimed: Iterable[str]) -> dict[str, bytes]:
        """Returns the workspace's profiles by their paths, with the capabilities that it claims."""
        if self.own_file:
            return {f"backends/{self.own_file.name}": self.own_file.read_bytes()}
        if not (self.profile and (claims := dict.fromkeys(sorted(claimed), True))):
            return {}
        settings = {
            "version": PROFILE_FORMAT.version,
            "extends": self.profile.name,
            "capabilities": {str(name): has for name, has in self.profile.capabilities.items()}
            | claims,
        }
        remark = "# The hand patches let tests run that need these capabilities.\n"
        return {f"backends/{self.profile.name}.toml": (remark + tomli_w.dumps(settings)).encode()}


def _named_device(patches: Iterable[bytes]) -> str | None:
    """Returns the type of the device that the patches' new lines name most, if that is in most patches."""
    vocabulary = built_in_vocabulary()
    rows = [patch.decode(errors="replace").splitlines() for patch in patches]
    added, removed = (
        ["\n".join(row for row in each if row.startswith(mark)) for each in rows] for mark in "+-"
    )
    likeliest = targets_of_change("\n".join(added), "\n".join(removed), vocabulary)[0]
    naming = [text for text in added if likeliest.mention.search(text)]
    return likeliest.device_type if 2 * len(naming) >= len(added) else None


def find_vendor(backend: str | None, folders: Iterable[Path], patches: Iterable[bytes]) -> Vendor:
    """Takes the device from `backend`, whose profile may be in one of `folders`, or else from the patches."""
    built_in = profile_files(None)
    if not backend:
        if not (device := _named_device(patches)):
            return Vendor(DEFAULT_BACKEND, None)
        is_simulated = load_profile(DEFAULT_BACKEND).device_type == device
        return Vendor(DEFAULT_BACKEND if is_simulated else device, load_profile(device))
    name = backend.strip().lower()
    files = (profile_files(folder).get(name) for folder in folders)
    own = next((file for file in files if file and file != built_in.get(name)), None)
    if own or name.endswith(".toml"):
        file = str((own or Path(backend)).absolute())
        return Vendor(file, load_profile(file))
    device = load_profile(backend).device_type
    return Vendor(name, None if device == "cpu" else load_profile(device))
