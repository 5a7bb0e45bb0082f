"""Joins the findings that have one cause into one, which lists its other places."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from torchgraft.report.findings import Finding

# With fewer, each file may well have made the mistake by itself.
_FILES_OF_A_PASTED_BLOCK = 5
_MOST_ALIKE = 30


def _place(finding: Finding) -> dict[str, object]:
    return {
        name: getattr(finding, name) for name in ("path", "line", "test", "patch", "patch_line")
    }


def _by_cause(findings: Sequence[Finding]) -> list[list[Finding]]:
    files = Counter(code for code, _ in {((f.message, f.code), f.file) for f in findings})
    groups: dict[tuple[object, ...], list[Finding]] = {}
    for each in findings:
        is_pasted = files[each.message, each.code] >= _FILES_OF_A_PASTED_BLOCK
        place = () if is_pasted else (each.file, each.test)
        cause = (each.check, each.message, each.confirmed, each.code, *place)
        groups.setdefault(cause, []).append(each)
    return list(groups.values())


def grouped(findings: Sequence[Finding]) -> list[Finding]:
    """Joins findings with the same message and code. The last of many alike takes the rest."""
    kept: list[list[Finding]] = []
    alike: dict[str, list[list[Finding]]] = {}
    for group in _by_cause(findings):
        earlier = alike.setdefault(group[0].message, [])
        if len(earlier) < _MOST_ALIKE:
            earlier.append(group)
            kept.append(group)
        else:
            earlier[-1] += group
    return [replace(first, also=list(map(_place, rest))) for first, *rest in kept]
