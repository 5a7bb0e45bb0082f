"""`review --fix`: applies the suggestions that are safe."""

from collections.abc import Sequence
from pathlib import Path

from torchgraft.patching.model import split_lines
from torchgraft.report.findings import Finding
from torchgraft.workspace.atomic import write_file


def apply_fixes(findings: Sequence[Finding]) -> int:
    """At most one on a line, as each is made for the line as it was. Returns how many."""
    by_file: dict[str, dict[int, Finding]] = {}
    # Removals first: another fix could hide what they would have removed.
    for finding in sorted(findings, key=lambda each: len(each.suggestion or "")):
        if finding.safe:
            by_file.setdefault(finding.file, {}).setdefault(finding.file_line, finding)
    count = 0
    for name, fixes in by_file.items():
        path = Path(name)
        lines, mode = split_lines(path.read_bytes()), path.stat().st_mode
        for number, finding in fixes.items():
            line = lines[number - 1] if number <= len(lines) else b""
            # Not in a file of another encoding, nor in one that has changed since.
            if finding.code.encode() in line and "\N{REPLACEMENT CHARACTER}" not in finding.code:
                lines[number - 1] = (finding.suggestion or "").encode() + line[
                    len(line.rstrip(b"\r\n")) :
                ]
                count += 1
        write_file(path.resolve(), b"".join(lines))
        path.chmod(mode)
    return count
