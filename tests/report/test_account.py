import json
from dataclasses import replace

import pytest

from torchgraft.report.account import Account, Share
from torchgraft.report.render import render_run
from torchgraft.report.results import Result, Run, Setting, Uncollected
from torchgraft.report.skips import lift_for, skip_groups

NPU = Setting("npu", device_type="npu")
TEST, COPY = "test/test_a.py::A::test_a", "test/test_a.py::ANPU::test_a_npu"
FOR_CPU = "test/test_a.py::ACPU::test_a_cpu"


def rendered(form, *tests, setting=NPU, uncollected=()):
    return "".join(render_run(Run(setting, list(tests), uncollected=list(uncollected)), form))


@pytest.mark.parametrize(
    ("test", "part", "on_cuda"),
    [
        (Result(TEST, "passed", used_device=True), "passed_on_device", 1),
        (Result(TEST, "xpassed", used_device=True), "passed_on_device", 1),
        (Result("api_suites/test_a.py::test_a", "passed", used_device=True), "passed_on_device", 0),
        (Result(TEST, "passed", used_device=False), "cpu_only", 0),
        (Result(COPY, "passed"), "cpu_only", 1),
        (Result(FOR_CPU, "passed", used_device=True), "cpu_only", 0),
        (Result(FOR_CPU, "skipped", message="Only runs on cuda"), "cpu_only", 0),
        (Result("test/test_a.py::ALAZY::test_a_lazy", "skipped"), "cpu_only", 0),
        (Result(COPY, "skipped", message="Only runs on cpu"), "cpu_only", 0),
        (Result(FOR_CPU, "failed"), "failed", 0),
        (Result(COPY, "crashed"), "failed", 1),
        (Result(COPY, "xfailed", limit="no-float64"), "excused", 1),
        (Result(TEST, "skipped", message="requires CUDA"), "skipped", 1),
        (Result(TEST, "skipped", message="too slow"), "skipped", 0),
        (Result("test/test_a.py", "skipped"), "not_collected", 0),
    ],
)
def test_results_of_an_earlier_version_get_an_estimate(test, part, on_cuda):
    account = Account(Run(NPU, [test]))
    assert {name: count for name, count in account.parts().items() if count} == {part: 1}
    assert (account.share.tests, account.is_estimated) == (on_cuda, True)


def test_a_file_that_cannot_be_imported_counts_as_its_tests():
    lost = [Uncollected(f"{TEST}{number}", "broken", True) for number in range(3)]
    run = Run(NPU, [Result("test/test_a.py", "error")], uncollected=lost)
    assert (Account(run).parts()["not_collected"], len(Account(run).entries)) == (3, 3)
    assert not run.ok


@pytest.mark.parametrize(
    ("passed", "tests", "text"),
    [(999, 1000, "99%"), (5, 5, "100%"), (1, 500, "0.2%"), (0, 9, "0%")],
)
def test_a_share_is_never_rounded_up(passed, tests, text):
    assert str(Share(passed, tests)) == text


def test_each_form_begins_with_the_share():
    tests = [
        Result(COPY, "passed", used_device=True, on_cuda=True),
        Result(TEST, "passed", on_cuda=True),
    ]
    line = (
        "Of 2 tests that upstream runs on CUDA, 1 passes on this device (50%). "
        "Another 1 passed, and it is not known whether they used it."
    )
    assert rendered("text", *tests).startswith(f"{line}\n")
    assert rendered("markdown", *tests).startswith(f"# Test results\n\n**{line}**\n")
    first, *_ = json.loads(rendered("json", *tests)).values()
    assert (first["passed"], first["tests"], first["device_use_unknown"]) == (1, 2, 1)


def test_the_share_of_a_part_says_so():
    test = Result(COPY, "passed", used_device=True, on_cuda=True)
    text = rendered("text", test, setting=replace(NPU, selection=("--last-failed",)))
    assert text.partition("\n")[0].endswith("only the tests that --last-failed chose are counted.")


def test_skips_that_hold_back_cuda_tests_come_first():
    reasons = [("too slow", False)] * 3 + [("requires CUDA", True), ("Requires cuda.", True)]
    tests = [
        Result(f"{TEST}{number}", "skipped", message=reason, on_cuda=on_cuda)
        for number, (reason, on_cuda) in enumerate(reasons)
    ]
    groups = skip_groups(Account(Run(NPU, tests)))
    assert [(group.reason, len(group.tests)) for group in groups] == [
        ("requires CUDA", 2),
        ("too slow", 3),
    ]


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("Need at least 4 CUDA devices", "--devices 4"),
        ("multi-GPU not supported", "--devices N"),
        ("test is slow; run with PYTORCH_TEST_WITH_SLOW to enable test", "PYTORCH_TEST_WITH_SLOW"),
        ("requires cuda and triton", "needs triton"),
        ("CUDNN not available", "NVIDIA's own"),
        ("CUDA unavailable", "adapt 'test/a b.py' --left"),
        ("Scipy not found", "lacks Scipy"),
        ("an expectation skips it: needs CUDA", "--recheck"),
        ("{0} because", "Not known"),
    ],
)
def test_what_would_lift_a_skip(reason, words):
    assert words in lift_for(reason, "test/a b.py")
