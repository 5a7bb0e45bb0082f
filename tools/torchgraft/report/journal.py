"""`results.jsonl`: results as they come, so that a kill loses none."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.report.results import RESULTS_FORMAT, Result, Setting, read_result
from torchgraft.workspace.atomic import replacing
from torchgraft.workspace.limits import LARGEST_RESULTS, size_problem
from torchgraft.workspace.parsing import parse_json
from torchgraft.workspace.records import convert, plain
from torchgraft.workspace.where import Where


@dataclass(frozen=True)
class Journal:
    setting: Setting
    selectors: tuple[str, ...] = ()
    keyword: str = ""
    tests: dict[str, Result] = field(default_factory=dict)
    finished_files: set[str] = field(default_factory=set)
    sources: dict[str, str] = field(default_factory=dict)  # as in a run
    doubts: tuple[str, ...] = ()  # those that it began with


def read_journal(path: Path) -> Journal:
    if problem := size_problem(path, LARGEST_RESULTS):
        raise TorchgraftError(f"{path}: {problem}.")
    with path.open(encoding="utf-8", errors="replace") as lines:
        top, where = parse_json(next(lines, ""), f"{path}: line 1"), Where(str(path))
        RESULTS_FORMAT.check(top, where)
        setting = convert(top, Setting, where)
        journal = convert(top, Journal, where, setting=setting, tests={}, finished_files=set())
        for number, line in enumerate(lines, start=2):
            if not line.endswith("\n") or not line.strip():
                continue  # cut off by a kill
            try:
                row = json.loads(line)
                if "finished" in row:
                    journal.finished_files.add(row["finished"])
                else:
                    result = read_result(row, Where(f"{path}: line {number} is no result"))
                    journal.tests[result.id] = result  # a retry replaces the first attempt
            except (ValueError, TypeError, AttributeError, RecursionError) as error:
                raise TorchgraftError(f"{path}: line {number} is no result: {error}.") from error
    return journal


def _line(row: dict[str, Any]) -> bytes:
    return json.dumps(row).encode() + b"\n"


class JournalWriter:
    """Starts the file anew with what `journal` holds, and keeps both up to date."""

    def __init__(self, path: Path, journal: Journal) -> None:
        self.journal = journal
        top = {
            "selectors": journal.selectors,
            "keyword": journal.keyword,
            "sources": journal.sources,
            "doubts": journal.doubts,
        }
        with replacing(path) as file:
            file.write(_line({"version": RESULTS_FORMAT.version, **plain(journal.setting), **top}))
            file.writelines(_line(result.as_json()) for result in journal.tests.values())
            file.writelines(_line({"finished": name}) for name in sorted(journal.finished_files))
        self._file = path.open("ab")

    def _append(self, row: dict[str, Any]) -> None:
        self._file.write(_line(row))
        self._file.flush()

    def add(self, result: Result) -> None:
        self._append(result.as_json())
        self.journal.tests[result.id] = result

    def finish_file(self, path: str) -> None:
        self._append({"finished": path})
        self.journal.finished_files.add(path)

    def close(self) -> None:
        self._file.close()
