"""Writes and reads the comments above a rule-made diff. `git apply` and `patch` pass over them."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar

from torchgraft.errors import TorchgraftError

PATCH_VERSION = 1
# Stands among the rules of a patch that holds hand edits too.
HAND_EDIT = "hand-edit"
_FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?# torchgraft patch, format (\d+)\r?\n")
_HASH_LINE = re.compile(rb"(?m)^# sha256: ([0-9a-f]+)\r?\n")
_STATES_LINE = re.compile(rb"(?m)^# states: .*\n(?=# sha256: )")
Item = TypeVar("Item")


class Origin(Enum):
    RULES = "rules"
    EDITED = "edited"  # made by rules, then changed directly
    HAND = "hand"


def _hash(text: bytes) -> bytes:
    # A checkout that converts line ends has not edited the patch.
    return hashlib.sha256(text.replace(b"\r", b"")).hexdigest()[:32].encode()


def with_header(
    diff: bytes,
    release: str,
    rules: Iterable[str],
    options: Mapping[str, Any],
    states: Sequence[str],
) -> bytes:
    """Puts the header above a diff.

    `options` are what it takes to make the patch again with no adapter at hand.
    `states` are the file's hashes after the rules and after each hand edit. They tell an older
    `.edit` file, which the patch includes, from a colleague's, which it lacks.
    """
    lines = (
        f"# torchgraft patch, format {PATCH_VERSION}\n"
        f"# release: {release}\n"
        f"# rules: {', '.join(sorted(set(rules)))}\n"
    )
    lines += f"# options: {json.dumps(options)}\n" if options else ""
    lines += f"# states: {' '.join(states)}\n" if states else ""
    return lines.encode() + b"# sha256: " + _hash(diff) + b"\n" + diff


def origin_of(patch: bytes, path: Path) -> Origin:
    first = _FIRST_LINE.match(patch)
    if not first:
        return Origin.HAND
    if int(first[1]) > PATCH_VERSION:
        raise TorchgraftError(
            f"{path}: this is version {int(first[1])} of the patch format, and this torchgraft "
            f"knows versions up to {PATCH_VERSION}. Upgrade torchgraft."
        )
    stated = _HASH_LINE.search(patch)
    intact = stated and stated[1] == _hash(patch[stated.end() :])
    return Origin.RULES if intact else Origin.EDITED


def header_value(patch: bytes, name: str) -> str:
    top = patch[: max(0, patch.find(b"\ndiff "))]
    line = re.search(rb"(?m)^# %b: (.*?)\r?$" % name.encode(), top)
    return line[1].decode(errors="replace") if line else ""


def header_rules(patch: bytes) -> list[str]:
    return header_value(patch, "rules").replace(",", " ").split()


def header_states(patch: bytes) -> list[str]:
    return header_value(patch, "states").split()


def is_same_patch(patch: bytes, present: bytes) -> bool:
    """Compares two patches, but for their line ends and their line of states, which is optional."""
    wanted = _STATES_LINE.sub(b"", patch)
    found = _STATES_LINE.sub(b"", present)
    return wanted in (found, found.replace(b"\r\n", b"\n"))


def joined_items(base: Sequence[Item], ours: Sequence[Item], theirs: Sequence[Item]) -> list[Item]:
    """Merges three lists: returns what both sides kept, and what either added."""
    every = dict.fromkeys((*ours, *theirs))
    return [each for each in every if each not in base or (each in ours and each in theirs)]


def is_intact(patch: bytes) -> bool:
    return origin_of(patch, Path()) == Origin.RULES


def is_rules_alone(patch: bytes) -> bool:
    return not patch or (is_intact(patch) and HAND_EDIT not in header_rules(patch))
