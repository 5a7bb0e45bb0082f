"""How many tests were freed, moved and left, by folder."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from torchgraft.adapt.batch import RuleOutput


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
            if test and test not in done and test.rpartition(".")[2].startswith("test")
        }
        counts = {"freed": len(output.freed), "moved": len(output.moved), "left": len(staying)}
        totals.setdefault(folder, Counter()).update(counts)
        kinds = (re.sub(r"with \S+, which", "with a test that", why) for why in staying.values())
        reasons.setdefault(folder, Counter()).update(kinds)
    return [
        FolderCensus(
            folder, n["freed"], n["moved"], n["left"], dict(reasons[folder].most_common(5))
        )
        for folder, n in sorted(totals.items())
        if n.total()
    ]
