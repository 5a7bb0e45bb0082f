"""Joins the verdicts into causes, and writes each cause's script and bug report."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from torchgraft.diagnose.triage.bug_report import bug_report
from torchgraft.diagnose.triage.verdicts import FailureVerdict
from torchgraft.report.json_text import json_lines
from torchgraft.report.render import write_pieces
from torchgraft.report.results import Setting
from torchgraft.report.shards import shard_suffix
from torchgraft.report.triage import TRIAGE_NAME, RootCause, Triage, file_stem
from torchgraft.workspace.generated import replace_generated


def _causes_of(test: str, verdict: FailureVerdict) -> Iterator[tuple[Hashable, RootCause]]:
    """Yields the causes of one failure, each with a key that is the same in other failures."""
    unblocks = int(len(verdict.blames) <= 1)
    for blame in verdict.blames:
        key = blame.key if blame.op else blame.dtypes  # each missing dtype is a cause
        yield key, replace(RootCause.of(blame), tests=[test], unblocks=unblocks)
    if reason := verdict.reason:
        cause = RootCause(reason.kind, tests=[test], unblocks=1, reason=reason)
        yield verdict.conclusion, replace(cause, suspects=verdict.suspects)


def _joined(alike: list[RootCause], examined: Collection[str]) -> RootCause:
    tests = [test for each in alike for test in each.tests]
    shown = next((each for each in alike if each.reproduction), alike[0])
    return replace(
        shown,
        tests=tests,
        dtypes=tuple(sorted({dtype for each in alike for dtype in each.dtypes})),
        examined=sum(test in examined for test in tests),
        unblocks=sum(each.unblocks for each in alike),
        trigger=shown.reproduction.trigger if shown.reproduction else "",
    )


def root_causes(
    verdicts: Mapping[str, FailureVerdict], examined: Collection[str]
) -> list[RootCause]:
    """Joins the verdicts into causes, those with most tests first."""
    by_key: dict[Hashable, list[RootCause]] = {}
    for test, verdict in verdicts.items():
        for key, cause in _causes_of(test, verdict):
            by_key.setdefault(key, []).append(cause)
    causes = (_joined(alike, examined) for alike in by_key.values())
    return sorted(
        causes, key=lambda each: (-len(each.tests), bool(each.reason), -each.unblocks, each.summary)
    )


def _with_paths(cause: RootCause, folder: Path) -> RootCause:
    if cause.reason:
        return cause
    stem = file_stem(cause.op or "-".join(cause.dtypes), cause.kind)
    repro = folder / f"{stem}.py" if cause.reproduction else None
    return replace(cause, bug_report=folder / f"{stem}.md", repro=repro)


def _files(causes: list[RootCause], setting: Setting, language: str) -> dict[str, str]:
    files = {}
    for cause in causes:
        if cause.bug_report:
            lines = bug_report(cause, setting, language)
            files[cause.bug_report.name] = "".join(f"{line}\n" for line in lines)
        if cause.repro:
            files[cause.repro.name] = cause.blame.script
    return files


def write_triage(triage: Triage, setting: Setting, folder: Path, language: str) -> Triage:
    """Returns it with the paths of its files."""
    stored = folder / TRIAGE_NAME.replace(".", f"{shard_suffix(triage.shard)}.")
    causes = [_with_paths(cause, folder) for cause in triage.causes]
    replace_generated(folder, stored.stem, _files(causes, setting, language))
    triage = replace(triage, causes=causes, stored=stored)
    write_pieces(stored, json_lines(triage.as_json()))
    return triage
