"""Tells whether another accelerator may skip a branch that is written for CUDA, or must take it."""

import ast

from torchgraft.adapt.sites.findings import Findings
from torchgraft.source.file import SourceFile
from torchgraft.source.guards import Guard, leaves, skip_condition, skips
from torchgraft.source.syntax import dotted, is_assigned_to, last_name


def _only_checks(statement: ast.stmt) -> bool:
    called = last_name(getattr(statement, "value", None))
    return isinstance(statement, ast.Assert) or called.startswith("assert")


def _does_nothing(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Pass) or ast.unparse(statement) == "return"


def _holder(file: SourceFile, check: ast.AST) -> ast.AST | None:
    """Returns the statement or call that has the check in its condition."""
    around = file.ancestors(check)
    return next((each for each in around if not isinstance(each, ast.BoolOp | ast.UnaryOp)), None)


def _gives_a_value(file: SourceFile, branch: ast.If) -> bool:
    """Tells whether the branch assigns something that the code after it may read."""
    inside = (node for each in branch.body for node in ast.walk(each))
    assigned = {dotted(n) for n in inside if is_assigned_to(n)} - {""}
    function = file.function_of(branch)
    later = (
        n
        for n in ast.walk(function or branch)
        if getattr(n, "lineno", 0) > (branch.end_lineno or 0)
    )
    return any("." in name for name in assigned) or any(dotted(n) in assigned for n in later)


def can_stay(file: SourceFile, check: ast.AST, findings: Findings) -> bool:
    """Tells whether the branch only adds checks, a skip, or a use of what CUDA alone has."""
    branch, conditions = _holder(file, check), file.conditions
    if branch and skip_condition(branch):
        return True
    if not isinstance(branch, ast.If) or not all(map(_does_nothing, branch.orelse)):
        return False
    has_blocker = any(Guard.ON_CUDA in conditions.guard(each.node) for each in findings.blockers)
    if Guard.ON_CUDA not in conditions.implied(branch.test, True):
        return has_blocker and all(_does_nothing(each) or skips(each) for each in branch.body)
    if leaves(branch.body) and not branch.orelse:
        return skips(branch.body[-1]) and isinstance(branch.test, ast.BoolOp)
    return (has_blocker and not _gives_a_value(file, branch)) or all(map(_only_checks, branch.body))


def expects_two_results(file: SourceFile, check: ast.AST) -> bool:
    """Tells whether both sides of the branch assert, so that a third device's result is unknown."""
    branch = _holder(file, check)
    sides = (branch.body, branch.orelse) if isinstance(branch, ast.If) else ([],)
    return all("assert" in "".join(map(file.text, side)) for side in sides)
