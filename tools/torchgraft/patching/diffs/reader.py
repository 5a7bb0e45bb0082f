"""Reads patches as people save them. It mends what has one meaning, and says so."""

import codecs
import re
from pathlib import Path

from torchgraft.patching.diffs.model import (
    ADDED,
    CONTEXT,
    REMOVED,
    FileDiff,
    Hunk,
    Line,
    Patch,
    PatchError,
)
from torchgraft.patching.diffs.names import git_line_paths, tree_path
from torchgraft.workspace.limits import LARGEST_PATCH, MOST_PATCH_LINES, size_problem

_HUNK_HEADER = re.compile(rb"@@ +-(\d{1,9})(?:,(\d{1,9}))? +\+(\d{1,9})(?:,(\d{1,9}))? *@@")
_MAIL_START = re.compile(rb"(From|commit) [0-9a-f]{40}\b")
_BINARY_LINE = re.compile(rb"(literal|delta) \d+|[A-Za-z][!-~]{5,65}|")
_LINK = "it makes a link or a submodule, which could leave the tree"
_MARKS = (CONTEXT, REMOVED, ADDED)


def _decoded(data: bytes, repairs: list[str]) -> bytes:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        repairs.append("it is saved as UTF-16")
        try:
            return data.decode("utf-16").encode()
        except UnicodeError as error:
            raise PatchError("it starts as UTF-16, but is not") from error
    if data.startswith(codecs.BOM_UTF8):
        repairs.append("it starts with a byte order mark")
    return data.removeprefix(codecs.BOM_UTF8)


class _PatchReader:
    def __init__(self, data: bytes) -> None:
        self.repairs: list[str] = []
        data = _decoded(data, self.repairs)
        if b"\n" not in data and b"\r+++ " in data:
            self.repairs.append("its lines end in CR")
            data = data.replace(b"\r", b"\n")
        if data.count(b"\n") > MOST_PATCH_LINES:
            raise PatchError(f"it is over the limit of {MOST_PATCH_LINES:,} lines")
        # A CR on a header line comes from an editor. Elsewhere it may belong to the patched file.
        if re.search(rb"(?m)^(\+\+\+ |diff --git ).*\r$", data):
            self.repairs.append("its lines end in CRLF")
            data = data.replace(b"\r\n", b"\n").removesuffix(b"\r")
        if data and not data.endswith(b"\n"):
            self.repairs.append("its last line has no line end")
        self.lines = data.removesuffix(b"\n").split(b"\n")
        self.at = 0
        self.ends_in_blank_lines = False  # of the last hunk that was read

    def error(self, cause: str, index: int | None = None) -> PatchError:
        line = (self.at if index is None else index) + 1
        return PatchError(f"line {line}: {cause}", line=line)

    def line(self, index: int) -> bytes:
        return self.lines[index] if index < len(self.lines) else b""

    def names_files(self, index: int) -> bool:
        return self.line(index).startswith(b"--- ") and self.line(index + 1).startswith(b"+++ ")

    def ends_hunk(self, index: int) -> bool:
        line = self.lines[index]
        if line[:1] == b"-":
            # A mail's signature is "-- " and then git's version.
            signature = line.rstrip() == b"--" and self.line(index + 1)[:1].isalnum()
            signature = signature and not self.line(index + 1).startswith(b"diff ")
            return signature or (self.names_files(index) and self.line(index + 2)[:3] == b"@@ ")
        return line[:1] not in (b" ", b"+", b"\\", b"\t", b"") and line != b"\r"

    def body(self, old_count: int, new_count: int) -> list[Line]:
        """Reads a hunk's lines up to the next header, whatever its counts say."""
        lines: list[Line] = []
        old = new = stripped = 0
        self.ends_in_blank_lines = False
        while self.at < len(self.lines) and not self.ends_hunk(self.at):
            raw = self.lines[self.at]
            self.at += 1
            mark = raw[:1]
            if mark == b"\\":
                if lines:
                    last = lines[-1]
                    lines[-1] = Line(last.mark, last.text.removesuffix(b"\n"), last.number)
                continue
            if mark not in _MARKS:
                stripped += old < old_count and new < new_count
                mark, raw = CONTEXT, b" " + raw
            lines.append(Line(mark, raw[1:] + b"\n", self.at))
            old, new = old + (mark != ADDED), new + (mark != REMOVED)
        # Blank lines after the hunk are no part of it.
        while (
            lines and old > old_count and lines[-1].mark == CONTEXT and not lines[-1].text.strip()
        ):
            lines.pop()
            old, new, self.ends_in_blank_lines = old - 1, new - 1, True
        if stripped:
            self.repairs.append("context lines have lost their leading space")
        return lines

    def hunk(self, number: int) -> Hunk:
        start = self.at
        header = _HUNK_HEADER.match(self.lines[start])
        if not header:
            raise self.error("this is no hunk header; they read `@@ -1,3 +1,4 @@`")
        old_start, old_count, new_start, new_count = (int(part or 1) for part in header.groups())
        self.at += 1
        lines = self.body(old_count, new_count)
        old, new = (len([line for line in lines if line.mark != mark]) for mark in (ADDED, REMOVED))
        if (old, new) != (old_count, new_count):
            short = old < old_count or new < new_count
            following = self.line(self.at)
            if (
                short
                and following
                and not following.startswith((b"@@", b"diff ", b"--", b"Index:"))
            ):
                raise self.error(f"hunk {number} has a line that starts with no space, + or -")
            unfinished = (
                not lines or lines[-1].mark != CONTEXT or all(x.mark == CONTEXT for x in lines)
            )
            if (
                not following
                and old < old_count
                and new < new_count
                and (old_count - old != new_count - new and (unfinished or old_count - old > 3))
            ):
                raise self.error(f"the patch is cut off in hunk {number}", start)
            self.repairs.append(
                f"hunk {number} counts {old_count} and {new_count} lines, but has {old} and {new}"
            )
        # With no old lines, the header names the line before the hunk.
        starts = max(0, old_start - bool(old)), max(0, new_start - bool(new))
        return Hunk(*starts, lines, self.lines[start][header.end() :].strip())

    def extended_header(self, diff: FileDiff) -> None:
        while self.at < len(self.lines):
            line = self.lines[self.at]
            words, _, value = line.partition(b" from " if b" from " in line[:12] else b" to ")
            if words in (b"rename", b"copy"):
                diff.renames, diff.copies = words == b"rename", words == b"copy"
                side = "old" if b" from " in line[:12] else "new"
                setattr(diff, side, tree_path(value, prefixed=False))
            elif line.startswith((b"new file mode ", b"new mode ")):
                if not line.split()[-1].startswith(b"100"):
                    diff.refusal = self.error(_LINK)
                diff.executable = line.endswith(b"755")
                diff.old = None if b"file" in line else diff.old
            elif line.startswith(b"deleted file mode "):
                diff.new = None
            elif index := re.match(rb"index ([0-9a-f]+)\.\.([0-9a-f]*)", line):
                diff.old_blob, diff.new_blob = index[1].decode(), index[2].decode()
            elif line.startswith((b"GIT binary patch", b"Binary files ")):
                diff.refusal = self.error(
                    "it changes a binary file, which a text patch cannot carry"
                )
                while _BINARY_LINE.fullmatch(self.line(self.at + 1)) and self.at + 1 < len(
                    self.lines
                ):
                    self.at += 1
            elif not line.startswith((b"old mode ", b"similarity ", b"dissimilarity ", b"index ")):
                return
            self.at += 1

    def file_header(self) -> FileDiff:
        diff, self.ends_in_blank_lines = FileDiff(None, None), False
        if self.lines[self.at].startswith(b"diff --git "):
            diff = FileDiff(*git_line_paths(self.lines[self.at][11:].strip()))
            self.at += 1
            self.extended_header(diff)
        if self.names_files(self.at):
            names = tree_path(self.lines[self.at][4:]), tree_path(self.lines[self.at + 1][4:])
            if not (diff.renames or diff.copies):
                diff.old, diff.new = names
            self.at += 2
        if not diff.path:
            raise self.error("the header names no file", self.at - 1)
        return diff

    def words(self, start: int, end: int) -> bytes:
        text = b"".join(line + b"\n" for line in self.lines[start:end])
        return text if text.strip() else b""

    def read(self) -> Patch:
        files: list[FileDiff] = []
        messages: list[bytes] = []
        starts: list[int] = []
        ends: list[int] = []
        done, in_prose, notes = 0, True, b""
        while self.at < len(self.lines):
            line = self.lines[self.at]
            if line.startswith(b"diff --git ") or self.names_files(self.at):
                if (words := notes + self.words(done, self.at)) or not messages:
                    messages.append(words)
                starts.append(self.at)
                files.append(self.file_header())
                ends.append(self.at)
                files[-1].message = len(messages) - 1
                done, in_prose, notes = self.at, False, b""
            elif line.startswith(b"@@") and not in_prose:
                number = len(files[-1].hunks) + 1
                if done < self.at or self.ends_in_blank_lines:
                    self.repairs.append(f"hunk {number} has stray lines above it")
                notes += self.words(done, self.at)
                files[-1].hunks.append(self.hunk(number))
                done = ends[-1] = self.at
            else:
                in_prose = self.prose(in_prose=in_prose)
        _check_files(files)
        for diff, start, end in zip(files, starts, ends, strict=True):
            diff.text = b"\n".join([*self.lines[start:end], b""])
        if words := notes + self.words(done, self.at):
            messages.append(words)
        return Patch(files, messages, list(dict.fromkeys(self.repairs)))

    def prose(self, *, in_prose: bool) -> bool:
        """Passes over a line that is no part of a diff. Returns whether it is in a message."""
        line = self.lines[self.at]
        if _HUNK_HEADER.match(line):
            raise self.error("this hunk has no `---` and `+++` lines that name its file")
        in_prose = in_prose or line.rstrip() == b"--" or bool(_MAIL_START.match(line))
        if not in_prose and line.startswith((ADDED, REMOVED, b"<<<<<<<", b"Binary files ")):
            raise self.error("this change is outside any hunk")
        self.at += 1
        return in_prose


def _check_files(files: list[FileDiff]) -> None:
    if not files:
        raise PatchError("it holds no diff in the unified form, as `git diff` writes it")
    for diff in files:
        acts = diff.renames or diff.copies or diff.executable is not None or not diff.new
        if not (diff.hunks or acts or diff.refusal):
            raise PatchError(f"the diff of {diff.path} has no hunk")


def parse_patch(data: bytes) -> Patch:
    """Parses a patch. Raises PatchError, with the line, for what it cannot read without loss."""
    return _PatchReader(data).read()


def patch_bytes(path: Path) -> bytes:
    try:
        if problem := size_problem(path, LARGEST_PATCH):
            raise PatchError(problem)
        return path.read_bytes()
    except OSError as error:
        raise PatchError(f"it cannot be read: {error.strerror}") from error
