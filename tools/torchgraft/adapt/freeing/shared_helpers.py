"""Rewrites a helper module in `torch/testing/_internal` so that it serves any accelerator.

Not all of its callers are known, so it must do the same as before on CUDA, and on a machine with
no accelerator. Its gates are not opened, as tests that stay rely on them. A freed test gets
another gate in its own file.
"""

import ast
import re
from collections.abc import Sequence
from dataclasses import replace

from torchgraft.adapt.freeing.freer import gate_names
from torchgraft.adapt.settings.file_settings import FileSettings
from torchgraft.adapt.sites.findings import Finder, Findings, RuleMatch
from torchgraft.adapt.sites.provided_names import IN_HELPERS, is_provided_definition, marked_names
from torchgraft.adapt.sites.rule import Role, Rule, Site
from torchgraft.source.edits import edited_part, insert
from torchgraft.source.file import SourceFile
from torchgraft.source.guards import Guard
from torchgraft.source.syntax import Function, last_name
from torchgraft.source.units import Unit

VENDOR_BRANCH = "vendor-branch"
_GATE_NAME = re.compile(r"(?i:skip|require|at_least)|^(HAS|TEST|RUN|IS)_")
_OTHER_VENDOR = re.compile(r"(?i)[xh]pu\b")
_SERVES_PLUGINS = re.compile(r"(?i)privateuse1|DISTRIBUTED_ACCELERATOR|accelerator_type")


def is_gate(unit: Unit) -> bool:
    """Tells whether a top-level name looks like a gate, as `skip_if_no_gpu` or `TEST_CUDA` do."""
    names = [unit.node.name] if isinstance(unit.node, Function) else unit.bound
    return not unit.owner and any(map(_GATE_NAME.search, names))


def hard_blockers(file: SourceFile, findings: Findings) -> list[RuleMatch]:
    """Returns the blockers that would fail without CUDA: names that are used under no guard.

    Strings and keyword arguments do not count, as in a helper they are mostly tables and messages.
    """
    named = (each for each in findings.blockers if isinstance(each.node, ast.Name | ast.Attribute))
    used = (each for each in named if not last_name(each.node).endswith("_available"))
    return [each for each in used if not file.conditions.guard(each.node)]


def _if_chain(file: SourceFile, node: ast.If) -> list[ast.If]:
    """Returns all branches of the `if`, `elif`, ... that the node is one of."""
    while file.text(node).startswith("elif") and isinstance(above := file.parents[node], ast.If):
        node = above
    chain = [node]
    while chain[-1].orelse and file.text(following := chain[-1].orelse[0]).startswith("elif"):
        assert isinstance(following, ast.If)
        chain.append(following)
    return chain


class SharedHelperEdits:
    """Finds the edits for one of torch's shared helpers, unit by unit."""

    def __init__(self, file: SourceFile, rules: Sequence[Rule], settings: FileSettings) -> None:
        self.file, self._settings, outline = file, settings, file.outline
        names = [*gate_names(self.file.vocabulary), *self.file.conditions.known]
        finder = Finder(self.file, rules, settings.rules_off, names)
        self.findings = {unit: finder.find(self._site(unit)) for unit in outline.units}
        self.edits = {unit: self._edits(unit) for unit in outline.units if self._may_change(unit)}
        if not any(edit.rule == VENDOR_BRANCH for edits in self.edits.values() for edit in edits):
            # The file never picks among vendors, so its callers may count on the CPU without CUDA.
            self.edits = {
                unit: edits
                for unit, edits in self.edits.items()
                if not any(edit.rule == "availability" for edit in edits)
            }

    def _site(self, unit: Unit) -> Site:
        version, backend = self._settings.version, self._settings.backend
        return Site(self.file, unit, version, needs_device=True, backend=backend, in_helper=True)

    def _may_change(self, unit: Unit) -> bool:
        findings = self.findings[unit]
        if not (findings.edits and self._settings.tests):
            return False
        is_plain_gate = unit.node in self.file.conditions.own.values()
        if is_gate(unit) or is_plain_gate or is_provided_definition(self.file.text(unit.node)):
            return False
        texts = (splice.text for edit in findings.edits for splice in edit.splices)
        if not all(map(self._can_provide, marked_names("".join(texts)))):
            return False
        # Whole suites live among the helpers too.
        is_of_tests = unit.is_test or (unit.owner and unit.owner.tests)
        return not (is_of_tests or hard_blockers(self.file, findings))

    def _can_provide(self, name: str) -> bool:
        """Tells whether a helper can have the name. It cannot import from the folder of the tests."""
        return name in IN_HELPERS or not self._settings.added_modules[0].offers(name)

    def _matches_in_branch(self, matches: Sequence[RuleMatch], branch: ast.If) -> list[RuleMatch]:
        start, end = self.file.start(branch), self.file.end(branch.body[-1])
        return [each for each in matches if start <= self.file.start(each.node) < end]

    def _branch_for_other_accelerators(
        self, branch: ast.If, last: ast.If, edits: list[RuleMatch]
    ) -> RuleMatch:
        """Returns a copy of CUDA's branch for every other accelerator, after those of all vendors."""
        file = self.file
        start = file.start(branch.test)
        end = file.line_start(file.line_at(file.end(branch.body[-1])) + 1)
        splices = (each for edit in edits for each in edit.splices)
        copy = edited_part(file, start, end, splices)
        place = file.line_start(file.line_at(file.end(last.body[-1])) + 1)
        added = insert(place, f"{file.indent(branch.lineno)}elif {copy}")
        is_choice = any(edit.role == Role.GATE for edit in edits)
        return RuleMatch(branch, VENDOR_BRANCH, (added,), Role.GATE if is_choice else Role.USE)

    def _edits_for_branch(self, node: ast.If, findings: Findings) -> list[RuleMatch] | None:
        """Returns the edits to make in place of the rules' edits in one branch of an `if`.

        None keeps the rules' edits, and an empty list leaves the branch as it is.
        """
        file = self.file
        chain, inside = _if_chain(file, node), self._matches_in_branch(findings.edits, node)
        others = [file.text(each.test) for each in chain if each is not node]
        is_cuda_branch = file.conditions.implied(node.test, True) & (
            Guard.AVAILABLE | Guard.ON_CUDA
        )
        serves_plugins = any(_SERVES_PLUGINS.search(file.text(each.test)) for each in chain)
        if "ROCM" in file.text(node.test) or (is_cuda_branch and serves_plugins):
            return []
        named = (each for each in findings.blockers if not isinstance(each.node, ast.Constant))
        if is_cuda_branch and self._matches_in_branch(list(named), node):
            return []
        if is_cuda_branch and any(map(_OTHER_VENDOR.search, others)):
            return [self._branch_for_other_accelerators(node, chain[-1], inside)]
        return None

    def _is_special_case(self, edit: RuleMatch) -> bool:
        """Tells whether the edit is in a special case for CUDA, which other devices pass by already."""
        conditions, parent = self.file.conditions, self.file.parents.get(edit.node)
        is_check = parent is not None and conditions.device_check(parent) is not None
        return is_check or edit.role == Role.BRANCH or Guard.ON_CUDA in conditions.guard(edit.node)

    def _edits(self, unit: Unit) -> list[RuleMatch]:
        findings = self.findings[unit]
        further: list[RuleMatch] = []
        for node in (each for each in unit.nodes if isinstance(each, ast.If)):
            inside = self._matches_in_branch(findings.edits, node)
            if inside and (instead := self._edits_for_branch(node, findings)) is not None:
                further += instead
                findings = replace(findings, edits=[e for e in findings.edits if e not in inside])
        edits = [*further, *(each for each in findings.edits if not self._is_special_case(each))]
        return edits if any(each.role != Role.OPTIONAL for each in edits) else []
