"""A run as its journal, `results.jsonl`, has it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchgraft.report.journal import Journal
from torchgraft.report.results import RESULTS_FORMAT, Result, Setting, Uncollected, read_result
from torchgraft.workspace.records import convert, plain


def journal_of(results: Path) -> Journal:
    return Journal(results.with_suffix(".jsonl"), RESULTS_FORMAT)


@dataclass(frozen=True)
class BegunRun:
    setting: Setting
    selectors: tuple[str, ...] = ()
    keyword: str = ""
    tests: dict[str, Result] = field(default_factory=dict)
    finished_files: set[str] = field(default_factory=set)
    sources: dict[str, str] = field(default_factory=dict)  # as in a run
    doubts: tuple[str, ...] = ()  # those that it began with
    uncollected: dict[str, list[Uncollected]] = field(default_factory=dict)  # by file

    def end_of(self, path: str) -> dict[str, Any]:
        """Returns the row that says that a file is finished."""
        return {"finished": path, "uncollected": plain(self.uncollected.get(path, []))}

    def start(self, journal: Journal) -> None:
        """Writes all that it has so far."""
        own = {key: getattr(self, key) for key in ("selectors", "keyword", "sources", "doubts")}
        finished = map(self.end_of, sorted(self.finished_files))
        journal.start(
            plain(self.setting) | own, [*map(Result.as_json, self.tests.values()), *finished]
        )


@dataclass(frozen=True)
class _EndOfFile:
    finished: str
    uncollected: list[Uncollected] = field(default_factory=list)


def read_begun_run(results: Path) -> BegunRun:
    journal = journal_of(results)
    header = journal.header()
    setting = convert(header, Setting, journal.where)
    run = convert(header, BegunRun, journal.where, setting=setting, tests={}, finished_files=set())
    for row, where in journal.rows():
        if "finished" in row:
            end = convert(row, _EndOfFile, where)
            run.finished_files.add(end.finished)
            run.uncollected[end.finished] = end.uncollected
        else:
            result = read_result(row, where)
            run.tests[result.id] = result  # a retry replaces the first attempt
    return run
