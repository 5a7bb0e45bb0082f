"""Turns a patch, or a file with its earlier version, into subjects with their line numbers."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from torchgraft.backends.vocabulary import Vocabulary
from torchgraft.patching.diffs.model import (
    ADDED,
    CONTEXT,
    REMOVED,
    FileDiff,
    Line,
    Patch,
    PatchError,
)
from torchgraft.patching.diffs.reader import parse_patch
from torchgraft.patching.diffs.writer import blob_hash, make_diffs
from torchgraft.patching.hunks import Patched, apply_hunks
from torchgraft.patching.other_tools import GIT_APPLY, disagreements, is_in_gits_form, stand_in_for
from torchgraft.patching.outside import is_outside
from torchgraft.patching.patchset import read_inside
from torchgraft.patching.placing.version import Version
from torchgraft.review.fragments import fragments
from torchgraft.review.side import Side
from torchgraft.review.subject import Subject
from torchgraft.source.encoding import new_encoding_problem
from torchgraft.source.file import SourceFile
from torchgraft.source.parsing import TOO_DEEP, UnreadableSource
from torchgraft.source.soundness import compile_failure, damage
from torchgraft.workspace.upstream_layout import is_under, packager_hint, test_folders


class ReadErrorKind(StrEnum):
    # The values are part of the fingerprints that baselines store.
    MALFORMED = "malformed"
    DOES_NOT_APPLY = "apply"
    DOES_NOT_COMPILE = "compile"
    NESTED_TOO_DEEPLY = "deep"
    UNREADABLE = "unreadable"
    DECORATED_TWICE = "twice"
    APPLIED_OTHERWISE = "otherwise"
    REFUSED = "refused"
    REFUSED_BY_GIT = "git"


# `review --fix` mends these by writing the patch as git would.
FIXED_BY_REWRITING = (
    ReadErrorKind.APPLIED_OTHERWISE,
    ReadErrorKind.REFUSED,
    ReadErrorKind.REFUSED_BY_GIT,
)


class ReadError(NamedTuple):
    """Why a file cannot be reviewed, or not in full."""

    kind: ReadErrorKind
    cause: str
    line: int | None


NESTED_TOO_DEEPLY = ReadError(ReadErrorKind.NESTED_TOO_DEEPLY, TOO_DEEP, None)


@dataclass
class ReviewedFile:
    """One Python file of an input, with maps between its old lines, its new ones and the patch's."""

    path: str
    subject: Subject | None = None
    problem: ReadError | None = None
    new_to_patch: dict[int, int] = field(default_factory=dict)
    old_to_patch: dict[int, int] = field(default_factory=dict)
    old_to_new: dict[int, int] = field(default_factory=dict)
    true_lines: dict[int, int] | None = None  # for fragments, which have lines of their own

    @cached_property
    def _shown_old(self) -> list[int]:
        return sorted(self.old_to_patch)

    @cached_property
    def _shown_new(self) -> list[int]:
        return sorted(self.new_to_patch)

    def patch_line(self, line: int, *, old: bool) -> int | None:
        """Returns the nearest line that the patch shows."""
        shown = self.old_to_patch if old else self.new_to_patch
        numbers = self._shown_old if old else self._shown_new
        first = max(0, bisect_left(numbers, line) - 1)
        neighbours = numbers[first : first + 2]
        if not neighbours:
            return None
        return shown[min(neighbours, key=lambda number: abs(number - line))]


def _old_to_new(patched: Patched, old_length: int) -> dict[int, int]:
    """Maps old line numbers to new ones. A removed line maps to the line in its place."""
    lines = {}
    next_line = 1
    for old in range(1, old_length + 1):
        if old in patched.removed:
            lines[old] = next_line
            continue
        while next_line in patched.added:
            next_line += 1
        lines[old] = next_line
        next_line += 1
    return lines


def _with_line_maps(path: str, patched: Patched, old_length: int) -> ReviewedFile:
    old_to_new = _old_to_new(patched, old_length)
    context = {
        old_to_new[old]: patch_line
        for old, patch_line in patched.shown.items()
        if old in old_to_new and old not in patched.removed
    }
    return ReviewedFile(
        path,
        new_to_patch=context | patched.added,
        old_to_patch=patched.shown,
        old_to_new=old_to_new,
    )


def _compile_error(content: bytes, before: bytes, parsed: SourceFile | None) -> ReadError | None:
    if misencoded := new_encoding_problem(content, before):
        return ReadError(ReadErrorKind.DOES_NOT_COMPILE, *misencoded)
    error = compile_failure(parsed.data if parsed else content)
    if not error:
        return None
    is_too_deep = isinstance(error, RecursionError | MemoryError)
    cause = TOO_DEEP if is_too_deep else getattr(error, "msg", str(error))
    return ReadError(ReadErrorKind.DOES_NOT_COMPILE, cause, getattr(error, "lineno", None))


def _read_whole(
    path: str, before: bytes, patched: Patched, vocabulary: Vocabulary | None
) -> ReviewedFile:
    reviewed = _with_line_maps(path, patched, len(before.splitlines()))
    try:
        old = SourceFile(path, before, vocabulary)
    except UnreadableSource as error:
        if not error.may_be_newer:
            reviewed.problem = ReadError(ReadErrorKind.UNREADABLE, str(error), error.line)
        return reviewed
    try:
        new = SourceFile(path, patched.content, vocabulary)
    except UnreadableSource:
        new = None
    harm = damage(path, before, patched.content, patched.changed)
    if harm or not new or not patched.content.isascii():
        reviewed.problem = _compile_error(patched.content, before, new)
    # A function or class that is there twice has a check of its own, which finds its line.
    if not reviewed.problem and "@" in harm:
        line = min(patched.added, default=1)
        reviewed.problem = ReadError(ReadErrorKind.DECORATED_TWICE, harm, line)
    if new:
        reviewed.subject = Subject(Side(new, set(patched.added)), Side(old, patched.removed))
    return reviewed


def _lines_in_result(diff: FileDiff) -> dict[int, int]:
    """Maps each line of the patch to its number in the patched file."""
    numbers = {}
    for hunk in diff.hunks:
        number = hunk.new_start + 1
        for line in hunk.lines:
            numbers[line.number] = number
            if line.mark != REMOVED:
                number += 1
    return numbers


def _side_of_hunks(
    diff: FileDiff, without: bytes, vocabulary: Vocabulary | None
) -> tuple[Side, dict[int, Line]]:
    source, lines = fragments(diff.hunks, without)
    changed = {number for number, line in lines.items() if line.mark != CONTEXT}
    return Side(SourceFile(diff.path, source, vocabulary), changed), lines


def _read_hunks(diff: FileDiff, vocabulary: Vocabulary | None) -> ReviewedFile:
    old, old_lines = _side_of_hunks(diff, ADDED, vocabulary)
    new, new_lines = _side_of_hunks(diff, REMOVED, vocabulary)
    in_result = _lines_in_result(diff)
    return ReviewedFile(
        path=diff.path,
        subject=Subject(new, old, whole=False),
        new_to_patch={number: line.number for number, line in new_lines.items()},
        old_to_patch={number: line.number for number, line in old_lines.items()},
        old_to_new={number: in_result[line.number] for number, line in old_lines.items()},
        true_lines={number: in_result[line.number] for number, line in new_lines.items()},
    )


def _original(diff: FileDiff, upstream: Path | None) -> Version | None:
    """Returns the content that the diff changes, or None if it is not at hand."""
    if not diff.old:
        return Version(b"")
    if not upstream:
        return None
    content = read_inside(upstream, diff.old if diff.renames or diff.copies else diff.path)
    # An upstream folder has all of the tests, but often only some of torch/.
    if content is None and is_under(diff.path, test_folders(upstream)):
        raise PatchError(f"{diff.path} is not in the upstream folder")
    return None if content is None else Version(content)


def _malformed(path: str, error: PatchError) -> ReviewedFile:
    problem = ReadError(ReadErrorKind.MALFORMED, str(error), 1)
    return ReviewedFile(path, problem=problem, new_to_patch={1: error.line})


def _not_applied(diff: FileDiff, error: PatchError, upstream: Path | None) -> ReviewedFile:
    why = packager_hint(upstream, diff.path) if upstream else ""
    hunk_header = diff.hunks[error.hunk - 1].header_line if diff.hunks else 1
    problem = ReadError(ReadErrorKind.DOES_NOT_APPLY, f"{error}{why}", 1)
    return ReviewedFile(diff.path, problem=problem, new_to_patch={1: hunk_header})


@dataclass
class _OtherToolsCheck:
    """A patch's files before and after it, to hold against what other tools make of them."""

    before: dict[str, bytes | None] = field(default_factory=dict)
    after: dict[str, bytes | None] = field(default_factory=dict)
    is_due: bool = False

    def add(self, diff: FileDiff, data: bytes, old: Version, patched: Patched) -> None:
        source = diff.old if diff.old and (diff.renames or diff.copies) else diff.path
        if source not in self.after:
            self.before[source] = old.content if diff.old else None
        self.after[diff.path] = patched.content if diff.new else None
        is_usual = not patched.warnings and is_in_gits_form(diff, data, len(old.lines))
        self.is_due = self.is_due or not is_usual

    def problem(self, data: bytes) -> ReadError | None:
        if not (found := disagreements(data, self.before, self.after) if self.is_due else []):
            return None
        if differing := [f"`{each.tool}`" for each in found if not each.refusal]:
            return ReadError(ReadErrorKind.APPLIED_OTHERWISE, ", ".join(differing), 1)
        cause = "; ".join(f"`{each.tool}`: {each.refusal}" for each in found)
        is_gits = [each.tool for each in found] == [GIT_APPLY]
        return ReadError(
            ReadErrorKind.REFUSED_BY_GIT if is_gits else ReadErrorKind.REFUSED, cause, 1
        )


def _read_diffs(
    patch: Patch,
    data: bytes,
    upstream: Path | None,
    vocabulary: Vocabulary | None,
    versions: dict[str, Version],
) -> Iterator[ReviewedFile]:
    trial, is_whole = _OtherToolsCheck(is_due=bool(patch.repairs)), True
    for diff in patch.files:
        is_python = diff.path.endswith(".py")
        if diff.refusal:
            is_whole = False
            if not (upstream and is_outside(upstream, diff.path, is_new=not diff.old)):
                yield _malformed(diff.path, diff.refusal)
            continue
        try:
            before = versions.get(diff.old or "") or _original(diff, upstream)
            patched = before and apply_hunks(before, diff.hunks, diff.old_blob)
        except PatchError as error:
            is_whole = False
            yield _not_applied(diff, error, upstream)
            continue
        if before and patched:
            versions[diff.path] = patched.version
            trial.add(diff, data, before, patched)
            yield from (
                [_read_whole(diff.path, before.content, patched, vocabulary)] if is_python else ()
            )
            continue
        yield from [_read_hunks(diff, vocabulary)] if is_python else ()
        stand_in = Version(stand_in_for(diff))
        try:
            trial.add(diff, data, stand_in, apply_hunks(stand_in, diff.hunks, stand_in.blob))
        except PatchError:
            is_whole = False
    # Stand-ins cannot show what several mails make of one file.
    if (
        is_whole
        and (upstream or len(trial.after) == len(patch.files))
        and (problem := trial.problem(data))
    ):
        yield ReviewedFile(patch.files[0].path, problem=problem, new_to_patch={1: 1})


def read_patch(
    name: str,
    data: bytes,
    upstream: Path | None,
    vocabulary: Vocabulary | None = None,
    earlier: Mapping[str, Version] | None = None,
) -> Iterator[ReviewedFile]:
    """Reads each Python file of a patch. `earlier` has the files that earlier patches changed."""
    try:
        patch = parse_patch(data)
    except PatchError as error:
        yield _malformed(name.rpartition(".")[0] or name, error)
        return
    yield from _read_diffs(patch, data, upstream, vocabulary, dict(earlier or {}))


def read_file(
    path: str, content: bytes, before: bytes | None, vocabulary: Vocabulary | None = None
) -> ReviewedFile:
    """Reads a Python file. With `before`, only what changed is judged."""
    if before is not None:
        diff = make_diffs({"file": (before, content)}).get("file")
        hunks = parse_patch(diff).files[0].hunks if diff else []
        return _read_whole(path, before, apply_hunks(before, hunks, blob_hash(before)), vocabulary)
    try:
        return ReviewedFile(path, Subject(Side(SourceFile(path, content, vocabulary), None), None))
    except UnreadableSource as error:
        return ReviewedFile(
            path, problem=ReadError(ReadErrorKind.UNREADABLE, str(error), error.line)
        )
