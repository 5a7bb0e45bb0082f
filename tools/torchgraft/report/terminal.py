"""Results as lines for a terminal."""

from collections.abc import Callable, Iterator, Sequence, Sized
from pathlib import Path

from torchgraft.report.account import Account
from torchgraft.report.causes import first_line
from torchgraft.report.compare import Comparison
from torchgraft.report.history.wording import sections
from torchgraft.report.results import Run
from torchgraft.report.summary import (
    ROOT_CAUSES_TITLE,
    alarms,
    attention_lists,
    cause_lists,
    change_lists,
    comparison_line,
    count_rows,
    remarks,
    root_cause_line,
    setting_line,
    share_line,
    skip_line,
    skip_lists,
    triage_notices,
)
from torchgraft.report.triage import RootCause, ScriptRun, Triage

_CAUSES_SHOWN = 20
_REASONS_SHOWN = 8
_TESTS_SHOWN = 3


def first_few(items: Sequence[str], shown: int, indent: str = "  ") -> Iterator[str]:
    yield from (indent + item for item in items[:shown])
    if len(items) > shown:
        yield f"{indent}and {len(items) - shown:,} more"


def _end_of_causes(causes: Sized) -> Iterator[str]:
    if (rest := len(causes) - _CAUSES_SHOWN) > 0:
        yield f"  and {rest:,} more causes, which the HTML report lists"
    yield ""


def _file_lines(cause: RootCause, shown: Callable[[Path], str]) -> Iterator[str]:
    if cause.repro:
        yield f"      script: {shown(cause.repro)}"
    if cause.bug_report:
        yield f"      bug report: {shown(cause.bug_report)}"


def _script_lines(triage: Triage, run: ScriptRun, shown: Callable[[Path], str]) -> Iterator[str]:
    for cause in triage.causes:
        yield f"  [{cause.kind}] {cause.summary}"
        facts = [
            cause.path and f"at {shown(Path(cause.path))}:{cause.line}",
            cause.module and f"in {cause.module}",
            cause.backward_at and f"in the backward pass from {shown(Path(cause.backward_at))}",
            cause.step > 1 and f"in step {cause.step:,}",
        ]
        if where := ", ".join(fact for fact in facts if fact):
            yield f"      {f'{cause.calls:,} calls differ, first ' * (cause.calls > 1)}{where}"
        yield from _file_lines(cause, shown)
    yield "" if triage.causes else "No op was seen to differ from the CPU."
    if run.ending:
        yield f"The script did not come to its end: {run.ending}"
    yield (
        f"Calls on the device: {run.calls:,}. Compared with the CPU: {run.compared:,}. "
        f"It took {triage.seconds:.1f} s."
    )
    if run.output:
        yield f"What the script printed: {shown(run.output)}"


def _root_cause_lines(triage: Triage | None, shown: Callable[[Path], str]) -> Iterator[str]:
    if not triage or not triage.causes:
        return
    yield f"{ROOT_CAUSES_TITLE}:"
    for cause in triage.causes[:_CAUSES_SHOWN]:
        yield f"  {root_cause_line(cause)}"
        yield from first_few(cause.tests, _TESTS_SHOWN, " " * 6)
        yield from _file_lines(cause, shown)
    yield from _end_of_causes(triage.causes)


def triage_lines(triage: Triage, shown: Callable[[Path], str] = str) -> Iterator[str]:
    if triage.script:
        yield from _script_lines(triage, triage.script, shown)
    elif triage.failures:
        yield from _root_cause_lines(triage, shown)
        yield (
            f"Failures: {triage.failures:,}. Examined: {triage.examined:,}. "
            f"Blamed on the device: {len(triage.explained):,}. It took {triage.seconds:.1f} s."
        )
    else:
        yield "No test failed, so there is nothing to triage."
    yield from triage_notices(triage)
    if triage.simulated:
        yield "The device is simulated: these are no findings about hardware."


def _night_lines(run: Run) -> Iterator[str]:
    for section in sections(run.night):
        yield f"{section.title}:"
        for line, tests in section.groups[:_CAUSES_SHOWN]:
            yield from [f"  {line}"] if line else ()
            yield from first_few(tests, _TESTS_SHOWN, " " * 6) if line else first_few(tests, 10)
        yield from _end_of_causes(section.groups)


def _skip_lines(account: Account) -> Iterator[str]:
    for title, groups in skip_lists(account):
        yield f"{title}:"
        for group in groups[:_REASONS_SHOWN]:
            yield from (f"  {skip_line(group)}", f"      {group.lift}")
        if rest := groups[_REASONS_SHOWN:]:
            yield f"  and {len(rest):,} more reasons, which the HTML report lists"
        yield ""


def _table(account: Account) -> Iterator[str]:
    rows = count_rows(account)
    width = max((len(kind.label) for kind, _, _ in rows), default=0)
    for kind, count, on_cuda in rows:
        among = f"  {on_cuda:>7,} of the CUDA tests" if on_cuda else ""
        yield f"{count:>9,} {kind.label:<{width}}{among}".rstrip()


def run_lines(run: Run, shown: Callable[[Path], str] = str) -> Iterator[str]:
    account = Account(run)
    yield from (share_line(run, account), *alarms(run), "")
    yield from _night_lines(run)
    yield from _root_cause_lines(run.triage, shown)
    found = cause_lists(run)
    for title, group in found:
        yield f"{title}:"
        for cause in group[:_CAUSES_SHOWN]:
            yield f"  {len(cause.tests):,} x [{cause.category}] {cause.summary}"
            yield from first_few([test.id for test in cause.tests], _TESTS_SHOWN, " " * 6)
            yield f"      $ {cause.command}"
        yield from _end_of_causes(group)
    # Whoever runs one test wants to see its traceback.
    if len(run.tests) == 1 and found:
        yield from (*run.tests[0].details.splitlines(), "")
    yield from _skip_lines(account)
    for title, items in attention_lists(run, account):
        yield from (f"{title}:", *first_few(items, 10), "")
    count = len(account.entries)
    tests = "1 test" if count == 1 else f"{count:,} tests"
    yield f"{tests} in {run.seconds:.1f} s: {setting_line(run.setting)}"
    yield from _table(account)
    yield from remarks(run, account)


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    yield comparison_line(comparison)
    for title, changes in change_lists(comparison):
        yield f"{title}: {len(changes):,}"
        lines = [
            f"{change.id}  ({change.before or 'absent'} -> {change.after or 'absent'})  "
            f"{first_line(change.message)}".rstrip()
            for change in changes
        ]
        yield from first_few(lines, 25)
