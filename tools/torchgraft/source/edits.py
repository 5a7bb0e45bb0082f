"""Edits a file at byte offsets, so that nothing else in it moves."""

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from torchgraft.source.parsed_file import ParsedFile

_GAP = re.compile(rb"(?:\s|\\\r?\n|#[^\r\n]*|\))*")
LONGEST_LINE = 88  # upstream's


@dataclass(frozen=True, slots=True)
class Splice:
    """An edit that puts `text` in the place of the bytes from `start` to `end`."""

    start: int
    end: int
    text: str


class Replaced:
    """Tells which bytes some splices replace, however many they are."""

    def __init__(self, file: ParsedFile, splices: Iterable[Splice] = ()) -> None:
        self._file = file
        self._by_line: dict[int, list[Splice]] = {}
        self.add(splices)

    def add(self, splices: Iterable[Splice]) -> None:
        for splice in (each for each in splices if each.start < each.end):
            for line in range(self._file.line_at(splice.start), self._file.line_at(splice.end) + 1):
                self._by_line.setdefault(line, []).append(splice)

    def __bool__(self) -> bool:
        return bool(self._by_line)

    def covers(self, start: int, end: int) -> bool:
        """Tells whether one splice replaces all from `start` to `end`."""
        near = self._by_line and self._by_line.get(self._file.line_at(start))
        return any(each.start <= start and end <= each.end for each in near) if near else False


def spliced(data: bytes, splices: Iterable[Splice]) -> bytes:
    """Applies splices, which must not overlap. Insertions at one offset keep their order."""
    pieces, done = [], 0
    for splice in sorted(splices, key=lambda each: (each.start, each.end)):
        if splice.start < done:
            raise ValueError(f"two edits overlap at byte {splice.start}")
        pieces += [data[done : splice.start], splice.text.encode(errors="surrogateescape")]
        done = splice.end
    return b"".join([*pieces, data[done:]])


def spans_of(splices: Iterable[Splice]) -> list[tuple[int, int]]:
    """Returns where the text of each splice stands once all are applied."""
    spans, shift = [], 0
    for splice in sorted(splices, key=lambda each: (each.start, each.end)):
        length = len(splice.text.encode(errors="surrogateescape"))
        spans.append((splice.start + shift, splice.start + shift + length))
        shift += length - (splice.end - splice.start)
    return spans


def edited(file: ParsedFile, splices: Iterable[Splice]) -> bytes:
    """Returns the file's content with the splices made, in the file's own encoding."""
    return file.encoded(spliced(file.data, splices))


def edited_part(file: ParsedFile, start: int, end: int, splices: Iterable[Splice]) -> str:
    """Returns the text between two offsets, with splices made that lie between them."""
    shifted = (Splice(each.start - start, each.end - start, each.text) for each in splices)
    return spliced(file.data[start:end], shifted).decode(errors="surrogateescape")


def replace(file: ParsedFile, node: ast.AST, text: str) -> Splice:
    return Splice(file.start(node), file.end(node), text)


def insert(offset: int, text: str) -> Splice:
    return Splice(offset, offset, text)


def insert_above(file: ParsedFile, node: ast.AST, text: str) -> Splice:
    """Adds a line above a statement and its decorators, with the statement's indentation."""
    line = file.first_line(node)
    return insert(file.line_start(line), f"{file.indent(line)}{text}{file.newline}")


def replace_attribute(file: ParsedFile, node: ast.Attribute, text: str) -> Splice:
    return Splice(file.end(node) - len(node.attr.encode()), file.end(node), text)


def delete_lines(file: ParsedFile, first: int, last: int) -> Splice:
    return Splice(file.line_start(first), file.line_start(last + 1), "")


def arguments(file: ParsedFile, call: ast.Call) -> list[ast.AST]:
    return sorted([*call.args, *call.keywords], key=file.start)


def _starts_line(file: ParsedFile, node: ast.AST) -> bool:
    start = file.start(node)
    return not file.data[file.line_start(file.line_at(start)) : start].strip()


def _comma_after(file: ParsedFile, node: ast.AST, limit: int) -> int | None:
    gap = _GAP.match(file.data, file.end(node), limit)
    return gap.end() if gap and file.data[gap.end() : gap.end() + 1] == b"," else None


def prepend_argument(file: ParsedFile, call: ast.Call, text: str) -> Splice:
    given = arguments(file, call)
    if not given:
        return insert(file.end(call) - 1, text)
    if _starts_line(file, given[0]):
        start = file.start(given[0])
        return insert(start, f"{text},{file.newline}{file.indent(file.line_at(start))}")
    return insert(file.data.index(b"(", file.end(call.func)) + 1, f"{text}, ")


def append_argument(file: ParsedFile, call: ast.Call, text: str) -> list[Splice]:
    """Adds a last argument in the call's own layout: one on each line, or all in a row."""
    given, closing = arguments(file, call), file.end(call) - 1
    if not given:
        return [insert(closing, text)]
    last = given[-1]
    if isinstance(last, ast.GeneratorExp) and file.end(last) > closing:
        return [insert(file.start(last), "("), insert(file.end(last), f", {text})")]
    comma = _comma_after(file, last, closing)
    if comma is None:
        # After the brackets that may close around the last argument.
        tail = re.sub(
            rb"#[^\r\n]*", lambda m: b" " * len(m[0]), file.data[file.end(last) : closing]
        )
        return [insert(file.end(last) + len(tail.rstrip()), f", {text}")]
    line = file.line_at(comma)
    if _starts_line(file, last) and file.line_at(closing) > line:
        indent = file.indent(file.line_of(last))
        return [insert(file.line_start(line + 1), f"{indent}{text},{file.newline}")]
    return [insert(comma + 1, f" {text},")]


def remove_item(file: ParsedFile, items: Sequence[ast.AST], item: ast.AST) -> Splice:
    """Takes one of several arguments or imported names out, with its comma."""
    index, start, end = items.index(item), file.start(item), file.end(item)
    last_line = file.line_at(end)
    rest = file.between(end, file.line_start(last_line + 1)).partition("#")[0].strip()
    if _starts_line(file, item) and rest in (",", "") and file.indent(file.line_at(start)):
        previous = file.between(file.line_start(file.line_at(start) - 1), start)
        if "\\" not in previous:
            return delete_lines(file, file.line_at(start), last_line)
    if index + 1 < len(items) and "#" not in file.between(end, file.start(items[index + 1])):
        following = file.start(items[index + 1])
        if file.line_at(following) == last_line or not index or _starts_line(file, item):
            return Splice(start, following, "")
    before = file.between(file.end(items[index - 1]), start) if index else "#"
    if "#" not in before and "," in before:
        return Splice(file.end(items[index - 1]) + before.index(","), end, "")
    comma = _comma_after(file, item, len(file.data))
    return Splice(start, end if comma is None else comma + 1, "")


def remove_statement(file: ParsedFile, node: ast.stmt, siblings: Sequence[ast.stmt]) -> Splice:
    last = node.end_lineno or node.lineno
    rest = file.between(file.end(node), file.line_start(last + 1)).partition("#")[0].strip()
    if len(siblings) == 1 or rest or not _starts_line(file, node):
        return replace(file, node, "pass")
    return delete_lines(file, node.lineno, last)


def wrapped_call(head: str, inside: str, indent: str, newline: str) -> str:
    """Returns `head(inside)`, over three lines if one would be too long."""
    if len(f"{indent}{head}({inside})".replace("\0", "")) <= LONGEST_LINE:
        return f"{head}({inside})"
    return f"{head}({newline}{indent}    {inside}{newline}{indent})"
