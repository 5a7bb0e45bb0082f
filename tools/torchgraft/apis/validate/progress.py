"""Keeps each API's evidence as it is finished, so that a batch that was stopped goes on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torchgraft.apis.validate.evidence import Evidence, evidence_markdown
from torchgraft.apis.validate.pull_request_text import pull_request_text
from torchgraft.apis.validate.sites import ValidationSite
from torchgraft.report.journal import Journal
from torchgraft.run.dependencies import Dependencies
from torchgraft.run.fingerprint import device_fingerprint
from torchgraft.run.trials import TrialRunner
from torchgraft.workspace.cache import cache_key
from torchgraft.workspace.files import tree_stamp
from torchgraft.workspace.generated import replace_generated
from torchgraft.workspace.records import FileFormat, convert, plain, read_json
from torchgraft.workspace.where import Where


def _state_of_tests(evidence: Evidence, site: ValidationSite) -> str:
    """Returns a key of the test files that ran, and of their patches, which may not be applied yet."""
    paths = sorted({test.path for test in evidence.tests})
    patches = [site.places.patches / f"{path}.patch" for path in paths if site.places]
    patches += [site.root / path for path in (*evidence.patches, evidence.suite)]
    texts = [file.read_bytes() for file in patches if file.is_file()]
    return cache_key(Dependencies(site.tree).digests(paths), texts)


class BatchProgress:
    """The evidence of a batch so far. `options` is all else that decides what a validation finds."""

    def __init__(self, out: Path, lang: str, options: Sequence[object]) -> None:
        self.page, self.text = out / "evidence.md", out / "pull_request.md"
        self.found: list[Evidence] = []
        self.warnings: list[str] = []
        self._lang, self._options = lang, options
        self._fingerprint = {"the options": cache_key(options)}  # the rest is in each row's key
        journal = self._journal = Journal(out / ".unfinished.jsonl", FileFormat("validation"))
        self._old_file = out / ".unfinished.json"  # of older releases, with the rows by their keys
        self._earlier: dict[str, Any] = (
            read_json(self._old_file, dict) if self._old_file.is_file() else {}
        )
        if journal.path.is_file() and journal.holds(
            journal.header()["fingerprint"], self._fingerprint
        ):
            self._earlier |= {row["key"]: row for row, _ in journal.rows()}
        self._is_started = False

    def key(self, api: str, site: ValidationSite, runner: TrialRunner) -> str:
        """Returns a key of all that the evidence depends on, such as the API's spec and adapter."""
        folders = [site.specs, *filter(None, [site.places.adapters if site.places else None])]
        own = (file for folder in folders for file in sorted(folder.glob("*.toml")))
        texts = [text for file in own if api.encode() in (text := file.read_bytes())]
        made_with = (
            device_fingerprint(runner.target, runner.profile, runner.simulation),
            runner.timeout,
        )
        tests = tree_stamp(site.places.upstream, "test") if site.places else ""
        return cache_key(api, site.name, made_with, tests, self._options, texts)

    def resumed(self, key: str, site: ValidationSite) -> Evidence | None:
        if not (stored := self._earlier.get(key)):
            return None
        evidence = convert(stored["evidence"], Evidence, Where(str(self._journal.path)))
        return evidence if stored["tests"] == _state_of_tests(evidence, site) else None

    def add(self, key: str, site: ValidationSite, evidence: Evidence) -> None:
        self.found.append(evidence)
        if evidence.absent:
            return
        if not self._is_started:  # a command that validates nothing writes no file
            kept = ({"key": key, **row} for key, row in self._earlier.items())
            self._journal.start({"fingerprint": self._fingerprint}, kept)
            self._is_started = True
        tests = _state_of_tests(evidence, site)
        self._journal.add({"key": key, "evidence": plain(evidence), "tests": tests})
        self.write_pages()

    def write_pages(self) -> None:
        pages = {
            self.page.name: "\n".join(evidence_markdown(self.found, self._lang)),
            self.text.name: "\n".join(pull_request_text(self.found, self._lang)),
        }
        self.warnings += replace_generated(self.page.parent, "validation", pages)

    def finish(self) -> None:
        """Forgets the progress, so that the next command validates anew."""
        self._journal.path.unlink(missing_ok=True)
        self._old_file.unlink(missing_ok=True)
