"""Carries a hand edit to another version of its file. A conflict beats a wrong merge."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from torchgraft.backends.vocabulary import Vocabulary
from torchgraft.patching.merging import lines
from torchgraft.patching.merging.checks import Sides, compile_error
from torchgraft.patching.merging.following import EditFollower, MovedEdit
from torchgraft.patching.merging.imports import with_imports
from torchgraft.patching.merging.lineage import Elsewhere
from torchgraft.patching.merging.nesting import nesting_problem
from torchgraft.patching.merging.screening import has_same_changes, is_plainly_sound
from torchgraft.patching.merging.structure import StructuralMerge
from torchgraft.source.file import SourceFile
from torchgraft.source.parsing import UnreadableSource


class MergeMethod(StrEnum):
    LINES = "lines"
    PYTHON = "python"  # lines were not enough


@dataclass(frozen=True)
class Merged:
    content: bytes  # with markers if there are conflicts
    method: MergeMethod = MergeMethod.LINES
    conflicts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    moved: list[MovedEdit] = field(default_factory=list)


def _with_needed_imports(
    sides: Sides, content: bytes, origins: Mapping[str, str]
) -> tuple[bytes, str, list[str]]:
    """Returns the content with any import that it lost, what is still wrong with its names, and notes."""
    merged, notes = SourceFile(sides.target.path, content), []
    if problem := sides.lost_override(merged) or sides.lost_local(merged, origins):
        return content, problem, []
    if names := sides.newly_undefined(merged):
        content = with_imports(merged, names, (sides.target, sides.edited))
        notes = [f"kept the import of {', '.join(sorted(names))}, which is still used"]
        names = sides.newly_undefined(SourceFile(merged.path, content))
    return content, f"{', '.join(sorted(names))} would be undefined" if names else "", notes


def _checked(
    sides: Sides, following: EditFollower, content: bytes, *, by_lines: bool
) -> tuple[bytes, str, list[str]]:
    """Returns the finished merge, what is wrong with it, and notes. `content` is the merge of the rest."""
    rest, whole = following.rest, following.finished(content)
    try:
        merged = SourceFile(rest.target.path, content)
        problem = compile_error(merged.data) or rest.stray_edit(merged, by_lines=by_lines)
        versions = (file.data for file in (rest.base, rest.edited, rest.target, merged))
        problem = problem or rest.doubled(merged) or nesting_problem(*versions)
        if problem or lines.has_markers(whole):
            return whole, problem, []
        return _with_needed_imports(sides, whole, following.origins)
    except (UnreadableSource, SyntaxError) as error:
        return whole, f"the result does not compile: {error}", []


def _conflicted(content: bytes, method: MergeMethod) -> Merged:
    found = [lines.describe_conflict(sides) for sides in lines.conflict_sides(content)]
    return Merged(content, method, found or ["both sides change the same lines"])


def _result(content: bytes, method: MergeMethod, notes: list[str]) -> Merged:
    if lines.has_markers(content):
        return _conflicted(content, method)
    return Merged(content, method, notes=notes)


def _marked_for_mending(content: bytes, problem: str) -> Merged:
    """Returns the merge as it came out, for a person to mend."""
    advice = f"# Mend this file, then delete these lines: {problem}.\n".encode(errors="replace")
    return Merged(lines.release_conflict(b"", advice, b"") + content, MergeMethod.PYTHON, [problem])


def _as_lines(content: bytes, problem: str, *notes: str, clean: bool) -> Merged:
    if not clean:
        return _conflicted(content, MergeMethod.LINES)
    return _marked_for_mending(content, problem) if problem else Merged(content, notes=[*notes])


def merge_file(
    path: str,
    base: bytes,
    edited: bytes,
    target: bytes,
    vocabulary: Vocabulary | None = None,
    elsewhere: Elsewhere | None = None,
) -> Merged:
    """Merges a file by lines where that is clean and passes the checks, or else as Python.

    With `elsewhere`, the edit of a function follows it into another file.
    """
    # A test that both sides lack may have been deleted by one, and moved by the other.
    may_have_moved = elsewhere and edited == target != base
    if (plain := lines.trivial_merge(base, edited, target)) is not None and not may_have_moved:
        return Merged(plain)
    by_lines, clean = lines.merge_lines(base, edited, target)
    problem = nesting_problem(base, edited, target, by_lines) if clean else ""
    if not path.endswith(".py"):
        return _as_lines(by_lines, problem, clean=clean)
    if clean and not problem and is_plainly_sound(base, edited, target, by_lines):
        return Merged(by_lines)
    try:
        sides = Sides(*(SourceFile(path, side, vocabulary) for side in (base, edited, target)))
        following = EditFollower(sides, elsewhere)
    except UnreadableSource:
        if clean and not has_same_changes(base, edited, target, by_lines):
            problem = "a change lands in a definition for which it was not made"
        note = "not checked, as this Python cannot parse it"
        return _as_lines(by_lines, problem, note, clean=clean)
    if (rest := following.rest) is not sides:
        edited, target = (file.content for file in (rest.edited, rest.target))
        by_lines, clean = lines.merge_lines(base, edited, target)
    merged = _merge_rest(sides, following, by_lines, clean=clean)
    if rest is sides and not following.notes:
        return merged
    conflicts = [*following.conflicts, *merged.conflicts] if merged.conflicts else []
    notes = [*dict.fromkeys(following.notes), *merged.notes]
    moved = list(following.moved_edits())
    return Merged(merged.content, MergeMethod.PYTHON, conflicts, notes, moved)


def _by_structure(rest: Sides, *, lines_too: bool = True) -> tuple[bytes | None, list[str]]:
    structure = StructuralMerge(rest.target.vocabulary, lines_too=lines_too)
    try:
        return structure.files(rest.base, rest.edited, rest.target), structure.notes
    except (UnreadableSource, RecursionError):
        return None, []


def _merge_rest(sides: Sides, following: EditFollower, by_lines: bytes, *, clean: bool) -> Merged:
    problem = ""
    if clean:
        content, problem, notes = _checked(sides, following, by_lines, by_lines=True)
        if not problem:
            return _result(content, MergeMethod.PYTHON if notes else MergeMethod.LINES, notes)
    structured, notes = _by_structure(following.rest)
    if structured is not None and not lines.has_markers(structured):
        content, problem, more = _checked(sides, following, structured, by_lines=False)
        if not problem:
            return _result(content, MergeMethod.PYTHON, [*dict.fromkeys(notes), *more])
        # Item by item, the cause may show as a conflict between two sides.
        stricter, _ = _by_structure(following.rest, lines_too=False)
        structured = stricter if lines.has_markers(stricter or b"") else structured
    if structured and lines.has_markers(structured):
        return _conflicted(following.finished(structured), MergeMethod.PYTHON)
    if clean or structured:
        return _marked_for_mending(following.finished(structured or by_lines), problem)
    return _conflicted(following.finished(by_lines), MergeMethod.LINES)
