"""What the tags of a disabled-tests list mean: upstream's platforms, and torch_npu's chips."""

import os
import sys
from collections.abc import Collection
from functools import cache

from torchgraft.backends.profile import Profile, profile_files
from torchgraft.run.lists.own import profile_has_chip

_SYSTEMS = {"linux": {"linux"}, "darwin": {"mac", "macos"}, "win32": {"win", "windows"}}
# PYTORCH_TEST_WITH_<NAME>=1 turns these platforms on.
_MODES = {
    "ROCM": {"rocm"},
    "ASAN": {"asan"},
    "SLOW": {"slow"},
    "DYNAMO": {"dynamo", "dynamo_wrapped"},
    "AOT_EAGER": {"dynamo", "dynamo_wrapped"},
    "INDUCTOR": {"dynamo", "dynamo_wrapped", "inductor"},
}
# torch_npu knows two kinds of chip: these, which it tags 910A, and all others, which it tags A2.
_FIRST_CHIPS = ("Ascend910A", "Ascend910P")
_ASCEND_TAGS = ("910A", "A2")


def known_tags(backends: Collection[str] = ()) -> set[str]:
    return set(_ASCEND_TAGS).union(*_SYSTEMS.values(), *_MODES.values(), backends, _built_in())


@cache
def _built_in() -> frozenset[str]:
    return frozenset(profile_files(None))


def is_own_chip(tag: str, profile: Profile) -> bool:
    """Returns whether a tag is a chip of the profile. torch_npu reads none but its two tags."""
    return profile.device_type != "npu" and profile_has_chip(profile, tag)


class TagReader:
    """Tells which tags apply to one backend and chip on this machine."""

    def __init__(self, profile: Profile, device_name: str, backends: Collection[str]) -> None:
        self._profile = profile
        self._known = {tag.lower() for tag in known_tags(backends)}
        modes = (n for key, n in _MODES.items() if os.getenv(f"PYTORCH_TEST_WITH_{key}") == "1")
        self._here = {profile.name}.union(_SYSTEMS.get(sys.platform, ()), *modes)
        self._ruled_out = ""
        if profile.device_type == "npu":
            is_first = any(name in device_name for name in _FIRST_CHIPS)
            own, self._ruled_out = ("910a", "a2") if is_first else ("a2", "910a")
            self._here.add(own)
        else:
            self._here |= {profile.device_type, *map(str.lower, profile.chip_names(device_name))}

    def disables(self, tags: Collection[str]) -> bool:
        """Returns whether a test with these tags is skipped here.

        As upstream and torch_npu do, it ignores unknown tags, and takes no tag to mean everywhere.
        """
        named = {tag.lower() for tag in tags}
        if self._ruled_out in named:
            return False
        conditions = (tag in self._known or is_own_chip(tag, self._profile) for tag in named)
        return bool(named & self._here) or not any(conditions)
