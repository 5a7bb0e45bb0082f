"""Results as lines for a terminal."""

from collections.abc import Iterator, Sequence

from torchgraft.report.causes import causes, first_line
from torchgraft.report.compare import Comparison
from torchgraft.report.results import Run
from torchgraft.report.summary import (
    attention_lists,
    change_lists,
    count_rows,
    notices,
    setting_line,
)

_CAUSES_SHOWN = 20
_TESTS_SHOWN = 3


def first_few(items: Sequence[str], shown: int, indent: str = "  ") -> Iterator[str]:
    yield from (indent + item for item in items[:shown])
    if len(items) > shown:
        yield f"{indent}and {len(items) - shown:,} more"


def run_lines(run: Run) -> Iterator[str]:
    found = causes(run)
    for limit, title in ((False, "Failures, by cause"), (True, "Limits of the simulator")):
        group = [cause for cause in found if cause.simulator_limit == limit]
        if group:
            yield f"{title}:"
        for cause in group[:_CAUSES_SHOWN]:
            yield f"  {len(cause.tests):,} x [{cause.category}] {cause.summary}"
            yield from first_few([test.id for test in cause.tests], _TESTS_SHOWN, " " * 6)
            yield f"      $ {cause.command}"
        if len(group) > _CAUSES_SHOWN:
            yield f"  and {len(group) - _CAUSES_SHOWN:,} more causes, which the HTML report lists"
        if group:
            yield ""
    # Whoever runs one test wants to see its traceback.
    if len(run.tests) == 1 and found:
        yield from (*run.tests[0].details.splitlines(), "")
    for title, items in attention_lists(run):
        yield from (f"{title}:", *first_few(items, 10), "")
    yield f"{len(run.tests):,} tests in {run.seconds:.1f} s: {setting_line(run.setting)}"
    yield from (f"{count:>9,} {label}" for label, count in count_rows(run))
    yield from notices(run)


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    for title, changes in change_lists(comparison):
        yield f"{title}: {len(changes):,}"
        lines = [
            f"{change.id}  ({change.before or 'absent'} -> {change.after or 'absent'})  "
            f"{first_line(change.message)}".rstrip()
            for change in changes
        ]
        yield from first_few(lines, 25)
