"""Keeps each API's evidence as it is finished, so that a batch that was stopped goes on."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torchgraft.apis.validate.evidence import Evidence, evidence_markdown
from torchgraft.apis.validate.pull_request_text import pull_request_text
from torchgraft.apis.validate.sites import ValidationSite
from torchgraft.run.dependencies import Dependencies
from torchgraft.run.fingerprint import device_fingerprint
from torchgraft.run.trials import TrialRunner
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.cache import cache_key
from torchgraft.workspace.files import tree_stamp
from torchgraft.workspace.generated import replace_generated
from torchgraft.workspace.records import convert, plain
from torchgraft.workspace.where import Where

_UNFINISHED = ".unfinished.json"


def _state_of_tests(evidence: Evidence, site: ValidationSite) -> str:
    """Returns a key of the test files that ran, and of their patches, which may not be applied yet."""
    paths = sorted({test.path for test in evidence.tests})
    patches = [site.places.patches / f"{path}.patch" for path in paths if site.places]
    texts = [file.read_bytes() for file in patches if file.is_file()]
    return cache_key(Dependencies(site.tree).digests(paths), texts)


class Progress:
    """The evidence of a batch so far. `options` is all else that decides what a validation finds."""

    def __init__(self, out: Path, lang: str, options: Sequence[object]) -> None:
        self.page, self.text = out / "evidence.md", out / "pull_request.md"
        self.found: list[Evidence] = []
        self.warnings: list[str] = []
        self._file, self._lang, self._options = out / _UNFINISHED, lang, options
        self._earlier: dict[str, Any] = {}
        if self._file.is_file():
            self._earlier = json.loads(self._file.read_bytes())

    def key(self, api: str, site: ValidationSite, bench: TrialRunner) -> str:
        """Returns a key of all that the evidence depends on, such as the API's spec and adapter."""
        folders = [site.specs, *filter(None, [site.places.adapters if site.places else None])]
        own = (file for folder in folders for file in sorted(folder.glob("*.toml")))
        texts = [text for file in own if api.encode() in (text := file.read_bytes())]
        made_with = device_fingerprint(bench.target, bench.profile, bench.simulation), bench.timeout
        tests = tree_stamp(site.places.upstream, "test") if site.places else ""
        return cache_key(api, site.name, made_with, tests, self._options, texts)

    def resumed(self, key: str, site: ValidationSite) -> Evidence | None:
        if not (stored := self._earlier.get(key)):
            return None
        evidence = convert(stored["evidence"], Evidence, Where(str(self._file)))
        return evidence if stored["tests"] == _state_of_tests(evidence, site) else None

    def add(self, key: str, site: ValidationSite, evidence: Evidence) -> None:
        self.found.append(evidence)
        if not evidence.absent:
            self._earlier[key] = {
                "evidence": plain(evidence),
                "tests": _state_of_tests(evidence, site),
            }
            write_file(self._file, json.dumps(self._earlier))
            self.write_pages()

    def write_pages(self) -> None:
        pages = {
            self.page.name: "\n".join(evidence_markdown(self.found, self._lang)),
            self.text.name: "\n".join(pull_request_text(self.found, self._lang)),
        }
        self.warnings += replace_generated(self.page.parent, "validation", pages)

    def finish(self) -> None:
        """Forgets the progress, so that the next command validates anew."""
        self._file.unlink(missing_ok=True)
