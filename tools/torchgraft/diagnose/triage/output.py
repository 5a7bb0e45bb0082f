"""Joins the verdicts into causes, and writes each cause's script and bug report."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchgraft.diagnose.triage.bug_report import bug_report
from torchgraft.diagnose.triage.verdicts import FailureVerdict
from torchgraft.report.html import HTML_NAME
from torchgraft.report.json_text import json_lines
from torchgraft.report.render import render_run, write_pieces
from torchgraft.report.results import Run
from torchgraft.report.shards import shard_suffix
from torchgraft.report.triage import (
    TRIAGE_NAME,
    BlamedOp,
    Reproduction,
    RootCause,
    Triage,
    file_stem,
)
from torchgraft.workspace.generated import replace_generated


@dataclass
class _Tally:
    cause: RootCause  # with its tests, which grow
    dtypes: set[str] = field(default_factory=set)
    examined: int = 0
    unblocks: int = 0
    reproduction: Reproduction | None = None

    def add(self, test: str, blame: BlamedOp | None, is_examined: bool, is_alone: bool) -> None:
        self.cause.tests.append(test)
        if is_examined:
            self.examined += 1
        if is_alone:
            self.unblocks += 1
        if blame:
            self.dtypes.update(blame.dtypes)
            self.reproduction = self.reproduction or blame.reproduction

    def total(self) -> RootCause:
        return replace(
            self.cause,
            dtypes=tuple(sorted(self.dtypes)),
            examined=self.examined,
            unblocks=self.unblocks,
            reproduction=self.reproduction,
        )


def root_causes(
    verdicts: Mapping[str, FailureVerdict], examined: Collection[str]
) -> list[RootCause]:
    """Joins the verdicts into causes, those with most tests first."""
    tallies: dict[Hashable, _Tally] = {}
    for test, verdict in verdicts.items():
        is_alone = len(verdict.blames) <= 1
        for blame in verdict.blames:
            key = blame.key if blame.op else blame.dtypes  # each missing dtype is a cause
            tally = tallies.setdefault(key, _Tally(RootCause(blame.kind, blame.op, (), [])))
            tally.add(test, blame, test in examined, is_alone)
        if reason := verdict.reason:
            cause = RootCause(reason.kind, None, (), [], reason=reason, suspects=verdict.suspects)
            tallies.setdefault(verdict.conclusion, _Tally(cause)).add(
                test, None, test in examined, True
            )
    causes = (tally.total() for tally in tallies.values())
    return sorted(
        causes, key=lambda each: (-len(each.tests), bool(each.reason), -each.unblocks, each.summary)
    )


def _with_paths(cause: RootCause, folder: Path) -> RootCause:
    if cause.reason:
        return cause
    stem = file_stem(cause.op or "-".join(cause.dtypes), cause.kind)
    repro = folder / f"{stem}.py" if cause.reproduction else None
    return replace(cause, bug_report=folder / f"{stem}.md", repro=repro)


def _files(causes: list[RootCause], run: Run, language: str) -> dict[str, str]:
    files = {}
    for cause in causes:
        if cause.bug_report:
            lines = bug_report(cause, run.setting, language)
            files[cause.bug_report.name] = "".join(f"{line}\n" for line in lines)
        if cause.repro:
            files[cause.repro.name] = cause.blame.script
    return files


def write_triage(triage: Triage, run: Run, folder: Path, language: str) -> Triage:
    """Returns it with the paths of its files."""
    stored = folder / TRIAGE_NAME.replace(".", f"{shard_suffix(triage.shard)}.")
    causes = [_with_paths(cause, folder) for cause in triage.causes]
    replace_generated(folder, stored.stem, _files(causes, run, language))
    triage = replace(triage, causes=causes, stored=stored)
    write_pieces(stored, json_lines(triage.as_json()))
    if not triage.shard:
        write_pieces(folder / HTML_NAME, render_run(replace(run, triage=triage), "html"))
    return triage
