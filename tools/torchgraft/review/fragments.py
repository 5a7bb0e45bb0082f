"""Makes valid Python of a patch's hunks, for when the file that they change is not at hand."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from torchgraft.patching.diffs.model import Hunk, Line
from torchgraft.source.parsing import parses

UNKNOWN = "unknown_"  # starts the name of a definition that the hunk does not show
_LONGEST_STATEMENT = 40
_LATER_CLAUSE = re.compile(rb"\s*(else|elif|except|finally)\b")
_CONTINUES = re.compile(r"(\s*)(else|elif .*|except\b.*|finally|try):\s*(#.*)?", re.DOTALL)


@dataclass(frozen=True)
class _Statement:
    lines: Sequence[Line]
    depth: int
    text: str
    opens_block: bool

    def starts_with(self, *words: str) -> bool:
        return self.text.lstrip().startswith(words)


def _parses(text: str) -> bool:
    return parses(text.encode(errors="replace"))


def _statement(lines: Sequence[Line]) -> _Statement | None:
    """Reads lines as one statement, or as the header of a block. Returns None if they are neither."""
    text = b"".join(line.text.rstrip(b"\r\n") + b"\n" for line in lines).decode(errors="replace")
    depth = len(text) - len(text.lstrip(" "))
    indent = " " * depth
    if len(lines) == 1 and (clause := _CONTINUES.fullmatch(text)):
        # The hunk may not show the start of its statement, so a later clause becomes an `if`.
        header = clause[2].removeprefix("el") if clause[2].startswith("elif") else "if ..."
        return _Statement(lines, depth, f"{clause[1]}{header}:\n", opens_block=True)
    source = f"if ...:\n{text}" if depth else text
    if text.lstrip().startswith("@"):
        is_complete = _parses(f"{source}{indent}def f(): ...")
    elif _parses(source):
        # A row of a long call parses by itself, as a tuple.
        is_row = len(lines) == 1 and text.partition("#")[0].rstrip().endswith(",")
        is_complete = not is_row
    elif _parses(f"{source}{indent} pass"):
        return _Statement(lines, depth, text, opens_block=True)
    else:
        return None
    return _Statement(lines, depth, text, opens_block=False) if is_complete else None


def _statements(lines: Sequence[Line]) -> Iterator[_Statement]:
    start = 0
    while start < len(lines):
        is_code = lines[start].text.strip()[:1] not in (b"", b"#")
        # No further line makes a statement of one that goes on with an earlier block.
        longest = 1 if _LATER_CLAUSE.match(lines[start].text) else _LONGEST_STATEMENT
        ends = range(start + 1, min(len(lines), start + longest) + 1) if is_code else ()
        found = next(filter(None, (_statement(lines[start:end]) for end in ends)), None)
        start += len(found.lines) if found else 1
        if found:
            yield found


def _made_up_header(
    level: int, hunk: Hunk, number: int, following: _Statement, in_function: bool
) -> str:
    """Makes up the header of a block that the hunk starts inside of. Its heading may name it."""
    named = re.match(rb"(class|def) (\w+)", hunk.heading) if level == 0 else None
    name = named[2].decode() if named else f"{UNKNOWN}{number}"
    if named:
        is_class = named[1] == b"class"
    else:
        is_method = following.depth == 4 and following.starts_with("def ", "@")
        is_class = level == 0 and (following.depth > 4 or is_method)
    if is_class:
        return f"class {name}:\n"
    if level <= 4 and not in_function:
        return f"{' ' * level}def {name}():\n"
    return f"{' ' * level}if ...:\n"


def _made_up_ending(last: _Statement, following: _Statement | None, number: int) -> str | None:
    """Makes up what a decorator or a block's header needs after it, if the hunk lacks that."""
    indent = " " * last.depth
    if last.starts_with("@"):
        is_sibling = following and following.depth == last.depth
        if following and is_sibling and following.starts_with("@", "def ", "class ", "async "):
            return None
        return f"{indent}def {UNKNOWN}{number}_next(): ...\n"
    if last.opens_block and (not following or following.depth <= last.depth):
        return f"{indent} ...\n"
    return None


def _hunk_lines(hunk: Hunk, number: int, without: bytes) -> Iterator[tuple[str, Line | None]]:
    """Yields each line of source with its line of the patch. A made-up line has none."""
    statements = list(_statements([line for line in hunk.lines if line.mark != without]))
    levels = {0, *(each.depth for each in statements)}
    if max(levels) > 4:
        levels.add(4)
    first_unopened, in_function = 0, False
    for statement, following in zip_longest(statements, statements[1:]):
        for level in sorted(each for each in levels if first_unopened <= each < statement.depth):
            header = _made_up_header(level, hunk, number, statement, in_function)
            in_function = in_function or "def " in header
            yield header, None
        in_function = statement.depth > 0 and (in_function or statement.starts_with("def "))
        yield from zip(statement.text.splitlines(keepends=True), statement.lines, strict=False)
        if ending := _made_up_ending(statement, following, number):
            yield ending, None
        first_unopened = statement.depth + 1 if statement.opens_block else statement.depth


def fragments(hunks: Sequence[Hunk], without: bytes) -> tuple[bytes, dict[int, Line]]:
    """Returns one side of the hunks as source, and a map from its lines to those of the patch."""
    texts: list[str] = []
    origins = {}
    for number, hunk in enumerate(hunks, start=1):
        pairs = list(_hunk_lines(hunk, number, without))
        if _parses("".join(text for text, _ in pairs)):
            for text, line in pairs:
                texts.append(text)
                if line:
                    origins[len(texts)] = line
    return "".join(texts).encode(errors="replace"), origins
