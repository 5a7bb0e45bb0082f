"""Carries an edit to the successors of a function or class that upstream renamed, moved or split.

What remains of the edit is about things that have kept their names, and can be merged by name.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from torchgraft.patching.merging.checks import Sides
from torchgraft.patching.merging.definitions import classes, functions, with_items
from torchgraft.patching.merging.imports import with_imports
from torchgraft.patching.merging.items import Item
from torchgraft.patching.merging.lineage import Descent, Elsewhere, Heir, Lineage, text_without_name
from torchgraft.patching.merging.lines import has_markers, release_conflict
from torchgraft.patching.merging.splitting import edited_parts
from torchgraft.patching.merging.structure import StructuralMerge
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import bound_name, is_test_name, last_name

# These mean the same on a test as on its class.
_MARK = re.compile(r"(?i)^[\w.]*(skip|xfail|expectedFailure)")


@dataclass(frozen=True)
class MovedEdit:
    """Another file of the new release, before and after it got the edits of what moved there."""

    path: str
    before: bytes
    after: bytes  # with markers if there are conflicts


@dataclass
class _Receiver:
    """A file that gets edits. A stub stands for each conflict, so that it can still be parsed."""

    original: SourceFile
    file: SourceFile
    stubs: dict[bytes, bytes] = field(default_factory=dict)

    def put(self, texts: Sequence[tuple[Item, bytes]]) -> None:
        parsable = []
        for item, text in texts:
            if has_markers(text) or not text:
                stub = f"{item.indent}def _stub_{len(self.stubs)}_of_a_merge(): pass\n".encode()
                self.stubs[stub], text = text, stub
            parsable.append((item, text))
        self.file = SourceFile(self.file.path, with_items(self.file, parsable))

    def without_stubs(self, content: bytes) -> bytes:
        for stub, text in reversed(self.stubs.items()):
            content = content.replace(stub, text)
        return content


def _decorators(item: Item) -> list[str]:
    return [item.file.text(each) for each in item.node.decorator_list]


def _modules(file: SourceFile) -> set[str]:
    imports = (each for each in file.tree.body if isinstance(each, ast.Import))
    return {bound_name(alias) for each in imports for alias in each.names}


def _members(items: dict[str, Item], owner: str) -> dict[str, Item]:
    prefix = f"{owner}."
    return {n.removeprefix(prefix): item for n, item in items.items() if n.startswith(prefix)}


class EditFollower:
    """Moves edits to the successors of their functions. `rest` is what remains to be merged."""

    def __init__(self, sides: Sides, elsewhere: Elsewhere | None) -> None:
        self._base, self._edited = sides.base, sides.edited
        self._old, self._new = sides.base_functions, sides.target_functions
        self._lineage = Lineage(self._old, self._new, elsewhere)
        self._structure = StructuralMerge(sides.target.vocabulary)
        self._here = _Receiver(sides.target, sides.target)
        self._receivers = {"": self._here}
        self._original_edit = sides.edited
        self.notes = self._structure.notes
        self.conflicts: list[str] = []
        self.origins: dict[str, str] = {}  # the old name of each function here that got an edit
        split = {name: self._class_parts(name) for name in self._edited_classes()}
        self._follow_functions({name for name, parts in split.items() if parts})
        for name, parts in split.items():
            if parts:
                self._follow_class(name, parts)
            self._follow_class_marks(name, parts)
        self.rest = sides
        if self._here.file is not sides.target or self._edited is not sides.edited:
            self.rest = Sides(sides.base, self._edited, self._here.file)

    def _apply_to_heirs(self, new_texts: Sequence[tuple[Heir, bytes]]) -> None:
        for path in dict.fromkeys(heir.path for heir, _ in new_texts):
            own = [(heir, text) for heir, text in new_texts if heir.path == path]
            file = own[0][0].item.file
            receiver = self._receivers.setdefault(path, _Receiver(file, file))
            items = functions(receiver.file) | classes(receiver.file)
            receiver.put([(items[heir.name], text) for heir, text in own])

    def _undo(self, texts: Sequence[tuple[Item, bytes]]) -> None:
        if texts:
            self._edited = SourceFile(self._edited.path, with_items(self._edited, texts))

    def _texts(self, name: str, edited: Item | None, descent: Descent) -> list[bytes]:
        """Returns what each heir becomes. `edited` is None if the edit deletes the function."""
        base, items = self._old[name], [heir.item for heir in descent.heirs]
        if descent.is_clear and len(items) == 1 and edited:
            return [self._structure.item(base, edited, items[0])]
        if (
            descent.is_clear
            and not edited
            and [text_without_name(base)] == [*map(text_without_name, items)]
        ):
            return [b""]
        if descent.is_clear and edited and (texts := edited_parts(base, edited, items)):
            return texts
        names = [str(heir) for heir in descent.heirs]
        fate = (
            f"is now {' and '.join(names)}"
            if descent.is_clear
            else f"may now be {' or '.join(names)}"
        )
        self.conflicts.append(f"{name} {fate}")
        return [
            release_conflict(base.text, edited.text if edited else b"", item.text) for item in items
        ]

    def _stays(self, name: str, edited: Item | None, descent: Descent) -> bool:
        """Tells whether the function has kept its name, and all the lines that the edit changes."""
        if not descent.heirs or (descent.heirs[0].name, descent.heirs[0].path) != (name, ""):
            return not descent.heirs
        items = [heir.item for heir in descent.heirs]
        if len(items) == 1:
            return True
        texts = edited_parts(self._old[name], edited, items) if edited else None
        return texts is not None and texts[1:] == [item.text for item in items[1:]]

    def _note(self, name: str, heir: Heir) -> None:
        if not heir.path:
            self.origins[heir.name] = name
        if heir.path or heir.name != name:
            self.notes.append(f"followed {name} to {heir}")

    def _follow_functions(self, split_classes: set[str]) -> None:
        mine = functions(self._edited)
        renamed_by_edit, undone, new_texts = Lineage(self._old, mine), [], []
        for name, base in self._old.items():
            is_with_class = name.rpartition(".")[0] in split_classes and not is_test_name(name)
            if is_with_class or (name in mine and mine[name].text == base.text):
                continue
            descent = self._lineage.of(name)
            successor = None if name in mine else renamed_by_edit.successor(name)
            edited = successor.item if successor else mine.get(name)
            if self._stays(name, edited, descent):
                continue
            undone += [(edited, base.text)] if edited else []
            for heir, text in zip(descent.heirs, self._texts(name, edited, descent), strict=True):
                if text != heir.item.text:
                    new_texts.append((heir, text))
                    self._note(name, heir)
        self._undo(undone)
        self._apply_to_heirs(new_texts)

    def _lines_outside_tests(self, owner: Item, members: dict[str, Item]) -> list[bytes]:
        """Returns the lines of a class that are in none of its tests."""
        tests = {
            n
            for name, i in members.items()
            if is_test_name(name)
            for n in range(i.first, i.last + 1)
        }
        lines = (
            owner.lines(n, n).strip() for n in range(owner.first, owner.last + 1) if n not in tests
        )
        return list(filter(None, lines))

    def _edited_classes(self) -> Iterator[str]:
        """Yields the classes with an edit that holds for all their tests, such as one of `setUp`."""
        mine, edited_functions = classes(self._edited), functions(self._edited)
        for name, base in classes(self._base).items():
            if "." not in name and name in mine and mine[name].text != base.text:
                before = self._lines_outside_tests(base, _members(self._old, name))
                if before != self._lines_outside_tests(
                    mine[name], _members(edited_functions, name)
                ):
                    yield name

    def _class_parts(self, name: str) -> list[Heir]:
        """Returns the new classes that have tests of this one, and do not inherit from it."""
        lost = (f"{name}.{each}" for each in _members(self._old, name) if is_test_name(each))
        heirs = (self._lineage.successor(each) for each in lost if each not in self._new)
        known, parts = classes(self._base), {}
        for heir in filter(None, heirs):
            owner = heir.name.rpartition(".")[0]
            if (item := classes(heir.item.file).get(owner)) and (heir.path or owner not in known):
                assert isinstance(item.node, ast.ClassDef)
                if name not in map(last_name, item.node.bases):
                    parts[heir.path, owner] = Heir(owner, item, heir.path)
        return list(parts.values())

    def _for_part(self, name: str, part: Item, *, with_new_tests: bool) -> Item:
        """Returns the edited class, without the edits of what this part does not have."""
        has = {getattr(each, "name", "") for each in part.node.body}
        old, undone = _members(self._old, name), []
        for own, item in _members(functions(self._edited), name).items():
            if own in old and (is_test_name(own) or own not in has):
                undone.append((item, old[own].text))
            elif own not in old and is_test_name(own) and not with_new_tests:
                undone.append((item, b""))
        return classes(SourceFile(self._edited.path, with_items(self._edited, undone)))[name]

    def _follow_class(self, name: str, parts: Sequence[Heir]) -> None:
        base, is_gone = classes(self._base)[name], name not in classes(self._here.file)
        for number, part in enumerate(parts):
            receiver = self._receivers.get(part.path)
            now = classes(receiver.file)[part.name] if receiver else part.item
            edited = self._for_part(name, now, with_new_tests=is_gone and not number)
            self._apply_to_heirs([(part, self._structure.item(base, edited, now))])
            self._note(name, part)
        if is_gone:
            self._undo([(classes(self._edited)[name], self._leftover(name, parts))])

    def _follow_class_marks(self, name: str, parts: Sequence[Heir]) -> None:
        """Copies a skip that the edit put on a class to each test that went to another existing class."""
        mine = classes(self._original_edit)
        had = set(_decorators(classes(self._base)[name]))
        marks = [e for e in _decorators(mine[name]) if e not in had and _MARK.search(e)]
        lost = (f"{name}.{each}" for each in _members(self._old, name) if is_test_name(each))
        for old in (each for each in lost if marks and each not in self._new):
            heir = self._lineage.successor(old)
            owner = heir.name.rpartition(".")[0] if heir else name
            if not heir or owner == name or (heir.path, owner) in {(p.path, p.name) for p in parts}:
                continue
            receiver = self._receivers.get(heir.path)
            if not (now := functions(receiver.file).get(heir.name) if receiver else heir.item):
                continue  # it is a conflict already
            present = _decorators(mine[owner]) if owner in mine and not heir.path else []
            lines = (f"{now.indent}@{e}{now.file.newline}" for e in marks if e not in present)
            if added := "".join(lines).encode():
                self._apply_to_heirs([(heir, added + now.text)])
                self._note(old, heir)

    def _leftover(self, name: str, parts: Sequence[Heir]) -> bytes:
        """Returns the old class, with only the edits that no part has taken."""
        taken = {getattr(each, "name", "") for part in parts for each in part.item.node.body}
        old, mine = _members(self._old, name), _members(functions(self._edited), name)
        kept = [
            (old[own], item.text)
            for own, item in mine.items()
            if own in old and (is_test_name(own) or own not in taken)
        ]
        return classes(SourceFile(self._base.path, with_items(self._base, kept)))[name].text

    def finished(self, content: bytes) -> bytes:
        """Puts the conflicts back in place of their stubs. `content` is the merge of `rest`."""
        return self._here.without_stubs(content)

    def moved_edits(self) -> Iterator[MovedEdit]:
        """Yields the other files that got edits, with the imports that those need."""
        for path, receiver in self._receivers.items():
            if path:
                original, file = receiver.original, receiver.file
                lacking = Sides(original, original, original).newly_undefined(file)
                # The edit may need a module for what it does when loaded, as with `torch_npu`.
                lacking |= _modules(self._original_edit) - _modules(self._base) - _modules(file)
                content = receiver.without_stubs(with_imports(file, lacking, [self._original_edit]))
                yield MovedEdit(path, original.content, content)
