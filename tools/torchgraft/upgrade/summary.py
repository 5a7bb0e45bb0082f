"""Describes what an upgrade did, for the terminal, the pull request and programs."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from torchgraft.patching.merging.merge import MergeMethod
from torchgraft.patching.unfinished import CONFLICT_SUFFIX
from torchgraft.report import markdown
from torchgraft.report.terminal import first_few
from torchgraft.upgrade.carrying import BY_HAND, Carried, Fate
from torchgraft.upgrade.patches import Upgraded

# These two sections need a person, so they are never cut short.
_IN_CONFLICT = "In conflict"
_RESOLVED = "Resolved by hand; delete a resolution to be asked anew"


def _counts(upgraded: Upgraded) -> dict[str, int]:
    counts = Counter(patch.status for patch in upgraded.patches)
    return {status: counts[status] for status in Fate if counts[status] or status != Fate.OUTSIDE}


def _title(upgraded: Upgraded) -> list[str]:
    """Returns the names for the title. Two folders of one release are told apart by their own names."""
    ends = (upgraded.old, upgraded.new)
    names = [end.label for end in ends]
    return [end.upstream.resolve().name for end in ends] if names[0] == names[1] else names


def _subject(patch: Carried) -> str:
    """Names a patch by its file, or by itself if it has several. Then its notes name their files."""
    if len(patch.paths) != 1:
        return patch.patch
    # In a series, several patches may change one file.
    is_named_after_it = patch.patch.startswith(patch.path.removesuffix(".py"))
    return patch.path if is_named_after_it else f"{patch.path} in {patch.patch}"


def upgrade_json(upgraded: Upgraded) -> dict[str, Any]:
    out, lists = upgraded.new.patches, upgraded.lists
    return {
        "from": upgraded.old.label,
        "to": upgraded.new.label,
        "out": out,
        "counts": _counts(upgraded),
        "files": [
            {
                name: getattr(patch, name)
                for name in (
                    "path",
                    "new_path",
                    "status",
                    "patch",
                    "method",
                    "notes",
                    "conflicts",
                    "outside",
                )
            }
            | {
                "conflict_files": [out / (each.name + CONFLICT_SUFFIX) for each in patch.marked],
                "paths": [{"path": old, "new_path": new} for old, new in patch.paths.items()],
            }
            for patch in upgraded.patches
        ],
        "added": upgraded.added,
        "new_cuda_sites": [
            {"path": path, "line": line, "code": code}
            for patch in upgraded.patches
            for path, line, code in patch.new_sites
        ],
        "renamed_entries": [{"from": old, "to": new} for old, new in lists.renamed],
        "unmatched_entries": lists.unmatched,
        "written_lists": lists.written,
        "warnings": lists.notes,
    }


def _sections(
    upgraded: Upgraded, code: Callable[[str], str], plain: Callable[[str], str]
) -> dict[str, list[str]]:
    patches, lists = upgraded.patches, upgraded.lists
    return {
        "Renamed files": [
            f"{code(old)} -> {code(new)}"
            for old, new in dict.fromkeys(pair for p in patches for pair in p.paths.items())
            if new and new != old
        ],
        "Merged with knowledge of Python, so worth a look": [
            code(_subject(p))
            for p in patches
            if p.method == MergeMethod.PYTHON and p.status != Fate.CONFLICT
        ],
        "Notes": [
            f"{code(_subject(p))}: {plain(note)}"
            for p in patches
            for note in p.notes
            if p.status != Fate.GONE and p.method != BY_HAND
        ],
        _RESOLVED: [
            f"{code(_subject(p))}: {plain(note)}"
            for p in patches
            for note in p.notes
            if p.method == BY_HAND
        ],
        "Lists that were written": [code(path.name) for path in lists.written],
        "Changes outside the upstream folder, carried unchanged and not checked": [
            f"{code(p.patch)}: {plain(', '.join(p.outside))}" for p in patches if p.outside
        ],
        "Rewritten under a new name, as other releases may use the old file": [
            code(p.fork) for p in patches if p.fork
        ],
        "Obsolete": [code(p.patch) for p in patches if p.status == Fate.OBSOLETE],
        "Gone": [
            f"{code(p.patch)}: {plain('; '.join(p.notes))}"
            for p in patches
            if p.status == Fate.GONE
        ],
        "New patches, made by the rules": [code(path) for path in upgraded.added],
        "New CUDA sites that nothing adapts": [
            f"{code(f'{path}:{line}')} {code(text[:100])}"
            for p in patches
            for path, line, text in p.new_sites
        ],
        "Entries that follow a renamed test": [
            f"{code(old)} -> {code(new)}" for old, new in lists.renamed
        ],
        "Entries that match nothing any more": [code(entry) for entry in lists.unmatched],
        "Warnings": [plain(note) for note in lists.notes],
        _IN_CONFLICT: [
            f"{code(_subject(p))}: {plain(p.conflicts[0])}"
            for p in patches
            if p.status == Fate.CONFLICT
        ],
    }


def upgrade_lines(upgraded: Upgraded) -> Iterator[str]:
    for title, items in _sections(upgraded, str, str).items():
        if items:
            yield f"{title} ({len(items):,}):"
            yield from first_few(items, len(items) if title in (_IN_CONFLICT, _RESOLVED) else 10)
    counts = ", ".join(f"{count:,} {status}" for status, count in _counts(upgraded).items())
    yield f"{' -> '.join(_title(upgraded))}: {counts}. Written to {os.path.normpath(upgraded.new.patches)}"
    if any(patch.marked for patch in upgraded.patches):
        yield f"Resolve the markers in the *{CONFLICT_SUFFIX} files there, then: torchgraft upgrade --continue"


def upgrade_markdown(upgraded: Upgraded) -> Iterator[str]:
    yield from (
        f"# Patches from {' to '.join(map(markdown.plain, _title(upgraded)))}",
        "",
        "| status | patches |",
        "|---|--:|",
    )
    yield from (f"| {status} | {count:,} |" for status, count in _counts(upgraded).items())
    yield ""
    for title, items in reversed(_sections(upgraded, markdown.code, markdown.plain).items()):
        if items:
            yield from (f"## {title} ({len(items):,})", "", *markdown.bullets(items, 80))
