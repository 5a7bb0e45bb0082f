"""Lists a file's functions and classes as items, and says which of them owns each line."""

import ast
from collections import Counter
from collections.abc import Container, Iterator, Sequence

from torchgraft.patching.merging.items import (
    Item,
    ItemKind,
    assigned_name,
    decorator_kind,
    row_key,
    rows_of,
)
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import DefinitionNode, statements


def _owners(file: SourceFile) -> Iterator[tuple[str, ast.AST]]:
    """Yields definitions, outer before inner, then the rows of long lists."""
    for each in file.definitions.outer:
        yield each.name, each.node
    for owner, statement in file.definitions.outer_statements():
        prefix = f"{owner.name}." if owner else ""
        for row in rows_of(statement):
            if key := row_key(row):
                yield f"{prefix}{assigned_name(statement)}[{key}]", row


def owned_lines(file: SourceFile) -> Counter[tuple[str, bytes]]:
    """Returns each line of code, with the definition or the list's entry that it is in."""
    lines = file.data.splitlines()
    owners = [""] * len(lines)
    for name, node in _owners(file):
        first, last = file.first_line(node), file.line_at(file.end(node) - 1)
        owners[first - 1 : last] = [name] * (last - first + 1)
    pairs = zip(owners, map(bytes.strip, lines), strict=True)
    return Counter(pair for pair in pairs if pair[1] and not pair[1].startswith(b"#"))


def claims(file: SourceFile, functions: Container[str]) -> Counter[str]:
    """Counts the definitions, decorators and statements that two sides might each have added.

    Statements are counted only in these functions.
    """
    found = [name for name, _ in _owners(file)]
    for each in file.definitions.outer:
        found += [f"{decorator_kind(d)} of {each.name}" for d in each.node.decorator_list]
    for owner, statement in file.definitions.outer_statements():
        if name := assigned_name(statement):
            found.append(f"{owner.name}.{name}" if owner else name)
    for name, function in file.definitions.functions.items():
        body = statements(function.body if name in functions else ())
        simple = (s for s in body if isinstance(s, ast.Assign | ast.Expr))
        found += [f"`{' '.join(file.text(each).split())}` in {name}" for each in simple]
    return Counter(found)


def _as_item(file: SourceFile, node: DefinitionNode) -> Item:
    return Item(file, node, ItemKind.STATEMENT, file.first_line(node), node.end_lineno or 0, 0)


def functions(file: SourceFile) -> dict[str, Item]:
    """Returns the file's functions as items, which a merge can compare and replace."""
    return {name: _as_item(file, node) for name, node in file.definitions.functions.items()}


def classes(file: SourceFile) -> dict[str, Item]:
    return {name: _as_item(file, node) for name, node in file.definitions.classes.items()}


def with_items(file: SourceFile, replacements: Sequence[tuple[Item, bytes]]) -> bytes:
    """Returns the file's content with other texts in the place of these items."""
    pieces, done = [], 0
    for item, text in sorted(replacements, key=lambda pair: pair[0].first):
        pieces += [file.data[done : file.line_start(item.first)], text]
        done = file.line_start(item.last + 1)
    return file.encoded(b"".join([*pieces, file.data[done:]]))
