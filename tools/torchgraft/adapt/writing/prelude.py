"""Imports or defines, once, the names that edits use."""

import ast
import posixpath
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from torchgraft.adapt.settings.file_settings import FileSettings
from torchgraft.adapt.sites.provided_names import (
    DEVICE_TYPE_DEFINITION,
    IN_HELPERS,
    MODULES,
    SPELT_OUT,
    home_of,
    marked_names,
    means_the_same,
    spelt,
)
from torchgraft.adapt.writing import search_path
from torchgraft.adapt.writing.imports import import_changes
from torchgraft.adapt.writing.layout import Layout
from torchgraft.backends.torch_names import (
    DEVICE_MODULE_VARIABLES,
    DEVICE_TYPE_VARIABLES,
    FIRST_RELEASE,
)
from torchgraft.source.edits import Splice
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import Function, bound_name
from torchgraft.source.units import Unit

# Each variable's usual name, and the name that it gets where the file has that one already.
_OTHER_NAMES = dict([DEVICE_TYPE_VARIABLES, DEVICE_MODULE_VARIABLES])
_DEVICE_TYPE = DEVICE_TYPE_VARIABLES[0]
_MOST_SPELT_OUT = 3  # uses of the device's module, whose long spelling makes lines wrap


def _captures(unit: Unit, name: str) -> bool:
    """Tells whether an `except ... as` or a pattern in the unit binds the name."""
    binders = (node for node in unit.nodes if isinstance(node, ast.ExceptHandler | ast.pattern))
    return any(name in (getattr(n, "name", ""), getattr(n, "rest", "")) for n in binders)


class Prelude:
    """Chooses a spelling for each marked name in a file's edits, and sees that the file has it.

    A name comes from upstream if the release has it, and else from the tree's added module.
    """

    def __init__(
        self,
        file: SourceFile,
        settings: FileSettings,
        splices: Sequence[Splice],
        reserved: Collection[str] = (),
    ) -> None:
        """`reserved` are names that mean something else, although the file does not define them."""
        self._outline, self._file, self._version = file.outline, file, settings.version
        self._splices, self._reserved = splices, reserved
        self._module = settings.module_for(file.path)
        self._has_preamble = bool(settings.preamble.after_imports)
        self._spelling: dict[str, str] = {}
        self._due: dict[str, list[str]] = {}  # the modules to import, with their names
        self._uses = sorted(splice.start for splice in splices if "\0" in splice.text)
        self._edited = [u for u in file.outline.units if self._has_use(u, file.end(u.node) + 1)]
        self._layout = Layout(file, self._uses[0] if self._uses else len(file.data))

    def _has_use(self, unit: Unit, end: int) -> bool:
        """Tells whether an edit between the unit's first line and `end` uses a provided name."""
        start = self._file.line_start(self._file.first_line(unit.node))
        return bisect_left(self._uses, start) < bisect_left(self._uses, end)

    def _is_imported(self, name: str) -> bool:
        return any(name in map(bound_name, node.names) for node in self._layout.imports)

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

    def _has_already(self, name: str, kind: str) -> bool:
        """Tells whether the file has the name with this meaning. Later definitions then follow it."""
        if self._file.imports.get(name) == f"{self._module.name}.{kind}":
            return self._is_imported(name)
        units = self._outline.globals.get(name, [])
        node = units[0].node if len(units) == 1 else None
        if not (isinstance(node, ast.Assign | Function) and node in self._layout.above):
            return False
        if is_alike := means_the_same(kind, self._file.text(node)):
            self._layout.follow(node)
        return is_alike

    def _is_taken(self, name: str, kind: str) -> bool:
        file, outline, last = self._file, self._outline, self._layout.last
        tables = (outline.globals, outline.class_named, file.imports, self._reserved)
        if any(name in each for each in tables):
            return True
        if any(name in file.scopes.names_in(unit.node).declared_global for unit in outline.units):
            return True
        # A later `import *` may bring the usual name, and would replace ours.
        stars = (node for node in file.import_statements if node.names[0].name == "*")
        return name == kind and any(file.start(n) > (file.end(last) if last else 0) for n in stars)

    def _from_added_module(self, kind: str) -> str:
        other = _OTHER_NAMES.get(kind, f"{kind}_")
        for name in (kind, other, *(f"{other}{number}" for number in range(2, 99))):
            if self._is_shadowed(name):
                continue
            if self._has_already(name, kind):
                return name
            if not self._is_taken(name, kind):
                break
        self._import(kind, name)
        return name

    def _import(self, kind: str, name: str) -> None:
        alias = kind if name == kind else f"{kind} as {name}"
        self._due.setdefault(self._module.name, []).append(alias)

    def _spell(self, kind: str) -> str:
        kind = IN_HELPERS.get(kind, kind) if self._module.is_torchs else kind
        if kind not in self._spelling:
            name = kind
            upstream_has_it = kind in FIRST_RELEASE and self._version >= FIRST_RELEASE[kind]
            if self._module.offers(kind) and not upstream_has_it:
                name = self._from_added_module(kind)
            elif kind in MODULES and not self._is_imported(kind):
                self._due[kind] = []
            elif not self._is_imported(kind):
                self._due.setdefault(home_of(kind), []).append(kind)
            self._spelling[kind] = name
        return self._spelling[kind]

    def _spell_out(self, kind: str) -> str:
        if kind not in SPELT_OUT:
            return self._spell(kind)
        return spelt(SPELT_OUT[kind].replace('"', self._file.quote), self._spell)

    def _is_beside_module(self) -> bool:
        folders = map(posixpath.dirname, (self._file.path, self._module.path))
        return self._module.is_on_path and len(set(folders)) == 1

    def _can_stand_alone(self) -> bool:
        """Tells whether torch's own spellings take fewer lines than a way to the added module."""
        module = self._module
        if module.is_torchs or self._is_beside_module() or module.is_imported_in(self._file.data):
            return False
        used = Counter(name for each in self._splices for name in marked_names(each.text))
        needs_module = any(map(module.offers, used.keys() - {_DEVICE_TYPE, *SPELT_OUT}))
        return not needs_module and used[DEVICE_MODULE_VARIABLES[0]] <= _MOST_SPELT_OUT

    def _below_the_imports(self) -> str:
        """Returns the lines that bring the added module's names, if no plain import will do."""
        file, layout, module = self._file, self._layout, self._module
        names = self._due.get(module.name, [])
        is_there = any(getattr(node, "module", "") == module.name for node in layout.imports)
        if not names or is_there or module.is_torchs:
            return ""
        if [name.split()[0] for name in names] == [_DEVICE_TYPE]:  # the patch then stands alone
            definition = DEVICE_TYPE_DEFINITION.replace('"', file.quote)
            return f"{self._due.pop(module.name)[0].split()[-1]} = {definition}\n"
        folder = posixpath.dirname(module.path)
        adding = search_path.adding_statement(file, folder, layout.above)
        if not (adding or self._is_beside_module()):
            path_line = search_path.new_statement(file, folder)
            return path_line + layout.import_text(module.name, self._due.pop(module.name))
        if adding:
            layout.follow(adding)
        # The module asks for the device, which a vendor's package may have to register first.
        packages = {each.package for each in file.vocabulary.targets}
        has_vendor = any(full.partition(".")[0] in packages for full in file.imports.values())
        if layout.last in layout.imports and not (has_vendor or self._has_preamble):
            return ""
        return layout.import_text(module.name, self._due.pop(module.name))

    def _additions(self, spelt_edits: Sequence[Splice], exported: Collection[str]) -> list[Splice]:
        layout = self._layout
        paragraph = spelt(self._below_the_imports(), self._spell)
        kept = {*exported, *self._spelling.values()}
        changes = list(import_changes(self._outline, spelt_edits, self._due, kept, layout.imports))
        added = [*layout.sorted_imports(self._due), *changes]
        added += [layout.paragraph(paragraph)] if paragraph else []
        return [*layout.line_breaks, *added]

    def splices(self, exported: Collection[str]) -> list[Splice]:
        """Returns the edits as they are spelt, and all that they need."""
        spell = self._spell_out if self._can_stand_alone() else self._spell
        edits = [replace(each, text=spelt(each.text, spell)) for each in self._splices]
        # Insertions at one offset keep this order, and the definitions must come first.
        return [*self._additions(edits, exported), *edits]

    def supplying(self, names: Collection[str]) -> list[Splice]:
        """Returns splices that give the file those of these names that the added module has."""
        kinds = IN_HELPERS if self._module.is_torchs else {b: a for a, b in _OTHER_NAMES.items()}
        for name in sorted(names):
            if self._module.offers(kind := kinds.get(name, name)):
                self._import(kind, name)
        return self._additions((), ())
