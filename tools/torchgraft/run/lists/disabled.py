"""JSON lists of tests to skip: upstream's disabled tests, and Ascend's lists of ids."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchgraft.backends.profile import Profile
from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.run.lists.model import Expectation, Expected, Lists, first_few, with_issue
from torchgraft.run.lists.tags import is_own_chip, known_tags
from torchgraft.workspace.parsing import parse_json
from torchgraft.workspace.records import convert, convert_row
from torchgraft.workspace.text import read_text
from torchgraft.workspace.where import Where, briefly

# Some tests have spaces in their names. Python 3.11 prints the test's name after its class again.
# A space after the bracket leaves the class empty for torch, and every class starts with that.
UPSTREAM_KEY = re.compile(r"(.*?\S) +\((?:(?:\w*\.)*?(\w+)(?:\.\1)?| (?!.*__main__).*)\)")
_KEYS = ("nodeid", "category", "reason", "issue")


@dataclass(frozen=True, slots=True)
class _Details:
    """What a list may say about one test."""

    category: str = ""
    reason: str = ""
    issue: str = ""
    platforms: tuple[str, ...] = ()


class _DisabledListReader:
    def __init__(self, path: Path, profile: Profile | None, backends: Collection[str]) -> None:
        self.path, self.text, self._profile = path, read_text(path), profile
        self._tags = known_tags(backends)
        self._folded_tags = {tag.lower() for tag in self._tags}
        self.repeats: list[str] = []
        # For each word that has no effect, why.
        self.ignored: dict[str, str] = {}

    def _check_tag(self, tag: str) -> None:
        if tag in self.ignored or tag.lower() in self._folded_tags:
            return
        if not (self._profile and is_own_chip(tag, self._profile)):
            self.ignored[tag] = (
                f"{briefly(tag)} is no platform or chip tag, so it does not limit where a test is "
                f"skipped.{did_you_mean(tag, self._tags)}"
            )

    def _reason_in(self, table: dict[str, Any], where: Where) -> str:
        for key in table:
            if not (key in _KEYS or key.isupper() or key in self.ignored):
                self.ignored[key] = f"the key {briefly(key)} is not read.{did_you_mean(key, _KEYS)}"
        # Beside `category` and `reason`, torch_npu has lists of {KIND: reason}.
        said = [f"{key}: {text}" for key, text in table.items() if key.isupper()]
        details = convert_row({key: table.get(key) for key in _KEYS}, _Details, where)
        said += [details.category, details.reason]
        return with_issue(": ".join(filter(None, said)), details.issue)

    def _entry(self, test: object, value: Any, where: str) -> Expectation:
        tags: tuple[str, ...] = ()
        if not isinstance(test, str) or not test.strip():
            raise TorchgraftError(f"{where}: expected a test's id, not {briefly(test)}.")
        if isinstance(value, list) and len(value) == 2:
            pair = {"reason": value[0], "platforms": value[1]}
            details = convert_row(pair, _Details, Where(f"{where}: {test}"))
            reason, tags = details.reason, tuple(filter(None, map(str.strip, details.platforms)))
        elif isinstance(value, dict):
            reason = self._reason_in(value, Where(f"{where}: {test}"))
        elif isinstance(value, str | None):
            reason = value or ""
        else:
            raise TorchgraftError(f"{where}: {test}: expected [reason, [platforms]] or a table.")
        for tag in tags:
            self._check_tag(tag)
        if isinstance(value, list) and ".py" not in test and "/" not in test:
            self._check_key(test)
        name = self.path.name
        return Expectation(
            test.strip(), Expected.SKIP, reason or f"listed in {name}", name, (), (), tags
        )

    def _check_key(self, key: str) -> None:
        if not UPSTREAM_KEY.fullmatch(key.strip()):
            self.ignored[key] = f"{briefly(key)} names no class. Write: test_x (__main__.Class)"

    def _rows(self) -> Iterator[Expectation]:
        for number, line in enumerate(self.text.split("\n"), start=1):
            where = f"{self.path}: line {number}"
            if line.strip():
                row = convert(parse_json(line, where, self.repeats), dict, Where(where))
                if "_meta" not in row:
                    yield self._entry(row.get("nodeid"), row, where)

    def entries(self) -> Iterator[Expectation]:
        opening, where = "".join(self.text[:200].split()), str(self.path)
        has_rows = opening.startswith(('{"_meta"', '{"nodeid"')) and "}\n{" in self.text
        if self.path.suffix.lower() in (".jsonl", ".ndjson") or has_rows:
            return self._rows()
        top = parse_json(self.text, where, self.repeats)
        if isinstance(top, dict) and isinstance(top.get("skip_nodeids"), list):
            top = top["skip_nodeids"]
        if isinstance(top, list):
            return (self._entry(test, None, where) for test in top)
        pairs = convert(top, dict, Where(where)).items()
        return (self._entry(test, value, where) for test, value in pairs if test != "_meta")

    def _located(self, word: str) -> str:
        spellings = (re.escape(json.dumps(word, ensure_ascii=each)[1:-1]) for each in (True, False))
        found = re.search(rf'"\s*(?:{"|".join(spellings)})\s*"', self.text)
        line = self.text.count("\n", 0, found.start()) + 1 if found else 1
        return f"{self.path}: line {line}"

    def warnings(self) -> list[str]:
        ignored = list(self.ignored.items())
        told = [f"{self._located(word)}: {cause}" for word, cause in ignored[:10]]
        if ignored[10:]:
            told.append(f"{self.path}: {len(ignored) - 10:,} more words are not read.")
        return [*first_few(self.repeats, self.path), *told]


def read_disabled(
    path: Path, lists: Lists, profile: Profile | None, backends: Collection[str]
) -> None:
    reader = _DisabledListReader(path, profile, backends)
    lists.entries += reader.entries()
    lists.warnings += reader.warnings()
