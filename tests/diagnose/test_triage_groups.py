"""What one failure's cause says about the others, with no process at all."""

from torchgraft.diagnose.triage.groups import FailureGroups
from torchgraft.diagnose.triage.verdicts import FailureVerdict
from torchgraft.report.recorded_ops import OpCall
from torchgraft.report.results import Outcome, Result
from torchgraft.report.triage import BlamedOp, CauseKind


def groups_knowing(*blames, examine_all=False, **failures):
    """The blames are those of the failure `known`. Each failure is its calls, and its fields."""
    failures |= {f"other{number}": ("", {}) for number in range(60)}
    results = {name: Result(name, Outcome.FAILED, **it) for name, (_, it) in failures.items()}
    calls = {
        name: frozenset(map(OpCall.parse, lines.split(",")))
        for name, (lines, _) in failures.items()
    }
    groups = FailureGroups(results, calls, examine_all)
    groups.add("known", FailureVerdict(blames))
    return groups


def test_wrong_values_are_only_likely_and_only_in_the_dtypes_that_had_them():
    flip, sort = (BlamedOp(op, CauseKind.VALUES, ("int8",)) for op in ("flip", "sort"))
    failures = {
        "known": ("flip int8,sort int8", {}),
        "a": ("flip int8", {}),
        "b": ("flip bool", {}),
    }
    groups = groups_knowing(flip, sort, **failures)
    assert (groups.verdict("a"), groups.likely("a"), groups.likely("b")) == (None, [flip], [])
    assert not groups_knowing(flip, examine_all=True, **failures).likely("a")


def test_a_refusal_holds_for_the_same_op_dtype_and_words():
    refusal = {"op": "erf", "dtype": "int8", "message": "RuntimeError: no kernel, code 17"}
    groups = groups_knowing(
        BlamedOp("erf", CauseKind.UNSUPPORTED, ("int8",)),
        known=("", refusal),
        same=("", refusal | {"message": "RuntimeError: no kernel, code 18"}),
        words=("", refusal | {"message": "RuntimeError: sizes differ"}),
        dtype=("", refusal | {"dtype": "bool"}),
    )
    assert [blame.op for blame in groups.verdict("same").blames] == ["erf"]
    assert groups.verdict("words") is groups.verdict("dtype") is None
