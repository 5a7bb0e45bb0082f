"""The findings that an old set is known to have."""

import json
from dataclasses import replace
from pathlib import Path

from torchgraft.report.findings import Review
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.tables import read_json

BASELINE_VERSION = 1


def write_baseline(path: Path, review: Review) -> None:
    known = {
        each.fingerprint: f"{each.check}: {each.path}: {each.test or '-'}"
        for each in review.findings
    }
    ordered = dict(sorted(known.items(), key=lambda item: item[::-1]))
    write_file(
        path, json.dumps({"version": BASELINE_VERSION, "findings": ordered}, indent=1) + "\n"
    )


def without_baseline(review: Review, path: Path) -> Review:
    known = read_json(path).check_version("baseline", BASELINE_VERSION).require("findings", dict)
    fresh = [each for each in review.findings if each.fingerprint not in known]
    return replace(
        review, findings=fresh, suppressed=review.suppressed + len(review.findings) - len(fresh)
    )
