"""Gives each test the gate that it needs. In a freed test, one gate takes the place of one."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from torchgraft.adapt.judging.gates import SharedGate, SharedGates
from torchgraft.adapt.judging.judgement import Case
from torchgraft.adapt.sites.findings import Findings, RuleMatch, answered_names
from torchgraft.adapt.sites.gate_text import devices_needed, gate_for, plain_gate
from torchgraft.adapt.sites.rule import Role, Site
from torchgraft.backends.capabilities import Capability, without_implied
from torchgraft.source.edits import Splice, insert_above
from torchgraft.source.file import SourceFile
from torchgraft.source.gate_definitions import inner_function
from torchgraft.source.syntax import Function, decorators_of, dotted
from torchgraft.source.units import Class, Test, Unit

_MAY_COMPILE = re.compile(
    r"(?i)compil|inductor|triton|dynamo|optimize|aot|export|kernel|flex|bench"
)


def _may_compile(case: Case, findings: Findings, site: Site) -> bool:
    """Tells whether anything that the test reaches may lead to Inductor. Running then decides."""
    file, pieces = site.file, case.outside.pieces
    words = {*case.test.words, *(w for each in pieces for w in (*each.names, *each.attributes))}
    words -= answered_names(findings)
    full = (file.imports.get(word, word) for word in words)
    bases = (file.qualified(base) for each in case.test.classes for base in each.node.bases)
    return any(map(_MAY_COMPILE.search, (*full, *bases, *file.star_imports)))


def gated_wrappers(file: SourceFile, test: Test) -> Iterator[Unit]:
    """Yields the file's own decorators of a test that put a gated function in its place."""
    for name in map(dotted, test.node.decorator_list):
        for unit in file.outline.globals.get(name, ()):
            inner = inner_function(unit.node.body) if isinstance(unit.node, Function) else None
            if inner and file.conditions.is_gated(inner, top=True):
                yield unit


def closing_gates(
    file: SourceFile, due: Mapping[Unit, SharedGate], gates: SharedGates
) -> Iterator[Splice]:
    """Yields a gate for each test that stays behind one that opens, or one for its whole class."""
    texts = {unit: gate.as_decorator(file, unit) for unit, gate in due.items()}
    by_class: dict[Class | None, list[Test]] = {}
    for test in file.outline.tests:
        by_class.setdefault(test.owner, []).append(test)
    for owner, tests in by_class.items():
        if not owner or owner.subclasses or owner in gates.generated or not tests[1:]:
            continue
        own = {texts.get(test.function) for test in tests}
        is_alike = all(test.function.owner is owner for test in tests) and len(own) == 1
        # Only unittest's and pytest's own skips take a class.
        if is_alike and (text := own.pop()) and ".skip" in text and "\n" not in text:
            yield insert_above(file, owner.node, text)
            for test in tests:
                del texts[test.function]
    yield from (insert_above(file, unit.node, text) for unit, text in texts.items())


def _replaceable(findings: Findings, site: Site) -> Iterator[tuple[ast.expr, str, list[RuleMatch]]]:
    """Yields each decorator that only asks for devices, with their number and its edits."""
    file, conditions = site.file, site.conditions
    for node in decorators_of(site.unit.node):
        start, end = file.start(node), file.end(node)
        edits = [each for each in findings.edits if start <= file.start(each.node) < end]
        stays = edits and all(splice.text for each in edits for splice in each.splices)
        is_for_one = conditions.is_only_for_cuda(node) or any(each.node is node for each in edits)
        count = devices_needed(node, site) or conditions.decorator_count(node) or int(is_for_one)
        if stays and count and any(each.role == Role.GATE for each in edits):
            yield node, str(count), edits


def fit_gate(
    cases: Sequence[Case],
    findings: Findings,
    site: Site,
    needed: Collection[Capability],
    asked: Collection[Capability],
) -> list[Splice]:
    """Changes the edit of a function's gate in `findings`, or else returns a gate to add.

    `cases` are the function's, one for each class. `asked` is what its gates ask for so far.
    """
    missing = {*without_implied({*needed, *asked})} - {*asked}
    is_idle = Capability.INDUCTOR in asked and not missing and Capability.INDUCTOR not in needed
    is_idle = is_idle and not any(_may_compile(case, findings, site) for case in cases)
    if not (missing or is_idle):
        return []
    gates = list(_replaceable(findings, site))
    inductors = [g for g in gates if Capability.INDUCTOR in (each.capability for each in g[2])]
    if not (chosen := inductors or (gates if missing else [])):
        added = f"@{plain_gate(missing, site)}"
        return [insert_above(site.file, site.unit.node, added)] if missing else []
    node, count, edits = chosen[0]
    own = {each.capability for each in edits if each.capability and not is_idle}
    capabilities = without_implied(own | missing)
    text = gate_for(node, count, capabilities, site)
    splice = Splice(site.file.start(node), site.file.end(node), text)
    first = next(iter(capabilities), None)
    findings.edits[:] = [
        replace(edits[0], node=node, splices=(splice,), role=Role.GATE, capability=first),
        *(each for each in findings.edits if each not in edits),
    ]
    return []
