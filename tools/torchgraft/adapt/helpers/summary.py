"""Describes a file for the tests of other files. With no syntax tree, many such can be kept."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field

from torchgraft.backends.capabilities import Capability
from torchgraft.source.file import SourceFile
from torchgraft.source.fixtures import FIXTURES, is_autouse
from torchgraft.source.syntax import Function, dotted, last_name, string
from torchgraft.source.units import Unit

# The bases of distributed tests start each rank in these.
_IMPLICIT = (*FIXTURES, "_run", "perThreadSetUp")


@dataclass(frozen=True)
class Traits:
    """What a unit means for a test in another file that reaches it."""

    obstacle: str = ""  # why it serves CUDA alone
    is_patched: bool = False  # it serves any accelerator once its file has its patch
    uses_device: bool = False
    chooses_device: bool = False  # by itself: it takes CUDA if there is any, and else the CPU
    needs: frozenset[Capability] = frozenset()
    replaced: frozenset[str] = frozenset()  # names that its patch takes out
    is_for_the_cpu: bool = False  # it makes CPU tensors, or relies on them


@dataclass(eq=False)
class Piece:
    """A unit of another file."""

    path: str
    name: str
    traits: Traits
    names: frozenset[str]
    attributes: frozenset[str]
    own_attributes: frozenset[str]
    owner: str | None
    requests: frozenset[str] = frozenset()  # the fixtures that it asks for
    fixture: str = ""  # its name as a fixture
    is_autouse: bool = False


@dataclass(eq=False)
class ClassSummary:
    path: str
    name: str
    bases: list[str]  # as they are written
    members: dict[str, list[Piece]]
    implicit: list[Piece]  # what runs for each test, although no test names it
    has_tests: bool


@dataclass(eq=False)
class Summary:
    path: str
    imports: dict[str, str] = field(default_factory=dict)
    star_imports: list[str] = field(default_factory=list)
    globals: dict[str, list[Piece]] = field(default_factory=dict)
    classes: dict[str, ClassSummary] = field(default_factory=dict)
    chooses_device: bool = False  # some piece of it does
    registrations: list[Piece] = field(default_factory=list)  # its users reach them by the import
    plugins: list[str] = field(default_factory=list)  # the modules in its `pytest_plugins`

    @property
    def fixtures(self) -> list[Piece]:
        return [each for pieces in self.globals.values() for each in pieces if each.fixture]


def _piece(file: SourceFile, unit: Unit, traits: Traits) -> Piece:
    name = unit.name if isinstance(unit.node, Function) else min(unit.bound, default="")
    return Piece(
        file.path,
        name or unit.name,
        traits,
        frozenset(unit.names) - traits.replaced,
        frozenset(unit.attributes),
        frozenset(unit.own_attributes),
        unit.owner.node.name if unit.owner else None,
        frozenset(unit.requests),
        unit.fixture,
        is_autouse(file, unit.node),
    )


def summarise(file: SourceFile, traits: Mapping[Unit, Traits]) -> Summary:
    outline = file.outline
    pieces = {unit: _piece(file, unit, traits[unit]) for unit in outline.units}
    summary = Summary(file.path, file.imports, file.star_imports)
    summary.globals = {name: [pieces[u] for u in units] for name, units in outline.globals.items()}
    summary.chooses_device = any(each.chooses_device for each in traits.values())
    summary.registrations = [
        piece
        for unit, piece in pieces.items()
        if isinstance(unit.node, ast.Expr) and last_name(unit.node.value) == "register_backend"
    ]
    listed = (node for unit in outline.globals.get("pytest_plugins", ()) for node in unit.nodes)
    summary.plugins = list(filter(None, map(string, listed)))
    for each in outline.classes:
        members = {name: [pieces[u] for u in units] for name, units in each.members.items()}
        implicit = [pieces[unit] for unit in each.decorators]
        implicit += [piece for name in _IMPLICIT for piece in members.get(name, ())]
        implicit += [p for found in members.values() for p in found if p.is_autouse]
        bases = [dotted(base) for base in each.node.bases]
        name = each.node.name
        summary.classes[name] = ClassSummary(
            file.path, name, bases, members, implicit, bool(each.tests)
        )
    return summary
