"""Writes and applies a baseline: the findings that a set of patches is known to have."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torchgraft.report.findings import Review
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.records import FileFormat, read_json

BASELINE_FORMAT = FileFormat("baseline")


@dataclass(frozen=True)
class _Baseline:
    findings: dict[str, Any]  # by fingerprint


def write_baseline(path: Path, review: Review) -> None:
    known = {
        each.fingerprint: f"{each.check}: {each.path}: {each.test or '-'}"
        for each in review.findings
    }
    ordered = dict(sorted(known.items(), key=lambda item: item[::-1]))
    top = {"version": BASELINE_FORMAT.version, "findings": ordered}
    write_file(path, json.dumps(top, indent=1) + "\n")


def without_baseline(review: Review, path: Path) -> Review:
    known = read_json(path, _Baseline, BASELINE_FORMAT).findings
    fresh = [each for each in review.findings if each.fingerprint not in known]
    return replace(
        review, findings=fresh, suppressed=review.suppressed + len(review.findings) - len(fresh)
    )
