"""Turns what a check remarks into a finding: its lines, its text and its suggestion."""

import ast
import re
from collections.abc import Iterator

from torchgraft.report.findings import Finding
from torchgraft.review.check import Remark
from torchgraft.review.checks.broken_patch import PROBLEMS
from torchgraft.review.fragments import UNKNOWN
from torchgraft.review.reading import Reading
from torchgraft.source.edits import Splice, spliced

LANGUAGES = ("en", "zh")
_IGNORE = re.compile(r"#\s*torchgraft:\s*ignore\[([\w\s,-]+)\][^\w\n]*\w")


def ignores(text: str, name: str) -> bool:
    return any(name in match[1].replace(",", " ").split() for match in _IGNORE.finditer(text))


class Wording:
    """Of one reading. `patch` names the patch that it is of, if any."""

    def __init__(self, reading: Reading, patch: str | None, lang: str) -> None:
        self.reading, self.patch, self.language = reading, patch, LANGUAGES.index(lang)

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
        return finding, ignores(comments, name)
