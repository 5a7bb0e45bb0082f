"""Merges import statements as sets of names."""

import ast
from collections.abc import Collection, Sequence

from torchgraft.patching.merging.items import Item
from torchgraft.source.edits import LONGEST_LINE
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import Import, bound_name


def _written(node: Import, names: Sequence[str], indent: str, newline: str, tall: bool) -> bytes:
    head = (
        f"from {'.' * node.level}{node.module or ''} import"
        if isinstance(node, ast.ImportFrom)
        else "import"
    )
    line = f"{indent}{head} {', '.join(names)}"
    if isinstance(node, ast.ImportFrom) and (tall or len(line) > LONGEST_LINE):
        rows = [f"{indent}{head} (", *(f"{indent}    {name}," for name in names), f"{indent})"]
        line = newline.join(rows)
    return (line + newline).encode() if names else b""


def names_of(item: Item | None) -> list[str]:
    return [ast.unparse(alias) for alias in item.node.names] if item else []


def merge_imports(base: Item, edited: Item | None, target: Item | None) -> bytes:
    """Merges one import. A side that has no such statement any more has dropped all of its names."""
    old, mine, new = names_of(base), names_of(edited), names_of(target)
    names = [name for name in new if name in mine or name not in old]
    names += [name for name in mine if name not in old and name not in names]
    model = target or edited or base
    if target and names == new:
        return target.text
    return _written(model.node, names, model.indent, model.file.newline, model.last > model.first)


def with_imports(
    merged: SourceFile, names: Collection[str], sources: Sequence[SourceFile]
) -> bytes:
    """Brings back the imports that one side dropped and the other still needs."""
    lines = {}
    for source in sources:
        for node in (each for each in source.tree.body if isinstance(each, Import)):
            for alias in node.names:
                if bound_name(alias) in names and bound_name(alias) not in lines:
                    lines[bound_name(alias)] = _written(
                        node, [ast.unparse(alias)], "", merged.newline, False
                    )
    last = None
    for statement in merged.tree.body:
        reads = (each.id for each in ast.walk(statement) if isinstance(each, ast.Name))
        if isinstance(statement, ast.FunctionDef | ast.ClassDef) or any(
            name in names for name in reads
        ):
            break
        last = statement if isinstance(statement, Import) else last
    if not last:
        return merged.content
    offset = merged.line_start((last.end_lineno or 0) + 1)
    return merged.encoded(merged.data[:offset] + b"".join(lines.values()) + merged.data[offset:])
