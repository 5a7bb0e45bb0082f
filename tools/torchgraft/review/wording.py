"""Turns a check's remark into a finding: its lines, its text and its suggestion."""

import ast
import re
from collections.abc import Iterator

from torchgraft.backends.vocabulary import built_in_vocabulary
from torchgraft.errors import TorchgraftError
from torchgraft.report.findings import Finding
from torchgraft.review.check import Message, Remark
from torchgraft.review.checks.broken_patch import PROBLEMS, broken_patch
from torchgraft.review.fragments import UNKNOWN
from torchgraft.review.reading import FIXED_BY_REWRITING, ReadErrorKind, ReviewedFile
from torchgraft.review.side import Side
from torchgraft.review.subject import Subject
from torchgraft.source.edits import Splice, spliced

LANGUAGES = ("en", "zh")
_LONGEST_CODE = 200
_IGNORE = re.compile(r"#\s*torchgraft:\s*ignore\[([\w\s,-]+)\][^\w\n]*\w")
_DEVICE_PLACEHOLDER = re.compile(r"\{device\.\w+\}")
_WITH_A_LINE = (
    ReadErrorKind.DOES_NOT_COMPILE,
    ReadErrorKind.DECORATED_TWICE,
    ReadErrorKind.UNREADABLE,
)


def ignores(text: str, name: str) -> bool:
    """Whether the text has a comment that suppresses the check of this name."""
    return any(name in match[1].replace(",", " ").split() for match in _IGNORE.finditer(text))


def _identity(message: Message) -> str:
    """Returns what stands for a message in a fingerprint, whatever the language and backend."""
    default = built_in_vocabulary().targets[0]
    return _DEVICE_PLACEHOLDER.sub(
        lambda match: match[0].format(device=default), message.formerly or message.says[0]
    )


def _line_of(remark: Remark, side: Side) -> int:
    """Returns the line of the fix, or else the node's first changed line."""
    file, node = side.file, remark.node
    if remark.fix:
        return file.line_at(remark.fix[0].start)
    lines = range(file.line_of(node), file.line_at(file.end(node) - 1) + 1)
    if side.changed and not isinstance(node, ast.FunctionDef | ast.ClassDef):
        return next((line for line in lines if line in side.changed), lines[0])
    return lines[0]


def _shown_name(function: str | None) -> str | None:
    """Returns the dotted name, without the parts that were made up for a patch's hunks."""
    if not function or UNKNOWN in function.rpartition(".")[2]:
        return None
    return re.sub(rf"^{UNKNOWN}\d+\.", "", function)


def _fixed_line(remark: Remark, side: Side, line: int) -> str | None:
    """Returns the line with the fix applied. A fix of other lines would break a patch's counts."""
    file = side.file
    start, end = file.line_start(line), file.line_start(line + 1)
    last_offset = end if end == len(file.data) else end - 1
    is_added = side.changed is None or line in side.changed
    fits = all(start <= each.start and each.end <= last_offset for each in remark.fix)
    if not (remark.fix and is_added and fits):
        return None
    shifted = (Splice(each.start - start, each.end - start, each.text) for each in remark.fix)
    text = spliced(file.data[start:end], shifted).decode(errors="replace").rstrip("\r\n")
    return None if "\n" in text else text


def _text_around(subject: Subject, line: int | None, function: str | None) -> str:
    """Returns the lines of the new file on which a comment may suppress a finding."""
    lines = [line - 1, line] if line else []
    if function and (node := subject.new.functions.get(subject.renamed.get(function, function))):
        lines += range(subject.file.first_line(node) - 1, node.lineno + 1)
    return "".join(subject.new.line_text(number) for number in lines if number > 0)


class FindingBuilder:
    """Makes the findings of one file. `patch` names the patch that the file comes from, if any."""

    def __init__(self, reading: ReviewedFile, patch: str | None, lang: str) -> None:
        if lang not in LANGUAGES:
            raise TorchgraftError(f"There is no language {lang!r}. Use {' or '.join(LANGUAGES)}.")
        self._file = reading
        self._patch = patch
        self._language = LANGUAGES.index(lang)

    def _patch_line(self, line: int, *, old: bool = False) -> int | None:
        return self._file.patch_line(line, old=old) if self._patch else None

    def problem(self) -> Iterator[Finding]:
        """Yields the finding for a file that could not be read in full."""
        if not self._file.problem:
            return
        kind, cause, line = self._file.problem
        message = PROBLEMS[kind]
        yield Finding(
            check=broken_patch.name,
            severity=message.severity,
            path=self._file.path,
            line=line if kind in _WITH_A_LINE else None,
            test=None,
            patch=self._patch,
            patch_line=self._patch_line(line or 1),
            message=message.says[self._language].format(cause=cause),
            trigger=message.when[self._language],
            safe=kind in FIXED_BY_REWRITING,
            fingerprint=str(kind),
        )

    def finding(self, name: str, remark: Remark) -> tuple[Finding, bool]:
        """Returns the finding of the check with this name, and whether a comment suppresses it."""
        subject, message = self._file.subject, remark.message
        assert subject
        side = subject.old if remark.old and subject.old else subject.new
        line = _line_of(remark, side)
        to_patched_file = self._file.old_to_new if remark.old else self._file.true_lines or {}
        function = side.file.definitions.function_at(line)
        given = {"device": subject.targets[0], "code": remark.node, **remark.words}
        words = {k: side.file.excerpt(v) if isinstance(v, ast.AST) else v for k, v in given.items()}
        suggestion = _fixed_line(remark, subject.new, line)
        if suggestion is not None and self._patch:
            suggestion = f"+{suggestion}"
        finding = Finding(
            check=name,
            severity=message.severity,
            path=self._file.path,
            line=to_patched_file.get(line, line),
            test=_shown_name(function),
            patch=self._patch,
            patch_line=self._patch_line(line, old=remark.old),
            message=message.says[self._language].format(**words),
            trigger=message.when[self._language].format(**words),
            suggestion=suggestion,
            safe=remark.safe and suggestion is not None,
            code=side.line_text(line).strip()[:_LONGEST_CODE],
            fingerprint=_identity(message),
            machine=remark.machine,
            shown_by=remark.test if remark.test != _shown_name(function) else None,
        )
        new_line: int | None = line
        if remark.old:
            new_line = finding.line if subject.whole else None
        return finding, ignores(_text_around(subject, new_line, function), name)
