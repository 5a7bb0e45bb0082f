"""Counts the tests that were freed, moved and left in each folder."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from torchgraft.adapt.batch import RuleOutput
from torchgraft.adapt.sites.reasons import general_form
from torchgraft.source.syntax import is_test_name

_MOST_REASONS = 5


@dataclass(frozen=True)
class FolderCensus:
    folder: str
    freed: int
    moved: int
    left: int  # tests that have a site left, and were neither freed nor moved
    reasons: dict[str, int]  # the commonest


def census(outputs: Mapping[str, RuleOutput]) -> list[FolderCensus]:
    totals: dict[str, Counter[str]] = {}
    reasons: dict[str, Counter[str]] = {}
    for path, output in outputs.items():
        folder = "/".join(path.split("/")[:-1][:2])
        done = {*output.freed, *output.moved}
        staying = {
            test: reason
            for _, test, reason in reversed(output.left)
            if test and test not in done and is_test_name(test)
        }
        total = totals.setdefault(folder, Counter())
        total.update(freed=len(output.freed), moved=len(output.moved), left=len(staying))
        reasons.setdefault(folder, Counter()).update(map(general_form, staying.values()))
    return [
        FolderCensus(folder, **counts, reasons=dict(reasons[folder].most_common(_MOST_REASONS)))
        for folder, counts in sorted(totals.items())
        if counts.total()
    ]
