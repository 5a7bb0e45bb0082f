"""Recovers the versions behind a file that git's merge left with conflict markers."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias, TypeVar

from torchgraft.patching.diffs.git import run_git
from torchgraft.patching.diffs.model import PatchError, split_lines, with_line_end

_MARKER = re.compile(rb"(?m)^(?:([<|>])\1{6,}(?: .*)?|(=){7,})\r?$")
_OPENING = re.compile(rb"(?m)^<{7,}(?: .*)?\r?$")
_CLOSING = re.compile(rb"(?m)^>{7,}(?: .*)?\r?$")
_UNPAIRED = "it holds git's conflict markers, but not in pairs. Restore it from one branch"

Value = TypeVar("Value")
Version: TypeAlias = "bytes | Fork"


@dataclass(frozen=True)
class Fork:
    """Two versions and their ancestor. A version is empty if the file was not there."""

    base: Version  # empty too if it is not known
    ours: Version
    theirs: Version


def has_git_markers(data: bytes) -> bool:
    return b"<<<<<<<" in data and bool(_OPENING.search(data) and _CLOSING.search(data))


def merge_sides(version: Version) -> Iterator[bytes]:
    """Yields the versions that are to be merged, without their ancestors."""
    if isinstance(version, Fork):
        yield from (*merge_sides(version.ours), *merge_sides(version.theirs))
    elif version:
        yield version


def fold_versions(
    version: Version, read: Callable[[bytes], Value], merge: Callable[[Value, Value, Value], Value]
) -> Value:
    if not isinstance(version, Fork):
        return read(version)
    return merge(
        *(fold_versions(v, read, merge) for v in (version.base, version.ours, version.theirs))
    )


def with_git_markers(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    """Writes all three versions whole between markers, so that this text is enough to merge them later."""
    first = ours[: ours.find(b"\n") + 1]
    if not (theirs.startswith(first) and (base or first).startswith(first)) or b"<<<<<<<" in first:
        first = b""
    rests = (text.removeprefix(first) for text in (ours, base, theirs))
    ended = map(with_line_end, rests)
    return b"%b<<<<<<< ours\n%b||||||| base\n%b=======\n%b>>>>>>> theirs\n" % (first, *ended)


def from_markers(data: bytes) -> Version:
    """Recovers the versions from a text with conflict markers.

    Each side also has what git merged cleanly. Only the diff3 style shows the ancestor.
    """
    if not has_git_markers(data):
        return data
    parts: dict[bytes, list[bytes]] = {b"|": [], b"<": [], b"=": []}
    depth, side, has_base = 0, b"", False
    for line in split_lines(data):
        marker = _MARKER.match(line)
        mark = marker[1] or marker[2] if marker else b""
        if mark == b"<":
            depth += 1
        if mark and depth == 1:
            side = mark
        else:
            has_base = has_base or (depth > 0 and side == b"|")
            for key in [side] if depth else parts:
                parts[key].append(line)
        if mark == b">" and depth:
            depth -= 1
    if depth:
        raise PatchError(_UNPAIRED)
    base, ours, theirs = map(b"".join, parts.values())
    return Fork(from_markers(base) if has_base else b"", from_markers(ours), from_markers(theirs))


class _Repository:
    """Asks git for the versions of one file. Outside a repository, it knows none."""

    def __init__(self, file: Path) -> None:
        self._folder, self._name = file.absolute().parent, f"./{file.name}"

    def _ask(self, *arguments: str) -> bytes:
        status, output, _ = run_git(self._folder, *arguments, user_config=True)
        return b"" if status else output

    def _content(self, revision: str) -> bytes:
        return self._ask("cat-file", "blob", f"{revision}:{self._name}") if revision else b""

    def _with_ancestor(self, ours: str, theirs: str) -> tuple[str, str, str]:
        return self._ask("merge-base", ours, theirs).decode().strip(), ours, theirs

    def _committed_merges(self, revision: str) -> Iterator[tuple[str, str, str]]:
        log = ("--literal-pathspecs", "log", "-1", "--format=%P", revision, "--", self._name)
        if len(parents := self._ask(*log).decode().split()) == 2:
            yield self._with_ancestor(*parents)

    def _merges(self, data: bytes, revision: str) -> Iterator[tuple[str, str, str]]:
        """Yields the merges that may have left `data`, in a commit or else in the work tree or index."""
        if revision and not revision.startswith(":"):
            yield from self._committed_merges(revision)
            return
        if not revision:
            yield ":1", ":2", ":3"
        open_merge = self._with_ancestor("HEAD", "MERGE_HEAD")
        holders = (c for c in open_merge if self._content(c).splitlines() == data.splitlines())
        if holder := next(holders, None):
            yield from self._committed_merges(holder)
        elif not revision:
            yield open_merge

    def versions(self, data: bytes, revision: str = "") -> Version:
        if not has_git_markers(data):
            return data
        lines = {line for line in data.splitlines() if not _MARKER.match(line)}
        for revisions in self._merges(data, revision):
            contents = list(map(self._content, revisions))
            # A line that none of them has was written since, and only the file holds it.
            if all(contents[1:]) and lines <= {x for each in contents for x in each.splitlines()}:
                return Fork(*map(self.versions, contents, revisions))
        return from_markers(data)


def versions_of(file: Path, data: bytes) -> Version:
    """Returns the versions behind a file's conflict markers, from git if it can, or else `data`."""
    return _Repository(file).versions(data) if has_git_markers(data) else data
