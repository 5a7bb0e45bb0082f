"""Words what changed since the last run, for every form of a report."""

from dataclasses import dataclass

from torchgraft.report.night import ChangedTests, KeptRun, Night


@dataclass(frozen=True)
class Section:
    title: str
    groups: list[tuple[str, list[str]]]  # a line, which may be empty, and its tests


def _line(group: ChangedTests) -> str:
    changed = (
        ", ".join(each if each == "torch" else f"the {each}" for each in group.changed)
        or "nothing that is recorded"
    )
    return f"{len(group.tests):,} x {group.cause} (changed: {changed})"


def sections(night: Night | None) -> list[Section]:
    if not night or not night.earlier:
        return []
    since = f"since {night.earlier.label}"
    lists = {
        f"Vanished {since}": night.vanished,
        f"Newly skipped {since}": night.newly_skipped,
        f"No longer on the device {since}": night.left_device,
    }
    found = [
        Section(f"New failures {since}", [(_line(g), g.tests) for g in night.new_failures]),
        *(Section(title, [("", tests)]) for title, tests in lists.items() if tests),
        Section(f"Fixed {since}", [(_line(g), g.tests) for g in night.fixed]),
        Section(
            "Flaky: they pass and fail in like runs", [("", night.flaky)] if night.flaky else []
        ),
    ]
    return [section for section in found if section.groups]


def run_line(run: KeptRun) -> str:
    selection = f", {' '.join(run.selection)}" if run.selection else ""
    commit = f" at {run.commit[:10]}" if run.commit else ""
    device = "simulated " * run.simulated + (run.chip or run.backend)
    return (
        f"{run.number:>4}  {run.time[:16]}  {run.passes:>14} {run.failures:>6,} failed"
        f"  {run.release or 'tests'}{commit}, torch {run.torch}, {device}{selection}"
    )
