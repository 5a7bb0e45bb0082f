"""Finds the names that stand for CUDA in a new release, and that the patch does not adapt."""

import ast
from collections.abc import Iterator

from torchgraft.backends.vocabulary import Vocabulary
from torchgraft.patching.merging.items import Item
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import Function, last_name


def _bindings(node: ast.AST, line: int, *, is_foreign: bool) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Yields the names that code at this line sees, each with its value."""
    if isinstance(node, Function):
        is_foreign = not node.lineno <= line <= (node.end_lineno or 0)
    if isinstance(node, ast.arguments) and not is_foreign:
        yield from zip(
            reversed(node.posonlyargs + node.args), reversed(node.defaults), strict=False
        )
        yield from ((a, b) for a, b in zip(node.kwonlyargs, node.kw_defaults, strict=True) if b)
    elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
        names = node.targets if isinstance(node, ast.Assign) else [node.target]
        seen = (each for each in names if isinstance(each, ast.Attribute) or not is_foreign)
        yield from ((each, node.value) for each in seen)
    elif isinstance(node, ast.For) and not is_foreign:
        yield node.target, node.iter
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _bindings(child, line, is_foreign=is_foreign)


def _cuda_bindings(file: SourceFile, line: int, vocabulary: Vocabulary) -> set[tuple[str, str]]:
    """Returns the names of CUDA's device itself: not of one among others, or of a tensor on it."""
    found = set()
    for name, value in _bindings(file.tree, line, is_foreign=False):
        text = file.text(value)
        is_tensor = isinstance(value, ast.Call) and last_name(value.func) != "device"
        if vocabulary.cuda_word.search(text) and not is_tensor and "accelerator" not in text:
            found.add((name.arg if isinstance(name, ast.arg) else last_name(name), text))
    return found


def cuda_aliases(base: Item, edited: Item, target: Item, vocabulary: Vocabulary) -> set[bytes]:
    old, mine, new = (_cuda_bindings(e.file, e.last, vocabulary) for e in (base, edited, target))
    return {name.encode() for name, _ in new - (old - mine) if name}
