"""Removes the imports that edits leave unused, and adds the helpers that they need."""

import ast
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from torchgraft.source import edits
from torchgraft.source.edits import Replaced, Splice, insert
from torchgraft.source.outline import Outline
from torchgraft.source.syntax import Import, bound_name, last_name, statements


def _unused(outline: Outline, splices: Sequence[Splice]) -> set[str]:
    """Returns names that were read before the edits, and are not after them."""
    file = outline.file
    removed = [splice for splice in splices if splice.end > splice.start]
    lost = {
        word
        for splice in removed
        for word in re.findall(r"\w+", file.between(splice.start, splice.end))
    }
    lost &= file.imports.keys() | outline.globals.keys()
    lost -= {word for splice in splices for word in re.findall(r"(?<![.\w])\w+", splice.text)}
    lost -= {
        base
        for each in outline.classes
        for node in each.node.bases
        for base in re.findall(r"\w+", file.text(node))
    }
    read, replaced = set(), Replaced(file, removed)
    for unit in outline.units:
        for node in unit.nodes if lost & unit.names else ():
            if isinstance(node, ast.Name) and node.id in lost and isinstance(node.ctx, ast.Load):
                read.add(node.id)
                strings = [each for each in file.ancestors(node) if isinstance(each, ast.JoinedStr)]
                start = file.start(strings[-1] if strings else node)
                if not replaced.covers(start, start + 1):
                    lost.discard(node.id)
    return lost & read


def _dead_definitions(outline: Outline, unused: set[str]) -> Iterator[Splice]:
    """Yields plain names for a gate or a list of devices, which nothing reads any more."""
    top = outline.file.tree.body
    at_top = set(top)
    for name in sorted(unused & outline.globals.keys()):
        nodes = [unit.node for unit in outline.globals[name]]
        plain = [
            n for n in nodes if isinstance(n, ast.Assign) and n in at_top and len(n.targets) == 1
        ]
        if len(plain) == len(nodes) and all(last_name(n.targets[0]) == name for n in plain):
            yield from (edits.remove_statement(outline.file, node, top) for node in plain)


def _block_of(outline: Outline, node: ast.stmt) -> list[ast.stmt]:
    tree = outline.file.tree
    if node in tree.body:
        return tree.body
    blocks = (
        getattr(each, name, [])
        for each in statements(tree.body)
        for name in ("body", "orelse", "finalbody")
    )
    return next(block for block in blocks if node in block)


def _rewritten_import(
    outline: Outline, node: Import, gone: list[ast.alias], new: list[str]
) -> Iterator[Splice]:
    file = outline.file
    staying = [alias for alias in node.names if alias not in gone]
    if not staying and new:
        yield Splice(file.start(node.names[0]), file.end(node.names[-1]), ", ".join(new))
        return
    if not staying:
        yield edits.remove_statement(file, node, _block_of(outline, node))
        return
    for name in new:
        later = next((alias for alias in staying if alias.name.lower() > name.lower()), None)
        near = later or staying[-1]
        alone = file.between(file.line_start(near.lineno), file.line_start(near.lineno + 1))
        if alone.strip() == f"{file.text(near)},":
            line = near.lineno + (later is None)
            yield insert(file.line_start(line), f"{file.indent(near.lineno)}{name},{file.newline}")
        elif later or near is not node.names[-1]:
            yield insert(file.start(near), f"{name}, ")
        else:
            yield insert(file.end(near), f", {name}")
    removals = sorted(
        (edits.remove_item(file, node.names, alias) for alias in gone), key=lambda s: s.start
    )
    # Two neighbours may both claim the comma between them, and then the last one's is left over.
    merged: list[Splice] = []
    for splice in removals:
        if merged and splice.start < merged[-1].end:
            start = min(merged.pop().start, splice.start)
            earlier = [alias for alias in staying if file.end(alias) <= start]
            if earlier and "#" not in file.between(file.end(earlier[-1]), start):
                start = file.end(earlier[-1])
                merged = [each for each in merged if each.end <= start]
            splice = Splice(start, splice.end, "")
        merged.append(splice)
    yield from merged


def import_changes(
    outline: Outline,
    splices: Sequence[Splice],
    due: dict[str, list[str]],
    kept: set[str],
    opening: Sequence[Import],
) -> Iterator[Splice]:
    """Yields the changes of the imports that are there. A module that is `opening` leaves `due`."""
    dead = [] if "*" in kept else list(_dead_definitions(outline, _unused(outline, splices) - kept))
    starts = sorted(splice.start for splice in splices)
    dead = [s for s in dead if bisect_left(starts, s.start) == bisect_left(starts, s.end)]
    yield from dead
    unused = _unused(outline, [*splices, *dead]) - kept
    for node in outline.file.import_statements:
        module = getattr(node, "module", "")
        is_home = due.get(module) and node in opening and node.names[0].name != "*"
        new = sorted(due.pop(module), key=str.lower) if is_home else []
        gone = [alias for alias in node.names if bound_name(alias) in unused]
        if new or gone:
            yield from _rewritten_import(outline, node, gone, new)
