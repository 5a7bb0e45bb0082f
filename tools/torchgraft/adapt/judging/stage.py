"""What freeing and moving have in common: their settings, and what they decide."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from torchgraft.adapt.judging.judgement import Case, Judgement
from torchgraft.adapt.sites.findings import Findings, RuleMatch
from torchgraft.backends.vocabulary import Vocabulary
from torchgraft.ids import TestId, join_name
from torchgraft.source.edits import Splice
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import Function, last_name
from torchgraft.source.units import Test, Unit
from torchgraft.workspace.records import Text
from torchgraft.workspace.releases import OLDEST, Version
from torchgraft.workspace.selectors import Selector

_SCRIPTING = re.compile(r"script(_method)?|checkScript\w*|checkModule|CompilationUnit|ScriptModule")
TORCHSCRIPT = "TorchScript cannot read a module-level name"
_UNUSED = "no test here uses it"
WHOLE_FILE = ("",)


@dataclass(frozen=True)
class Substitution:
    find: Text
    replace: str
    regex: bool = False


class Selection(NamedTuple):
    """The tests of one file that are to be freed, to be moved, and to keep their run on the CPU."""

    tests: tuple[str, ...] = ()
    moved: tuple[str, ...] = ()
    keeping_cpu: tuple[str, ...] = ()


NOTHING = Selection()


@dataclass(frozen=True)
class FileSettings:
    """All that decides how one file is adapted. A test is named as `Class::test`."""

    version: Version = OLDEST
    tests: tuple[str, ...] = ("",)  # "" is every test
    moved: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    drop_gates: bool = False
    rules_off: tuple[str, ...] = ()
    substitutions: tuple[Substitution, ...] = ()
    taken_back: tuple[tuple[str, str], ...] = ()  # a test, and why
    exported: tuple[str, ...] = ()  # names that other files import from it
    vocabulary: Vocabulary | None = None  # None stands for the built-in backends
    backend: str | None = None  # the device type of the workspace's backend
    keeps_cpu: bool = False  # a moved test runs on the device beside the CPU, and not in its place
    keeps_cpu_for: tuple[str, ...] = WHOLE_FILE  # the moved tests of which that is true
    asked: Selection = NOTHING  # the part that commands asked for, which no adapter takes back

    def reason_to_stay(self, test: Test) -> str:
        if not covers(self.tests, test) or covers(self.excluded, test):
            return "it is not selected"
        own = join_name(test.function.name.split("."))
        return next((reason for name, reason in self.taken_back if name == own), "")


@lru_cache(maxsize=16)
def _selectors(selection: tuple[str, ...]) -> tuple[frozenset[tuple[str, ...]], list[Selector]]:
    """Plain names are looked up, so that a long selection costs no more for each test."""
    parsed = [Selector.parse(str(TestId.of("file", name))) for name in selection]
    patterns = [each for each in parsed if re.search(r"[*?\[]", join_name(each.names))]
    return frozenset(each.names for each in parsed), patterns


def covers(selection: tuple[str, ...], test: Test) -> bool:
    """A test may be named by the class that runs it, or by the class that defines it."""
    if "" in selection:
        return True
    spellings = (test.names, test.function.name.split("."))
    plain, patterns = _selectors(selection)
    return any(
        (names[0],) in plain or tuple(names) in plain or any(p.covers_test(names) for p in patterns)
        for names in spellings
    )


@dataclass(frozen=True)
class LeftSite:
    line: int
    test: str | None
    reason: str


@dataclass
class Stage:
    findings: Mapping[Unit, Findings]
    verdict: Judgement
    cases: list[Case]
    extra: list[Splice] = field(default_factory=list)

    def edits(self) -> list[RuleMatch]:
        return [edit for unit in self.verdict.rewritten for edit in self.findings[unit].edits]

    def left_sites(self, file: SourceFile) -> Iterator[LeftSite]:
        """Each line that still has a site, with the nearest reason."""
        reasons: dict[Unit, str] = {}
        for case in self.cases:
            for unit in case.units if case.reason else ():
                reasons.setdefault(unit, case.reason)
        reached = {unit for case in self.cases for unit in case.units}
        inner = (unit for test in file.outline.inner_tests for unit in test.reach)
        unused = dict.fromkeys(inner, "its tests are made by an inner class or by a statement")
        done = set(self.verdict.rewritten)
        for unit, findings in self.findings.items():
            sites = [*findings.blockers, *(note for note in findings.notes if note.reason)]
            if unit not in done:
                sites += findings.needed_edits()
            own = findings.blockers[0].reason if findings.blockers else ""
            general = (
                "it runs as it is without CUDA" if unit in reached else unused.get(unit, _UNUSED)
            )
            why = own or reasons.get(unit) or general
            # In reverse, so that the first site of each line has the last word.
            lines = {file.line_at(file.start(s.node)): s.reason or why for s in reversed(sites)}
            yield from (LeftSite(line, unit.name or None, reason) for line, reason in lines.items())


def scripts(unit: Unit) -> bool:
    return any(map(_SCRIPTING.fullmatch, unit.attributes | unit.names))


def in_inner_function(file: SourceFile, node: ast.AST, unit: Unit) -> bool:
    inner = (each for each in file.ancestors(node) if isinstance(each, Function | ast.Lambda))
    return any(
        each is not unit.node and not _constructs_module(each, file.parents.get(each))
        for each in inner
    )


def _constructs_module(function: ast.AST, owner: ast.AST | None) -> bool:
    """That runs as plain Python. TorchScript compiles the `__init__` of a class with no base."""
    bases = [base for base in getattr(owner, "bases", ()) if last_name(base) != "object"]
    return getattr(function, "name", "") == "__init__" and bool(bases)


def _may_be_compiled(unit: Unit, test: Test, called: set[str]) -> bool:
    """`called` are the names that the test calls itself, as plain Python."""
    decorators = getattr(unit.node, "decorator_list", ())
    if any(last_name(each).startswith("script") for each in decorators):
        return True
    if unit.runs_on_import or unit is test.function:
        return False
    if not unit.owner:
        return unit.name not in called
    is_of_test_class = test.owner and unit.owner in test.owner.lineage
    return not (is_of_test_class or _constructs_module(unit.node, unit.owner.node))


def compiled_edits(
    file: SourceFile, test: Test, findings: Mapping[Unit, Findings]
) -> Iterator[RuleMatch]:
    """Edits in code that the test could hand to a compiler: inner functions, and modules."""
    called = {last_name(n) for unit in test.reach for n in unit.nodes if isinstance(n, ast.Call)}
    for unit in (each for each in test.reach if each in findings):
        is_model = _may_be_compiled(unit, test, called)
        for edit in findings[unit].edits:
            if is_model or in_inner_function(file, edit.node, unit):
                yield edit


def scripted_edits(file: SourceFile, test: Test, findings: Mapping[Unit, Findings]) -> str:
    if any(map(scripts, test.reach)) and any(compiled_edits(file, test, findings)):
        return TORCHSCRIPT
    return ""
