"""Reads the JSON of an earlier review, so that a job which holds a token need run nothing."""

import json
import re
from dataclasses import replace
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.report.findings import Review
from torchgraft.workspace.records import convert
from torchgraft.workspace.text import read_text
from torchgraft.workspace.where import Where


def read_review(path: Path) -> Review:
    """Reads a review, and checks each value: the job that wrote it has run the patch's code."""
    try:
        top = json.loads(read_text(path))
    except ValueError as error:
        raise TorchgraftError(
            f"{path} is not the output of review --format json: {error}."
        ) from error
    review = convert(top, Review, Where(str(path)), suppressed=0, notes=[])
    if not all(re.fullmatch(r"[0-9a-f]+", each.fingerprint) for each in review.findings):
        raise TorchgraftError(f"{path}: a finding's fingerprint is no hexadecimal number.")
    # Nothing in it may ask for a fix, or for a test to be run.
    inert = [replace(each, safe=False, shown_by=None, machine=None) for each in review.findings]
    return replace(review, findings=inert)
