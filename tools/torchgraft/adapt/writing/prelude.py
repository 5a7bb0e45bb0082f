"""Defines or imports, once, the names that edits use."""

import ast
import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from torchgraft.adapt.sites.provided_names import (
    DEFINITIONS,
    HELPER_DEFINITIONS,
    MODULES,
    means_the_same,
)
from torchgraft.adapt.writing.imports import import_changes
from torchgraft.backends.torch_names import (
    DEVICE_MODULE_VARIABLES,
    DEVICE_TYPE_VARIABLES,
    FIRST_RELEASE,
)
from torchgraft.source.edits import Splice, insert
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import (
    DefinitionNode,
    Function,
    Import,
    bound_name,
    is_docstring,
)
from torchgraft.source.units import Unit
from torchgraft.workspace.releases import Version

_PROVIDED = re.compile("\0(\\w+)\0")
# Each variable's usual name, and the name that it gets where the file has that one already.
_OTHER_NAMES = dict([DEVICE_TYPE_VARIABLES, DEVICE_MODULE_VARIABLES])


def _captures(unit: Unit, name: str) -> bool:
    """Tells whether an `except ... as` or a pattern in the unit binds the name."""
    binders = (node for node in unit.nodes if isinstance(node, ast.ExceptHandler | ast.pattern))
    return any(name in (getattr(n, "name", ""), getattr(n, "rest", "")) for n in binders)


def _torch_last(module: str) -> tuple[bool, str]:
    return module == "torch", module


class Prelude:
    """Chooses a spelling for each marked name in a file's edits, and adds its definition or import."""

    def __init__(
        self,
        file: SourceFile,
        version: Version,
        splices: Sequence[Splice],
        *,
        in_helper: bool = False,
        reserved: Collection[str] = (),
    ) -> None:
        """`reserved` are names that mean something else, although the file does not define them."""
        self._in_helper, self._reserved = in_helper, reserved
        self._line_breaks: set[Splice] = set()
        self._outline, self._file, self._version = file.outline, file, version
        self._splices = splices
        self._spelling: dict[str, str] = {}
        self._modules: list[str] = []
        self._helpers: list[str] = []
        self._definitions: list[str] = []
        self._uses = sorted(splice.start for splice in splices if "\0" in splice.text)
        self._first_use = self._uses[0] if self._uses else len(self._file.data)
        self._edited = [
            u for u in file.outline.units if self._has_use(u, self._file.end(u.node) + 1)
        ]
        top = self._file.tree.body
        self._above = [node for node in top if self._file.end(node) <= self._first_use]
        self._imports_above = [node for node in self._above if isinstance(node, Import)]
        self._after = self._place()

    def _has_use(self, unit: Unit, end: int) -> bool:
        """Tells whether an edit between the unit's first line and `end` uses a provided name."""
        start = self._file.line_start(self._file.first_line(unit.node))
        return bisect_left(self._uses, start) < bisect_left(self._uses, end)

    def _place(self) -> ast.stmt | None:
        """Returns the statement that definitions follow: the last opening import, or a later one of torch."""
        last = self._above[0] if self._above and is_docstring(self._above[0]) else None
        torch = next(self._torch_imports(), None)
        torch_is_due = any("torch" in map(bound_name, each.names) for each in self._imports_above)
        for node in self._above:
            if isinstance(node, DefinitionNode) and not torch_is_due:
                break
            if isinstance(node, Import):
                last = node
            if node is torch:
                torch_is_due = False
        return last

    def _torch_imports(self) -> Iterator[ast.stmt]:
        imports = (node for node in self._above if isinstance(node, ast.Import))
        return (node for node in imports if "torch" in map(bound_name, node.names))

    def _is_imported(self, name: str) -> bool:
        """Tells whether the name is imported above the place where definitions go."""
        place = self._file.end(self._after) if self._after else 0
        early = (node for node in self._imports_above if self._file.end(node) <= place)
        return any(name in map(bound_name, node.names) for node in early)

    def _is_shadowed(self, name: str) -> bool:
        return any(
            name in unit.bound
            or (name in self._file.text(unit.node) and _captures(unit, name))
            or (unit.owner and name in unit.owner.members and self._in_class_scope(unit))
            for unit in self._edited
        )

    def _in_class_scope(self, unit: Unit) -> bool:
        node = unit.node
        body = (
            self._file.start(node.body[0]) if isinstance(node, Function) else self._file.end(node)
        )
        return self._has_use(unit, body)

    def _is_defined_alike(self, name: str, kind: str) -> bool:
        units = self._outline.globals.get(name, [])
        node = units[0].node if len(units) == 1 else None
        if not (isinstance(node, ast.Assign | Function) and node in self._above):
            return False
        return means_the_same(kind, self._file.text(node), in_helper=self._in_helper)

    def _is_taken(self, name: str, kind: str) -> bool:
        file, outline = self._file, self._outline
        tables = (outline.globals, outline.class_named, file.imports, self._reserved)
        if any(name in each for each in tables):
            return True
        if any(name in file.scopes.names_in(unit.node).declared_global for unit in outline.units):
            return True
        # A later `import *` may bring the usual name, and would replace ours.
        stars = (node for node in file.import_statements if node.names[0].name == "*")
        place = file.end(self._after) if self._after else 0
        return name == kind and any(file.start(node) > place for node in stars)

    def _define(self, kind: str) -> str:
        other = _OTHER_NAMES.get(kind, f"{kind}_")
        # Tests may import all names of a helper, and must keep their own `device_type`.
        usual = () if self._in_helper and kind in _OTHER_NAMES else (kind,)
        for name in (*usual, other, *(f"{other}{number}" for number in range(2, 99))):
            if self._is_shadowed(name):
                continue
            if self._is_defined_alike(name, kind):
                definition = self._outline.globals[name][0].node
                assert isinstance(definition, ast.stmt)
                if not self._after or self._file.end(definition) > self._file.end(self._after):
                    self._after = definition
                return name
            if not self._is_taken(name, kind):
                break
        template = (HELPER_DEFINITIONS if self._in_helper else DEFINITIONS)[kind]
        text = self.spelt(template.replace('"', self._file.quote))
        is_function = text.startswith("def ")
        self._definitions.append(
            f"\n\n{text.replace('{name}', name)}\n\n" if is_function else f"{name} = {text}"
        )
        return name

    def _spell(self, kind: str) -> str:
        if kind not in self._spelling:
            name = kind
            upstream_has_it = kind in FIRST_RELEASE and self._version >= FIRST_RELEASE[kind]
            if kind in HELPER_DEFINITIONS and not upstream_has_it:
                name = self._define(kind)
            elif not self._is_imported(kind):
                (self._modules if kind in MODULES else self._helpers).append(kind)
            self._spelling[kind] = name
        return self._spelling[kind]

    def spelt(self, text: str) -> str:
        return _PROVIDED.sub(lambda match: self._spell(match[1]), text)

    def _line_after(self, node: ast.stmt | None) -> int:
        """Returns where a new line can follow the statement. Its line is broken if another is on it."""
        file, top = self._file, self._file.tree.body
        if node is None:
            return file.line_start(file.first_line(top[0]))
        following = top[top.index(node) + 1 :][:1]
        if following and following[0].lineno == node.end_lineno:
            self._line_breaks.add(Splice(file.end(node), file.start(following[0]), file.newline))
            return file.start(following[0])
        return file.line_start((node.end_lineno or node.lineno) + 1)

    def _line_before(self, node: ast.stmt) -> int:
        top = self._file.tree.body
        if node.col_offset:
            return self._line_after(top[top.index(node) - 1])
        return self._file.line_start(node.lineno)

    def _module_import(self, name: str) -> Splice:
        """Adds `import name`, beside the plain imports that open the file if it has any."""
        plain = []
        for node in self._above:
            if isinstance(node, ast.Import) and "torch" not in node.names[0].name:
                plain.append(node)
            elif plain or not (isinstance(node, Import) or is_docstring(node)):
                break
        first = next(
            (n for n in self._imports_above if getattr(n, "module", "") != "__future__"), None
        )
        before = [node for node in plain if node.names[0].name < name]
        offset = self._line_after(self._after)
        if name != "torch" and first:
            in_order = before and self._file.start(before[-1]) < offset
            offset = self._line_after(before[-1]) if in_order else self._line_before(first)
        return insert(offset, f"import {name}{self._file.newline}")

    def splices(self, exported: Collection[str]) -> list[Splice]:
        file = self._file
        spelt = [replace(splice, text=self.spelt(splice.text)) for splice in self._splices]
        added = [self._module_import(name) for name in sorted(self._modules, key=_torch_last)]
        helpers = sorted(self._helpers, key=str.lower)
        kept = {*exported, *self._spelling}
        added += import_changes(self._outline, spelt, helpers, kept, self._line_after(self._after))
        if self._definitions:
            offset = self._line_after(self._after)
            following = file.data[offset : file.line_start(file.line_at(offset) + 1)]
            opening = "\n" if self._after or self._modules else ""
            text = opening + "\n".join(self._definitions) + ("\n\n" if following.strip() else "\n")
            text = re.sub(r"\n{4,}", "\n\n\n", text).replace(
                "\n\n\ndef", "\n\ndef", text.startswith("\n\n")
            )
            added.append(insert(offset, text.replace("\n", file.newline)))
        # Insertions at one offset keep this order, and the definitions must come first.
        return [*self._line_breaks, *added, *spelt]
