"""Runs the checks over inputs, and words what they find."""

import ast
import gc
import hashlib
import importlib
import multiprocessing
import pkgutil
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from types import ModuleType

from torchgraft.patching.patchset import PATCH_SUFFIXES
from torchgraft.report.findings import SEVERITIES, Finding, Review
from torchgraft.review import checks
from torchgraft.review.check import Check, Remark
from torchgraft.review.checks.broken_patch import PROBLEMS
from torchgraft.review.fragments import UNKNOWN
from torchgraft.review.reading import Reading, read_file, read_patch
from torchgraft.source.edits import Splice, spliced
from torchgraft.workspace.machine import cores

LANGUAGES = ("en", "zh")
_FOR_ANY_CODE = ("broken-patch", "undefined-name", "debug-output", "double-move")
_IGNORE = re.compile(r"#\s*torchgraft:\s*ignore\[([\w\s,-]+)\][^\w\n]*\w")


@dataclass(frozen=True)
class Input:
    name: str
    content: bytes
    before: bytes | None = None  # its earlier version, if only the change is under review

    @property
    def is_patch(self) -> bool:
        return self.name.lower().endswith(PATCH_SUFFIXES)


def check_modules() -> list[ModuleType]:
    names = sorted(module.name for module in pkgutil.iter_modules(checks.__path__))
    return [importlib.import_module(f"{checks.__name__}.{name}") for name in names]


@cache
def all_checks() -> list[Check]:
    return [
        each
        for module in check_modules()
        for each in vars(module).values()
        if isinstance(each, Check)
    ]


def _ignores(text: str, name: str) -> bool:
    return any(name in match[1].replace(",", " ").split() for match in _IGNORE.finditer(text))


class _Wording:
    def __init__(self, given: Input, reading: Reading, lang: str) -> None:
        self.given, self.reading, self.language = given, reading, LANGUAGES.index(lang)
        self.patch = given.name if given.is_patch else None

    def problem(self) -> Iterator[Finding]:
        if self.reading.problem:
            kind, cause, line = self.reading.problem
            message, at = (
                PROBLEMS[kind],
                self.reading.patch_line(line or 1, old=False) if self.patch else None,
            )
            says, when = (
                message.says[self.language].format(cause=cause),
                message.when[self.language],
            )
            line = line if kind in ("compile", "unreadable") else None
            yield Finding(
                "broken-patch",
                message.severity,
                self.reading.path,
                line,
                None,
                self.patch,
                at,
                says,
                when,
                fingerprint=kind,
            )

    def _suggestion(self, remark: Remark, line: int) -> str | None:
        """One line in the place of one that the change adds, so a patch's counts stay right."""
        subject = self.reading.subject
        assert subject
        file = subject.file
        start, end = file.line_start(line), file.line_start(line + 1)
        is_added = subject.new.changed is None or line in subject.new.changed
        if not (
            remark.fix
            and is_added
            and all(start <= s.start and s.end < end + (end == len(file.data)) for s in remark.fix)
        ):
            return None
        shifted = (Splice(each.start - start, each.end - start, each.text) for each in remark.fix)
        text = spliced(file.data[start:end], shifted).decode(errors="replace").rstrip("\r\n")
        return None if "\n" in text else "+" * bool(self.patch) + text

    def finding(self, name: str, remark: Remark) -> tuple[Finding, bool]:
        """The finding, and whether a comment suppresses it."""
        reading, subject = self.reading, self.reading.subject
        assert subject
        side = subject.old if remark.old and subject.old else subject.new
        file, node = side.file, remark.node
        span = range(file.line_at(file.start(node)), file.line_at(file.end(node) - 1) + 1)
        own = next((n for n in span if side.changed and n in side.changed), span[0])
        own = span[0] if isinstance(node, ast.FunctionDef | ast.ClassDef) else own
        own = file.line_at(remark.fix[0].start) if remark.fix else own
        line = (
            reading.old_to_new.get(own, own)
            if remark.old
            else (reading.true_lines or {}).get(own, own)
        )
        test, code = (
            side.function_at(own),
            file.between(file.line_start(own), file.line_start(own + 1)).strip(),
        )
        function = subject.new.functions.get(subject.renamed.get(test or "", test or ""))
        here = own if not remark.old else line if subject.whole else 0
        near = [
            here - 1,
            here,
            *(
                range(subject.file.first_line(function) - 1, function.lineno + 1)
                if function
                else ()
            ),
        ]
        comments = "".join(
            subject.file.between(*map(subject.file.line_start, (n, n + 1))) for n in near if n > 0
        )
        says, when = (
            texts[self.language].format(**remark.words)
            for texts in (remark.message.says, remark.message.when)
        )
        suggestion = self._suggestion(remark, own)
        finding = Finding(
            check=name,
            severity=remark.message.severity,
            path=reading.path,
            line=line,
            test=None
            if not test or UNKNOWN in test.rpartition(".")[2]
            else re.sub(rf"^{UNKNOWN}\d+\.", "", test),
            patch=self.patch,
            patch_line=reading.patch_line(own, old=remark.old) if self.patch else None,
            message=says,
            trigger=when,
            suggestion=suggestion,
            safe=remark.safe and suggestion is not None,
            code=code[:200],
            fingerprint=remark.message.says[0],
        )
        return finding, _ignores(comments, name)


def _fingerprinted(findings: Sequence[Finding]) -> list[Finding]:
    seen: Counter[str] = Counter()
    result = []
    for each in findings:
        key = ascii((each.check, each.path, each.test, each.code.split(), each.fingerprint))
        seen[key] += 1
        result.append(
            replace(each, fingerprint=hashlib.sha256(f"{key}{seen[key]}".encode()).hexdigest()[:20])
        )
    return result


def _review_content(given: Input, upstream: Path | None, lang: str) -> Review:
    if given.is_patch:
        readings = list(read_patch(given.name, given.content, upstream))
    else:
        readings = [read_file(given.name, given.content, given.before)]
    preamble = (
        re.split(rb"(?m)^(?:diff|---) ", given.content, maxsplit=1)[0] if given.is_patch else b""
    )
    findings: dict[tuple[object, ...], Finding] = {}
    suppressed = 0
    for reading in readings:
        wording, subject = _Wording(given, reading, lang), reading.subject
        findings |= {(broken.path, broken.check): broken for broken in wording.problem()}
        # A patch to torch itself can break, but has no tests to weaken.
        is_library = given.is_patch and re.match("torch/(?!testing/)", reading.path)
        chosen = [each for each in all_checks() if not is_library or each.name in _FOR_ANY_CODE]
        for each in chosen if subject else ():
            assert subject
            for remark in each.look(subject) if subject.whole or not each.needs_whole_file else ():
                finding, ignored = wording.finding(each.name, remark)
                if ignored or _ignores(preamble.decode(errors="replace"), each.name):
                    suppressed += 1
                else:  # one finding for one cause
                    findings.setdefault(
                        (finding.path, each.name, remark.old, finding.patch_line, finding.line),
                        finding,
                    )
    ordered = sorted(
        findings.values(), key=lambda each: (each.file_line, SEVERITIES.index(each.severity))
    )
    alone = [given.name] * any(r.subject is not None and not r.subject.whole for r in readings)
    return Review(_fingerprinted(ordered), 1, alone, suppressed)


def review_input(given: Input, upstream: Path | None = None, lang: str = "en") -> Review:
    gc.disable()  # syntax trees are large and live briefly
    try:
        review = _review_content(given, upstream, lang)
        if given.is_patch and given.before is not None:
            earlier = _review_content(Input(given.name, given.before), upstream, lang)
            known = {each.fingerprint for each in earlier.findings}
            review = replace(
                review, findings=[f for f in review.findings if f.fingerprint not in known]
            )
    finally:
        gc.enable()
    return review


def review_inputs(
    inputs: Sequence[Input], upstream: Path | None = None, lang: str = "en"
) -> Review:
    """Without `upstream`, each patch is reviewed from its hunks alone."""
    work = partial(review_input, upstream=upstream, lang=lang)
    if len(inputs) < 8 or cores() < 2:
        reviews = list(map(work, inputs))
    else:
        all_checks()
        with ProcessPoolExecutor(cores(), multiprocessing.get_context("fork")) as pool:
            reviews = list(pool.map(work, inputs, chunksize=4))
    return Review(
        findings=[finding for review in reviews for finding in review.findings],
        files=len(inputs),
        alone=[name for review in reviews for name in review.alone],
        suppressed=sum(review.suppressed for review in reviews),
    )
