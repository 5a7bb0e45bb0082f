"""The sentences that every form of a report opens with."""

from collections.abc import Iterator

from torchgraft.report.account import Account, Kind
from torchgraft.report.causes import Cause, causes, first_line
from torchgraft.report.compare import Comparison, OutcomeChange
from torchgraft.report.results import DEVICE_ONLY, BadDevice, LimitUse, Outcome, Run, Setting
from torchgraft.report.skips import SkipGroup, skip_groups
from torchgraft.report.triage import RootCause, Triage

SIMULATED_NOTICE = "The device is simulated: a pass here is no pass on hardware."
ROOT_CAUSES_TITLE = "Causes, by the tests that each blocks"
_SKIP_TITLES = {Kind.SKIPPED: "Skipped, by reason", Kind.NOT_COLLECTED: "Not collected, by reason"}
_CHANGE_TITLES = {
    "newly_failing": "Newly failing",
    "newly_passing": "Newly passing",
    "vanished": "Vanished",
    "newly_skipped": "Newly skipped",
    "left_device": "No longer on the device",
    "added": "New",
}


def setting_line(setting: Setting) -> str:
    device = f"{'simulated ' if setting.simulated else ''}{setting.device}".strip()
    parts = [
        setting.release and f"tests of {setting.release}",
        setting.torch and f"torch {setting.torch}",
        f"backend {setting.backend}" + (f" ({device})" if device else ""),
        setting.shard and f"shard {setting.shard}",
    ]
    return ", ".join(part for part in parts if part)


def _scope(run: Run) -> str:
    """Says if the share is of a part of the tests that was not chosen by name."""
    selection = run.setting.selection
    flags = [word for word in selection if word.startswith("--") and word != "--seed"]
    limits = [
        run.incomplete and "the run is incomplete",
        run.setting.shard and f"this is shard {run.setting.shard}",
        flags and f"only the tests that {' and '.join(dict.fromkeys(flags))} chose are counted",
    ]
    said = ", and ".join(each for each in limits if isinstance(each, str) and each)
    return f" But {said}." if said else ""


def share_line(run: Run, account: Account) -> str:
    """Returns the sentence that begins every report."""
    share = account.share
    if "cpu" in (run.setting.device_type, run.setting.backend):
        return "No test passes on a device, as the backend is the CPU."
    if not share.tests:
        none = "is known to be" if account.unknown else "is"
        return f"None of these tests {none} one that upstream runs on CUDA.{_scope(run)}"
    device = "simulated device" if run.setting.simulated else "device"
    passes = "passes" if share.passed == 1 else "pass"
    line = (
        f"Of {_tests(share.tests)} that upstream runs on CUDA, "
        f"{share.passed:,} {passes} on this {device} ({share})."
    )
    if unknown := account.count(Kind.UNKNOWN, on_cuda=True):
        line += f" Another {unknown:,} passed, and it is not known whether they used it."
    return line + _scope(run)


def comparison_line(comparison: Comparison) -> str:
    before, after = (f"{s.passed:,} of {s.tests:,} ({s})" for s in comparison.shares)
    return f"Upstream's CUDA tests that pass on the device: {after}. Before: {before}."


def count_rows(account: Account) -> list[tuple[Kind, int, int]]:
    """Returns each row of the account, with its tests and those of them that upstream runs on CUDA."""
    rows = ((kind, account.count(kind), account.count(kind, on_cuda=True)) for kind in Kind)
    return [row for row in rows if row[1]]


def skip_lists(account: Account) -> list[tuple[str, list[SkipGroup]]]:
    groups = skip_groups(account)
    lists = {
        title: [group for group in groups if group.kind == kind]
        for kind, title in _SKIP_TITLES.items()
    }
    return [(title, found) for title, found in lists.items() if found]


def skip_line(group: SkipGroup) -> str:
    count, on_cuda = len(group.tests), group.on_cuda
    among = f" ({on_cuda:,} of upstream's CUDA tests)" if 0 < on_cuda < count else ""
    is_none = not on_cuda and all(test.on_cuda is False for test in group.tests)
    return f"{count:,} x {group.reason}{' (no CUDA test)' if is_none else among}"


def bad_device_line(bad: BadDevice, device_type: str) -> str:
    when = f"after {bad.after}, and got no more tests" if bad.after else "and got no tests"
    name = f"{device_type}:{bad.device}" if device_type else bad.device
    return f"Device {name} on {bad.host} failed its probe {when}: {bad.reason.rstrip('.')}."


def failures_title(run: Run) -> str:
    return "Failures with no op to blame, by message" if run.triage else "Failures, by cause"


def cause_lists(run: Run) -> list[tuple[str, list[Cause]]]:
    """Returns the failures, and then the simulator's limits, each under its title."""
    lists: dict[str, list[Cause]] = {}
    for cause in causes(run):
        title = "Limits of the simulator" if cause.simulator_limit else failures_title(run)
        lists.setdefault(title, []).append(cause)
    return list(lists.items())


def root_cause_line(cause: RootCause) -> str:
    shared = len(cause.tests) - cause.unblocks
    also = f" ({shared:,} of them also blocked by another)" if shared else ""
    return f"{len(cause.tests):,} x [{cause.kind}] {cause.summary}{also}"


def triage_notices(triage: Triage | None) -> list[str]:
    if not triage:
        return []
    incomplete = [f"Triage is incomplete: {triage.incomplete}."] if triage.incomplete else []
    return [*incomplete, *triage.warnings]


def alarms(run: Run) -> list[str]:
    """Returns why the run is not green, apart from its failures. They follow the share."""
    found = [
        run.incomplete and f"The results are incomplete: {run.incomplete}.",
        "No test ran." if run.nothing_ran else "",
        *(bad_device_line(bad, run.setting.device_type) for bad in run.bad_devices),
        *run.doubts,
    ]
    return [alarm for alarm in found if alarm]


def _of_the_account(run: Run, account: Account) -> Iterator[str]:
    if left_out := sum(test.left_out for test in run.tests):
        yield (
            f"This is a sample, which leaves out {_tests(left_out)}. Tests that do not run take no "
            "time, so it holds more of them than the suite does, and its share may be too low."
        )
    if DEVICE_ONLY in run.setting.selection:
        yield "Tests that passed without the device are left out, so the share may be too high."
    if account.merged:
        yield f"{_tests(account.merged)} ran again under another name. Each counts once."
    if account.is_estimated:
        yield (
            "These results do not say which tests upstream runs on CUDA, nor which were never "
            "collected. The share is an estimate. Run the tests again for a true one."
        )
    elif account.unknown:
        yield f"Of {_tests(account.unknown)} it is not known whether upstream runs them on CUDA."


def remarks(run: Run, account: Account) -> list[str]:
    found = [
        *_of_the_account(run, account),
        *run.warnings,
        *triage_notices(run.triage),
        SIMULATED_NOTICE if run.setting.simulated else "",
    ]
    return [remark for remark in found if remark]


def notices(run: Run, account: Account) -> list[str]:
    return [*alarms(run), *remarks(run, account)]


def _tests(count: int) -> str:
    return "1 test" if count == 1 else f"{count:,} tests"


def _needed_limit(use: LimitUse) -> str:
    line = f"{use.name}: {_tests(use.excused or use.fell_back)}"
    return f"{line}, so this guess is confirmed" if use.guess else line


def _limit_lists(run: Run) -> dict[str, list[str]]:
    needed = sorted((use for use in run.limits if use.is_needed), key=lambda use: -use.excused)
    idle = [use for use in run.limits if not use.is_needed]
    return {
        "Limits in use": [_needed_limit(use) for use in needed],
        "Limits whose op now works": [
            f"{use.name}: it excused nothing, and {_tests(use.passed)} passed with its op"
            for use in idle
            if use.passed
        ],
        "Limits that excused nothing": [use.name for use in idle if not use.passed],
        "Ops that fell back to the CPU": [
            f"{op}: {_tests(count)}" for op, count in run.fallbacks()
        ],
    }


def attention_lists(run: Run, account: Account) -> list[tuple[str, list[str]]]:
    explained = {
        each.result.id
        for each in account.entries
        if each.kind == Kind.NOT_COLLECTED and each.result
    }
    lists = {
        "Entries to delete, as their tests now pass": run.needless,
        **_limit_lists(run),
        "Flaky: passed on a retry": [test.id for test in run.tests if test.flaky],
        "Expected to fail, but pass": [
            test.id for test in run.tests if test.outcome == Outcome.XPASSED
        ],
        "Files that ran no test": [
            f"{test.id}: {first_line(test.message)}"
            for test in run.tests
            if test.id == test.path and test.outcome == Outcome.SKIPPED
            if not (test.expected or test.left_out or test.id in explained)
        ],
        "Expectations that match no test": run.stale_expectations,
    }
    return [(title, items) for title, items in lists.items() if items]


def change_lists(comparison: Comparison) -> list[tuple[str, list[OutcomeChange]]]:
    return [(title, getattr(comparison, name)) for name, title in _CHANGE_TITLES.items()]
