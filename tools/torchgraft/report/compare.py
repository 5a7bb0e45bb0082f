"""What changed between two runs."""

from dataclasses import dataclass

from torchgraft.report.account import Account, Share
from torchgraft.report.results import FAILURES, PASSES, Outcome, Result, Run
from torchgraft.report.sameness import paired

_FAILING = (*FAILURES, Outcome.XFAILED)


@dataclass(frozen=True)
class OutcomeChange:
    id: str
    before: Outcome | None
    after: Outcome | None
    message: str = ""


@dataclass(frozen=True)
class Comparison:
    newly_failing: list[OutcomeChange]
    newly_passing: list[OutcomeChange]
    newly_skipped: list[OutcomeChange]
    left_device: list[OutcomeChange]  # they still pass, but no longer touch the device
    vanished: list[OutcomeChange]
    added: list[OutcomeChange]
    shares: tuple[Share, Share]  # before and after

    def lists(self) -> dict[str, list[OutcomeChange]]:
        return {name: value for name, value in vars(self).items() if isinstance(value, list)}

    @property
    def ok(self) -> bool:
        return not (self.newly_failing or self.vanished or self.newly_skipped or self.left_device)


def _kind(old: Result | None, new: Result) -> str | None:
    before = old.outcome if old else None
    if new.outcome in _FAILING and before not in _FAILING and (old or new.outcome in FAILURES):
        return "newly_failing"
    if old is None:
        return "added"
    if new.outcome in PASSES and old.used_device and new.used_device is False:
        return "left_device"
    if new.outcome in PASSES and before not in PASSES:
        return "newly_passing"
    if new.outcome == Outcome.SKIPPED and before != Outcome.SKIPPED:
        return "newly_skipped"
    return None


def compare(before: Run, after: Run) -> Comparison:
    comparison = Comparison([], [], [], [], [], [], (Account(before).share, Account(after).share))
    # A file that could not be imported, and now can, has not vanished.
    files = {test.path for test in after.tests}
    for old, new in paired(before, after):
        if new and (kind := _kind(old, new)):
            change = OutcomeChange(new.id, old.outcome if old else None, new.outcome, new.message)
            getattr(comparison, kind).append(change)
        elif old and not new and old.id not in files:
            comparison.vanished.append(OutcomeChange(old.id, old.outcome, None))
    return comparison
