"""Summarises a file: what each of its units means for the tests of other files."""

import ast
import re
from collections.abc import Sequence

from torchgraft.adapt.freeing.freer import Freeing
from torchgraft.adapt.freeing.shared_helpers import (
    VENDOR_BRANCH,
    SharedHelperEdits,
    hard_blockers,
    is_gate,
)
from torchgraft.adapt.helpers.index import HelperIndex
from torchgraft.adapt.helpers.summary import Summary, Traits, summarise
from torchgraft.adapt.judging.cpu_signs import is_for_the_cpu
from torchgraft.adapt.judging.gates import gates_tests
from torchgraft.adapt.settings.file_settings import FileSettings
from torchgraft.adapt.sites import cuda_names
from torchgraft.adapt.sites.findings import Findings, RuleMatch, answered_names
from torchgraft.adapt.sites.rule import Role, Rule
from torchgraft.source.file import SourceFile
from torchgraft.source.fixtures import FIXTURES
from torchgraft.source.syntax import Function, last_name
from torchgraft.source.units import Unit
from torchgraft.upstream.shared_helpers import is_shared_helper

_SKIPS = re.compile(r"(?i)skip|^exit$|^requires|^only")
_CLOSED_GATE = "it skips tests without CUDA"


def _patched(file: SourceFile, unit: Unit, findings: Findings, edits: list[RuleMatch]) -> Traits:
    uses = any(each.role == Role.USE for each in edits)
    asks = any(each.role == Role.GATE and not each.capability for each in edits)
    is_fixture = unit.name.rpartition(".")[2] in FIXTURES
    is_branch = any(each.rule == VENDOR_BRANCH and each.role == Role.GATE for each in edits)
    return Traits(
        is_patched=True,
        uses_device=uses or is_branch,
        chooses_device=is_shared_helper(file.path)
        and (is_branch or (uses and (asks or is_fixture))),
        needs=findings.capabilities(),
        replaced=answered_names(findings),
    )


def _is_silent(edit: RuleMatch) -> bool:
    """Tells whether the call does nothing without CUDA, like `torch.cuda.manual_seed`."""
    return last_name(edit.node) in cuda_names.SILENT_WITHOUT_CUDA


def _obstacle(file: SourceFile, unit: Unit, findings: Findings) -> str:
    """Says why a unit that is not patched serves CUDA alone, or returns nothing."""
    if blockers := [each for each in hard_blockers(file, findings) if not _is_silent(each)]:
        return blockers[0].reason
    conditions = file.conditions
    # A helper that only returns without CUDA skips no test.
    skips = any(map(_SKIPS.search, unit.names | unit.attributes))
    is_gated = skips and isinstance(unit.node, Function) and conditions.is_gated(unit.node)
    is_class_gate = isinstance(file.parents.get(unit.node), ast.ClassDef)
    is_named_so = (is_gate(unit) or is_class_gate) and findings.has(Role.GATE)
    if is_gated or is_named_so or (not is_shared_helper(file.path) and gates_tests(unit, findings)):
        return _CLOSED_GATE
    if is_gate(unit):
        return ""
    # In torch's helpers, CUDA's name is mostly in a table that serves every device.
    roles = (Role.USE,) if is_shared_helper(file.path) else (Role.USE, Role.MENTION)
    uses = (each for each in findings.edits if each.role in roles and not _is_silent(each))
    chooses = any(isinstance(each.node, ast.IfExp) for each in findings.edits)
    if chooses or any(not conditions.guard(each.node) for each in uses):
        return "it uses CUDA, and stays as it is"
    return ""


def _traits(file: SourceFile, unit: Unit, findings: Findings, edits: list[RuleMatch]) -> Traits:
    if edits:
        return _patched(file, unit, findings, edits)
    return Traits(
        obstacle=_obstacle(file, unit, findings),
        needs=frozenset(each.capability for each in findings.needs if each.capability),
        replaced=answered_names(findings),
        is_for_the_cpu=is_for_the_cpu(file, unit),
    )


def summary_of(
    file: SourceFile, rules: Sequence[Rule], settings: FileSettings, index: HelperIndex
) -> Summary:
    """Summarises a file as it would be once the rules had patched it with `settings`."""
    outline = file.outline
    rules = [each for each in rules if not (each.moves or each.standalone)]
    if is_shared_helper(file.path):
        helper = SharedHelperEdits(file, rules, settings)
        findings, edits = helper.findings, helper.edits
    else:
        stage = Freeing(file, rules, settings, index).stage()
        findings = dict(stage.findings)
        edits = {unit: findings[unit].needed_edits() for unit in stage.verdict.rewritten}
    traits = {
        unit: _traits(file, unit, findings.get(unit) or Findings(), edits.get(unit, []))
        for unit in outline.units
    }
    return summarise(file, traits)
