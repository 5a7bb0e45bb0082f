"""Hand edits: for one file, a series of diffs over the rules' output, each with its reason."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.patching.diff import blob_hash, make_diffs
from torchgraft.patching.hunks import apply_hunks
from torchgraft.patching.merge import merge_file
from torchgraft.patching.model import FileDiff, PatchError
from torchgraft.patching.reader import parse_patch, patch_bytes
from torchgraft.workspace.atomic import write_file

EDITS_VERSION = 1
_SUFFIX = ".edit"
_FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?# torchgraft hand edits, format (\d+)\r?\n")
_REASON = re.compile(rb"(?m)^# reason: ?(.*?)\r?\n")


@dataclass(frozen=True)
class History:
    """A file's content after the rules, and after each hand edit."""

    states: list[bytes]
    reasons: list[str]

    @property
    def final(self) -> bytes:
        return self.states[-1]

    def then(self, content: bytes, reason: str) -> "History":
        """Going back to an earlier state withdraws the edits since."""
        if content in self.states:
            kept = self.states.index(content)
            return History(self.states[: kept + 1], self.reasons[:kept])
        return History([*self.states, content], [*self.reasons, reason])


class EditConflict(Exception):
    def __init__(self, cause: str, marked: bytes | None = None) -> None:
        super().__init__(cause)
        self.marked = marked  # the file with conflict markers, if there is one to show


def edits_path(folder: Path, path: str) -> Path:
    return folder / (path + _SUFFIX)


def edited_paths(folder: Path) -> list[str]:
    found = (file.relative_to(folder).as_posix() for file in folder.rglob(f"*{_SUFFIX}"))
    return sorted(name.removesuffix(_SUFFIX) for name in found)


def read_edits(file: Path) -> list[tuple[str, FileDiff]]:
    if not file.is_file():
        return []
    try:
        data = patch_bytes(file)
        first = _FIRST_LINE.match(data)
        top, *rest = _REASON.split(data)
        if not first or top[first.end() :].strip():
            raise PatchError("it must open with its format line, and each edit with `# reason:`")
        if int(first[1]) > EDITS_VERSION:
            raise PatchError(
                f"this is version {int(first[1])} of the hand edits format, and this torchgraft "
                f"knows versions up to {EDITS_VERSION}. Upgrade torchgraft"
            )
        pairs = zip(rest[::2], rest[1::2], strict=True)
        return [
            (why.decode(errors="replace"), d)
            for why, text in pairs
            for d in parse_patch(text).files
        ]
    except PatchError as error:
        raise TorchgraftError(f"{file}: {error}.") from error


def write_edits(file: Path, path: str, history: History) -> None:
    if not history.reasons:
        file.unlink(missing_ok=True)
        return
    parts = [f"# torchgraft hand edits, format {EDITS_VERSION}\n".encode()]
    for reason, states in zip(history.reasons, pairwise(history.states), strict=True):
        line = f"# reason: {' '.join(reason.split())}\n".encode(errors="replace")
        parts += [line, make_diffs({path: states})[path]]
    write_file(file, b"".join(parts))


def _exactly(content: bytes, diff: FileDiff, *, backwards: bool = False) -> bytes:
    hunks = [hunk.reversed() for hunk in diff.hunks] if backwards else diff.hunks
    patched = apply_hunks(content, hunks)
    if any("fuzz" in warning for warning in patched.warnings):
        raise PatchError("the lines around it have changed")
    return patched.content


def _forwards(base: bytes, edits: Sequence[tuple[str, FileDiff]]) -> History:
    history = History([base], [])
    for reason, diff in edits:
        try:
            history = history.then(_exactly(history.final, diff), reason)
        except PatchError as error:
            raise EditConflict(f"the hand edit {reason!r} no longer fits: {error}") from error
    return history


def recorded_history(
    edits: Sequence[tuple[str, FileDiff]], patched: bytes | None
) -> History | None:
    """Recovers the rules' old output, by taking the edits back out of the patched file."""
    states = [patched] if patched is not None else []
    try:
        for _, diff in reversed(edits) if states else ():
            states.insert(0, _exactly(states[0], diff, backwards=True))
    except PatchError:
        return None
    return History(states, [reason for reason, _ in edits]) if states else None


def rebased(path: str, old: History, base: bytes) -> History:
    """The same edits over another base. One that has nothing left to do is dropped."""
    history = History([base], [])
    for reason, (before, after) in zip(old.reasons, pairwise(old.states), strict=True):
        merged = merge_file(path, before, after, history.final)
        if merged.conflicts:
            whole = merge_file(path, old.states[0], old.final, base)
            if not whole.conflicts:
                return History([base], []).then(whole.content, "; ".join(old.reasons))
            cause = f"the hand edit {reason!r} conflicts: {merged.conflicts[0]}"
            raise EditConflict(cause, whole.content)
        history = history.then(merged.content, reason)
    return history


def current_history(
    path: str, base: bytes, edits: Sequence[tuple[str, FileDiff]], patched: bytes | None
) -> History:
    """The edits over `base`, the rules' output of today. `patched` is what the patch gives."""
    if edits and not blob_hash(base).startswith(edits[0][1].old_blob or "-"):
        old = recorded_history(edits, patched)
        if old and blob_hash(old.states[0]).startswith(edits[0][1].old_blob):
            return rebased(path, old, base)
    return _forwards(base, edits)
