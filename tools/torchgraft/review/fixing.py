"""Does the work of `review --fix`: applies safe suggestions, and rewrites oddly formed patches."""

from collections.abc import Sequence
from pathlib import Path

from torchgraft.patching.diffs.canonical import canonical_patches
from torchgraft.patching.diffs.model import split_lines
from torchgraft.patching.diffs.reader import parse_patch
from torchgraft.report.findings import Finding
from torchgraft.review.inputs import Input
from torchgraft.review.stacking import tree_under
from torchgraft.workspace.atomic import write_file


def _fix_file(path: Path, fixes: dict[int, Finding]) -> int:
    lines = split_lines(path.read_bytes())
    count = 0
    for number, finding in fixes.items():
        line = lines[number - 1] if number <= len(lines) else b""
        # Not in a file of another encoding, nor in one that has changed since.
        if finding.code.encode() in line and "\N{REPLACEMENT CHARACTER}" not in finding.code:
            line_ending = line[len(line.rstrip(b"\r\n")) :]
            lines[number - 1] = (finding.suggestion or "").encode() + line_ending
            count += 1
    write_file(path, b"".join(lines))
    return count


def rewrite_patches(findings: Sequence[Finding], inputs: Sequence[Input], upstream: Path) -> int:
    """Rewrites in git's form the patches that other tools would misread. Returns how many."""
    due = {finding.patch for finding in findings if finding.safe and finding.suggestion is None}
    applied = [
        tree_under(each, upstream).apply_patch(each.name, parse_patch(each.content))
        for each in inputs
        if each.name in due
        and Path(each.name).is_file()
        and Path(each.name).read_bytes() == each.content
    ]
    sound = [each for each in applied if not each.error]
    texts = canonical_patches([(each.messages, each.changes) for each in sound])
    return sum(
        write_file(Path(e.patch), text) for e, text in zip(sound, texts, strict=True) if text
    )


def apply_fixes(findings: Sequence[Finding]) -> int:
    """Applies the safe suggestions, and returns how many.

    A line gets at most one, as each is made for the line as it was.
    """
    by_file: dict[str, dict[int, Finding]] = {}
    # Removals first: another fix could hide what they would have removed.
    for finding in sorted(findings, key=lambda each: len(each.suggestion or "")):
        if finding.safe and finding.suggestion is not None:
            by_file.setdefault(finding.file, {}).setdefault(finding.file_line, finding)
    return sum(_fix_file(Path(name), fixes) for name, fixes in by_file.items())
