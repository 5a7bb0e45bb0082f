"""The NPU's chips, errors and warnings, in the forms that torch_npu and CANN give them."""

import re

import pytest

from torchgraft.backends.profile import load_profile
from torchgraft.diagnose.triage.symptoms import wording
from torchgraft.report.results import Outcome, Result
from torchgraft.run.lists.own import profile_has_chip
from torchgraft.target.torchgraft_target.device.fallbacks import Fallbacks
from torchgraft.target.torchgraft_target.errors import error_line, quotes, same_words, with_reasons

NPU = load_profile("npu")
STAMP = "[PID: 71] 2026-03-04-05:06:07.008.009"
SUFFIX = "\n[ERROR] 2026-03-04-05:06:07 (PID:71, Device:0, RankID:-1) ERR00100 PTA call acl api failed.\n"
NO_DOUBLE = "AclNN_Parameter_Error(EZ1001): Tensor self not implemented for DT_DOUBLE."
BAD_SHAPE = "AclNN_Parameter_Error(EZ1001): Shapes [2] and [3] do not fit."
LATE = (
    "The Inner error is reported as above. The process exits for this inner error, and the current "
    "working operator name is aclnnAbs.\nSince the operator is called asynchronously, ...\nNote: ..."
)


def failed(code, below=""):
    place = "abs_out:build/torch_npu.dir/depend.ts:12"
    return f"{place} NPU function error: call aclnnAbs failed, error code is {code}{SUFFIX}{below}"


@pytest.mark.parametrize(
    ("error", "line"),
    [
        (
            failed(161002, f"{STAMP} {NO_DOUBLE}\n        TraceBack (most recent call last):\n"),
            f"call aclnnAbs failed, error code is 161002: {NO_DOUBLE}",
        ),
        (
            failed(561103, f"EZ9999: Inner Error!\nEZ9999: {STAMP} No tiling."),
            "call aclnnAbs failed, error code is 561103: EZ9999: No tiling.",
        ),
        (
            failed(107000, f"[Error]: A bad value.\n   Check it.\n{STAMP} Invalid(EL0003): Null."),
            "call aclnnAbs failed, error code is 107000: Invalid(EL0003): Null.",
        ),
        (
            failed(107000, "[Error]: A bad value.\n   Check it.\n"),
            "call aclnnAbs failed, error code is 107000: [Error]: A bad value.",
        ),
        (failed(561103), "call aclnnAbs failed, error code is 561103"),
        (
            f"call aclnnAbs failed, detail:EZ1001: {STAMP} Too big.\n{SUFFIX}",
            "call aclnnAbs failed, detail:EZ1001: Too big.",
        ),
        (
            f"call aclnnAbs failed, detail:EZ9999: Inner Error!\nEZ9999: {STAMP} No tiling.",
            "call aclnnAbs failed, detail:EZ9999: Inner Error: EZ9999: No tiling.",
        ),
        (
            f"{LATE}{SUFFIX}{STAMP} {NO_DOUBLE}",
            f"the current working operator name is aclnnAbs: {NO_DOUBLE}",
        ),
        ("a.py:3: the error code is 7\nTry again.", "a.py:3: the error code is 7"),
    ],
)
def test_the_line_of_an_error_has_its_reason(error, line):
    assert error_line(error) == error_line(with_reasons(error)) == line
    assert quotes(f'AssertionError: "x" does not match "{error}"', line)


def test_errors_with_one_code_are_told_apart_by_their_reasons():
    dtype, shape = (failed(161002, f"{STAMP} {reason}") for reason in (NO_DOUBLE, BAD_SHAPE))
    again = dtype.replace("71", "1234").replace("05:06", "23:59")
    assert same_words(dtype, again) and not same_words(dtype, shape)
    wordings = [
        wording(Result("t.py::t", Outcome.FAILED, details=f"Traceback\nRuntimeError: {error}"))
        for error in (dtype, again, shape)
    ]
    assert wordings[0] == wordings[1] != wordings[2]


@pytest.mark.parametrize(
    ("error", "refuses"),
    [
        (failed(161002, f"{STAMP} {NO_DOUBLE}"), True),
        (failed(161002, f"{STAMP} {BAD_SHAPE}"), False),
        (failed(561103), True),
        (failed(561103, f"EZ9999: {STAMP} Tiling went wrong."), False),
        (failed(561000, f"EZ9999: {STAMP} Op Abs does not has any binary."), True),
        (failed(561000, f"EZ9999: {STAMP} Cannot find bin of op Abs, integral key 0."), True),
        (failed(507015, f"EZ9999: {STAMP} The core stopped."), False),
        ("aclnnAbs or aclnnAbsGetWorkspaceSize not in libopapi.so, or it is not found.", True),
    ],
)
def test_a_missing_kernel_is_a_refusal_and_a_broken_one_is_not(error, refuses):
    patterns = "|".join(NPU.wording.refusal_patterns)
    assert bool(re.search(patterns, with_reasons(error), re.IGNORECASE)) is refuses


ON_CPU = "is not supported by NPU currently. Now this kernel is running on CPU."
WILL = "Now this operator will fallback to run on the CPU."


@pytest.mark.parametrize(
    ("warning", "ops"),
    [
        ("The operator 'aten::a.out' is missing and will fall back to run on the CPU.", ["a"]),
        ("It does not support operator 'lib::a', the operator will fall back to CPU.", ["lib::a"]),
        (f"The operator aten::a, aten::a_ and aten::a.out is missing. {WILL}", ["a", "a_"]),
        (f"The operator aten::_a needs this: 1. dim = -1; 2. input.dim() = 4. {WILL}", ["_a"]),
        (f"Warning: kernel [a.dim] {ON_CPU}", ["a"]),
        (f"Warning: kernel [a_out] {ON_CPU}", ["a"]),
        (f"Warning: a_backward.grad_input {ON_CPU}", ["a_backward"]),
        ("Warning: _a falls back to CPU.", ["_a"]),
        ("Warning: kernel [A] can not support int32, Now this kernel is running on AiCpu.", []),
        ("The operator 'aten::a' is not currently supported on the NPU backend.", []),
    ],
)
def test_a_warning_of_a_fallback_names_its_ops(warning, ops):
    warned = Fallbacks(NPU.wording.fallbacks, "npu", {}).hear(f"before\n{warning}\nafter", False)
    assert warned == dict.fromkeys(ops, warning)


@pytest.mark.parametrize(
    ("chip", "family"),
    [
        ("Ascend910B", "910A"),
        ("Ascend910PremiumA", "910A"),
        ("Ascend910B2C", "A2"),
        ("Ascend910B4-1", "A2"),
        ("Ascend910_9362", "A3"),
        ("Ascend950PR_9579", "A5"),
        ("Ascend310B4", "310B"),
        ("Ascend310P3", "310P"),
    ],
)
def test_a_chip_is_of_one_family(chip, family):
    assert NPU.chip_names(chip) == {chip, family}
    assert profile_has_chip(NPU, chip)
