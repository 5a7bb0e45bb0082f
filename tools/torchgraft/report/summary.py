"""The sentences that every form of a report opens with."""

from collections import Counter

from torchgraft.report.causes import Cause, causes, first_line
from torchgraft.report.compare import Comparison, OutcomeChange
from torchgraft.report.results import BadDevice, LimitUse, Outcome, Run, Setting
from torchgraft.report.triage import RootCause, Triage

SIMULATED_NOTICE = "The device is simulated: a pass here is no pass on hardware."
ROOT_CAUSES_TITLE = "Causes, by the tests that each blocks"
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


def count_rows(run: Run) -> list[tuple[str, int]]:
    """Returns the rows of the table of outcomes. Each test counts in exactly one."""
    counts = run.counts()
    on_device, without = counts["passed_on_device"], counts["passed_without_device"]
    unmeasured = "passed" if run.setting.backend == "cpu" else "passed, device use not known"
    own = Counter(test.outcome for test in run.tests if not test.simulator_limit)
    excused = len([test for test in run.tests if test.limit])
    sampled = len([test for test in run.tests if test.left_out])
    rows = {
        "passed on the device": on_device,
        "passed without touching the device": without,
        unmeasured: counts["passed"] - on_device - without,
        "failed": own[Outcome.FAILED],
        "errors": own[Outcome.ERROR],
        "crashed": counts["crashed"],
        "timed out": counts["timeout"],
        "stopped by a limit of the simulator": counts["simulator_limits"],
        "excused by a limit": excused,
        "failed as expected": counts["xfailed"] - excused,
        "passed, though expected to fail": counts["xpassed"],
        "skipped": counts["skipped"] - sampled,
        "files of which only a sample ran": sampled,
    }
    return [(label, count) for label, count in rows.items() if count]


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
    """Returns why the run is not green, apart from its failures. They lead every report."""
    found = [
        run.incomplete and f"The results are incomplete: {run.incomplete}.",
        "No test ran." if run.nothing_ran else "",
        *(bad_device_line(bad, run.setting.device_type) for bad in run.bad_devices),
        *run.doubts,
    ]
    return [alarm for alarm in found if alarm]


def remarks(run: Run) -> list[str]:
    left_out = sum(test.left_out for test in run.tests)
    found = [
        f"This is a sample, which leaves out {_tests(left_out)}." if left_out else "",
        *run.warnings,
        *triage_notices(run.triage),
        SIMULATED_NOTICE if run.setting.simulated else "",
    ]
    return [remark for remark in found if remark]


def notices(run: Run) -> list[str]:
    return [*alarms(run), *remarks(run)]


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


def attention_lists(run: Run) -> list[tuple[str, list[str]]]:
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
            if not (test.expected or test.left_out)
        ],
        "Expectations that match no test": run.stale_expectations,
    }
    return [(title, items) for title, items in lists.items() if items]


def change_lists(comparison: Comparison) -> list[tuple[str, list[OutcomeChange]]]:
    return [(title, getattr(comparison, name)) for name, title in _CHANGE_TITLES.items()]
