"""Merges Python item by item, where its lines conflict."""

import ast
import re
from collections.abc import Sequence
from functools import partial

from torchgraft.backends.vocabulary import Vocabulary
from torchgraft.patching.merging import tokens
from torchgraft.patching.merging.aliases import cuda_aliases
from torchgraft.patching.merging.imports import merge_imports, names_of
from torchgraft.patching.merging.item_lists import ItemLists
from torchgraft.patching.merging.items import Item, ItemKind, file_items, reindented
from torchgraft.patching.merging.lines import (
    has_markers,
    merge_lines,
    release_conflict,
    trivial_merge,
)
from torchgraft.patching.merging.matching import words_of
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import DefinitionNode, last_name

Versions = tuple[Item, Item, Item]  # base, edited and target
_REFUSAL = re.compile(r"raise(_on_run_directly)?\b")


def _brief(item: Item) -> str:
    line = item.node.lineno if isinstance(item.node, DefinitionNode) else item.first
    return f"`{item.lines(line, line).strip().decode(errors='replace')[:70]}`"


def _only_runs_tests(item: Item) -> bool:
    node = item.node
    plain = isinstance(node, ast.If) and not node.orelse and len(node.body) == 1
    return (
        plain
        and isinstance(node.body[0], ast.Expr)
        and last_name(node.body[0].value) == "run_tests"
    )


class StructuralMerge:
    """Merges files and their items, and keeps `notes` of the edits that it drops."""

    def __init__(self, vocabulary: Vocabulary, *, lines_too: bool = True) -> None:
        """With `lines_too`, an item whose parts conflict is tried by its lines as well."""
        self._lines_too, self._vocabulary = lines_too, vocabulary
        self._respells = partial(tokens.only_respells_device, vocabulary=vocabulary)
        self._became_neutral = partial(tokens.became_neutral, vocabulary=vocabulary)
        self.notes: list[str] = []

    def _is_neutral(self, base: bytes, target: bytes, items: Versions) -> bool:
        """Tells whether upstream made the code device-neutral, and did not just name CUDA elsewhere."""
        if not self._became_neutral(base, target):
            return False
        return cuda_aliases(*items, self._vocabulary).isdisjoint(words_of(target))

    def _text(self, base: bytes, edited: bytes, target: bytes, items: Versions) -> bytes:
        merged, clean = merge_lines(base, edited, target)
        if clean:
            return merged
        if self._respells(base, edited) and self._is_neutral(base, target, items):
            what = _brief(items[0])
            self.notes.append(f"dropped the change of {what}: upstream made it device-neutral")
            return target
        return tokens.merge_tokens(base, edited, target) or merged

    def _by_parts(self, base: Item, edited: Item, target: Item) -> bytes | None:
        old, mine, new = base.parts(), edited.parts(), target.parts()
        alike = type(base.node) is type(edited.node) is type(target.node)
        if not (old and mine and new and alike and len(old) == len(mine) == len(new)):
            return None
        pieces = []
        for a, b, c in zip(old, mine, new, strict=True):
            if isinstance(a, list) and isinstance(b, list) and isinstance(c, list):
                pieces.append(self.items(a, b, c))
            elif isinstance(a, bytes) and isinstance(b, bytes) and isinstance(c, bytes):
                pieces.append(self._text(a, b, c, (base, edited, target)))
        return b"".join(pieces)

    def item(self, base: Item, edited: Item, target: Item) -> bytes:
        """Merges an item that all three versions have."""
        old, mine = (reindented(each.text, each.indent, target.indent) for each in (base, edited))
        if (plain := trivial_merge(old, mine, target.text)) is not None:
            return plain
        notes = len(self.notes)
        by_parts = (
            self._by_parts(base, edited, target)
            if base.indent == edited.indent == target.indent
            else None
        )
        if by_parts is not None and not (self._lines_too and has_markers(by_parts)):
            return by_parts
        same_comments = tokens.comments(old) == tokens.comments(mine)
        if same_comments and edited.meaning in (base.meaning, target.meaning):
            return target.text
        if base.is_import and base.name == edited.name == target.name:
            merged, clean = merge_lines(old, mine, target.text)
            if not (clean and b"#" in merged) and same_comments and b"#" not in target.text:
                return merge_imports(base, edited, target)
        merged = self._text(old, mine, target.text, (base, edited, target))
        if not has_markers(merged):
            # The notes of the merge by parts go. One that says why the edit was dropped stays.
            del self.notes[notes : -1 if merged == target.text else None]
            return merged
        if base.meaning == target.meaning and tokens.comments(old) == tokens.comments(target.text):
            return mine  # upstream only laid it out anew
        return by_parts or merged

    def removed_by_edit(self, base: Item, target: Item) -> bytes:
        if base.meaning == target.meaning:
            return b""
        if base.is_import:
            return merge_imports(base, None, target)
        if _only_runs_tests(base) and _only_runs_tests(target):
            return b""  # the gate on the file's tests, whatever it asks for now
        if base.kind == ItemKind.DECORATOR and self._became_neutral(base.text, target.text):
            self.notes.append(
                f"dropped the removal of {_brief(base)}: upstream made it device-neutral"
            )
            return target.text
        return release_conflict(base.text, b"", target.text)

    def removed_upstream(self, base: Item, edited: Item, replacements: Sequence[Item]) -> bytes:
        same_comments = tokens.comments(base.text) == tokens.comments(edited.text)
        if base.meaning == edited.meaning and same_comments:
            return b""
        elsewhere = {name for item in replacements if item.is_import for name in names_of(item)}
        # If its names now come from another module, the old one may be gone.
        if base.is_import and not elsewhere.intersection(names_of(base)):
            return merge_imports(base, edited, None)
        instead = b"".join(item.text for item in replacements if item.node)
        is_whole = not instead or isinstance(base.node, DefinitionNode)
        if self._respells(base.text, edited.text) and (
            is_whole or self._is_neutral(base.text, instead, (base, edited, replacements[0]))
        ):
            self.notes.append(f"dropped the change of {_brief(base)}: upstream no longer has it")
            return b""
        return release_conflict(base.text, edited.text, b"")

    def added_by_both(self, edited: Item, target: Item) -> bytes:
        if target.name == "__main__" and _only_runs_tests(edited):
            if _only_runs_tests(target):
                return target.text
            if len(target.node.body) == 1 and _REFUSAL.match(target.file.text(target.node.body[0])):
                self.notes.append("kept the patch's __main__ block: upstream's refuses to run")
                return edited.text
        return release_conflict(b"", edited.text, target.text)

    def items(self, base: Sequence[Item], edited: Sequence[Item], target: Sequence[Item]) -> bytes:
        return ItemLists(self, base, edited, target).merged()

    def files(self, base: SourceFile, edited: SourceFile, target: SourceFile) -> bytes | None:
        old, mine, new = file_items(base), file_items(edited), file_items(target)
        if old is None or mine is None or new is None:
            return None
        return target.encoded(self.items(old, mine, new))
