"""Reads the set of hand patches, and sorts its changes by the file that they edit."""

import email.policy
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from email import message_from_string
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.patching.diffs.canonical import canonical_patch
from torchgraft.patching.diffs.header import Origin, origin_of
from torchgraft.patching.diffs.model import ADDED, REMOVED, Change, PatchError
from torchgraft.patching.diffs.reader import parse_patch
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.patchset import Applied, PatchedTree

_LONGEST_REASON = 300
_NO_PROSE = re.compile(
    r"(?m)^(?:(?:Index:|Author:|diff |index |={5}|# \w+:|# torchgraft patch).*)\n?"
)


def changed_lines(patch: bytes) -> int:
    """Returns how many lines a patch adds and removes."""
    with suppress(PatchError):
        hunks = (hunk for diff in parse_patch(patch).files for hunk in diff.hunks)
        return sum(line.mark in (ADDED, REMOVED) for hunk in hunks for line in hunk.lines)
    return 0


def readable_text(patches: PatchSet, name: str) -> bytes:
    """Returns a patch as `patch -p1` takes it, or nothing if it cannot be read."""
    with suppress(PatchError):
        return patches.read(name)
    return b""


def reason_of(applied: Applied) -> str:
    """Returns the patch's name, with the subject or the first paragraph of its message."""
    texts = [message.decode(errors="replace").replace("\r", "") for message in applied.messages]
    mails = (message_from_string(text, policy=email.policy.default) for text in texts)
    subjects = [re.sub(r"^\[PATCH.*?\] *", "", str(mail["Subject"] or "")) for mail in mails]
    words = (
        "; ".join(filter(None, subjects)) or _NO_PROSE.sub("", texts[0]).strip().split("\n\n")[0]
    )
    words = " ".join(words.split())[:_LONGEST_REASON]
    return f"from {applied.patch}" + (f": {words}" if words else "")


def _is_plain_edit(change: Change) -> bool:
    is_in_place = change.source == change.path and change.executable is None
    return is_in_place and bool(change.before and change.after)


class HandPatches:
    """A set of patches, applied to upstream in memory."""

    def __init__(self, patches: PatchSet, upstream: Path) -> None:
        self.patches, self.tree = patches, PatchedTree(upstream)
        self.applied = self.tree.apply_set(patches)
        failed = [each for each in self.applied if each.error]
        if 2 * len(failed) > len(self.applied):
            raise TorchgraftError(
                f"{len(failed):,} of {len(self.applied):,} patches in {patches.folder} do not apply, "
                f"such as {failed[0].patch}: {failed[0].error}. Were they made for another release?"
            )

    def text(self, name: str) -> bytes:
        return readable_text(self.patches, name)

    def versions(self, files: Collection[str]) -> dict[str, dict[str, bytes]]:
        """Returns, for those of the files that are only edited, their content after each patch."""
        found: dict[str, dict[str, bytes]] = {}
        others: set[str] = set()
        for applied in self.applied:
            for change in applied.changes:
                found.setdefault(change.path, {})[applied.patch] = change.after or b""
                if not _is_plain_edit(change):
                    others |= {change.path, change.source}
        return {path: each for path, each in found.items() if path in files and path not in others}

    def left_over(self, taken: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """Yields what stays of each patch, once the changes of some files are taken out of it."""
        for applied in self.applied:
            changes = [change for change in applied.changes if change.path not in taken]
            text = self.text(applied.patch) if changes else b""
            # With the header of a rule-made patch, `adapt` would write over it.
            has_header = origin_of(text, self.patches.file(applied.patch)) != Origin.HAND
            if has_header or applied.merged or len(changes) < len(applied.changes):
                messages = [b"" if has_header else each for each in applied.messages]
                text = canonical_patch(messages, changes) if changes else b""
            if text:
                yield applied.patch, text
