"""Keeps a test as it is if it depends on code of other files that the rules cannot vouch for."""

import ast
from collections.abc import Callable, Collection, Iterator

from torchgraft.adapt.helpers.reach import OutsideReach
from torchgraft.adapt.judging.cpu_signs import KNOWN_PACKAGES
from torchgraft.adapt.judging.judgement import Case
from torchgraft.adapt.sites.reasons import Reason, ReasonKind
from torchgraft.backends.torch_names import CUDA_GATE_WORD
from torchgraft.source.file import SourceFile
from torchgraft.source.fixtures import MARKS_VARIABLE, marks_in
from torchgraft.source.guards import negated, skip_condition
from torchgraft.source.syntax import Import, bound_name, callee_of, decorators_of, dotted
from torchgraft.source.units import Unit

_PYTESTS_MARKS = ("parametrize", "usefixtures", "filterwarnings", "xfail", "skip", "skipif")
_KNOWN = {*KNOWN_PACKAGES, "hypothesis", "triton"}


def _is_unreadable(file: SourceFile, name: str, outside: OutsideReach) -> bool:
    full = file.imports.get(name.partition(".")[0], "torch")
    return full.partition(".")[0] not in _KNOWN and not outside.find(name)


def _decorators(case: Case) -> Iterator[tuple[Unit, ast.AST]]:
    function = case.test.function
    yield from ((function, each) for each in decorators_of(function.node))
    for owner in case.test.classes:
        yield from ((unit, unit.node) for unit in owner.decorators)
    for unit in (each for each in case.test.reach if MARKS_VARIABLE in each.bound):
        yield from ((unit, mark) for mark in marks_in(unit.node))


def _required_names(node: ast.AST, truth: bool) -> Iterator[ast.AST]:
    """Yields the names that a condition requires. A flag that skips where it is true asks for nothing."""
    if operand := negated(node):
        yield from _required_names(operand, not truth)
    elif isinstance(node, ast.BoolOp):
        yield from (name for each in node.values for name in _required_names(each, truth))
    elif isinstance(node, ast.Compare):
        yield from _required_names(node.left, True)
    elif truth:
        yield callee_of(node)


def _deciding_names(decorator: ast.AST) -> list[ast.AST]:
    """Returns the decorator's own name, or the names in its condition."""
    if not (skip := skip_condition(decorator)):
        return [callee_of(decorator)]
    return list(_required_names(*skip))


def _may_gate(file: SourceFile, node: ast.AST, outside: OutsideReach, lacks_gate: bool) -> bool:
    module, _, name = file.qualified(node).rpartition(".")
    is_telling = bool(CUDA_GATE_WORD.search(name))
    if module.startswith("torch.testing._internal"):
        return is_telling and not outside.find(dotted(node))
    is_mark = module == "pytest.mark" and name not in _PYTESTS_MARKS
    is_likely = is_telling or lacks_gate
    return is_likely and (is_mark or _is_unreadable(file, dotted(node), outside))


def _imported_behind_gate(file: SourceFile, case: Case, outside: OutsideReach) -> Iterator[str]:
    functions = (unit for unit in case.test.reach if not unit.runs_on_import)
    for unit in (each for each in functions if "import " in file.text(each.node)):
        for node in (each for each in unit.nodes if isinstance(each, Import)):
            for alias in node.names:
                if _is_unreadable(file, bound_name(alias), outside):
                    yield getattr(node, "module", None) or alias.name


def unknown_code(
    file: SourceFile,
    case: Case,
    outside: OutsideReach,
    answered: Callable[[Unit], Collection[str]],
    lacks_gate: bool,
) -> str:
    """Says why the test stays, or nothing. `answered` gives the names that rules have seen to.

    A test that `lacks_gate` would fail without CUDA, so any unknown decorator is likely its gate.
    """
    for unit, decorator in _decorators(case):
        for node in (n for n in _deciding_names(decorator) if dotted(n) not in answered(unit)):
            if outside.is_gate_of_the_package(dotted(node)):
                return f"{dotted(node)} asks for CUDA, and is defined outside the tests"
            if _may_gate(file, node, outside, lacks_gate):
                return Reason(ReasonKind.UNKNOWN_GATE, dotted(node))
    if case.is_gated and (module := next(_imported_behind_gate(file, case, outside), "")):
        return f"it imports {module} behind its gate, so that may be built for CUDA alone"
    cuda = file.vocabulary.cuda
    for name in sorted(case.test.words & {cuda.device_type, cuda.tensor_attribute}):
        for piece in (each for each in case.outside.pieces if each.owner):
            if piece.name.rpartition(".")[2] == name or name in piece.own_attributes:
                return f"{piece.owner} in {piece.path} has a `{name}` of its own, and is no tensor"
    return ""
