import re
import shutil
import subprocess
from difflib import unified_diff

import pytest
from markdown_it import MarkdownIt

from support import as_json, program, snapshot, torchgraft, write
from torchgraft import Project
from torchgraft.apis.specs import read_specs
from torchgraft.apis.validate.evidence import Evidence, evidence_markdown, summary
from torchgraft.apis.validate.pull_request_text import pull_request_text
from torchgraft.report.results import Outcome, Result, Setting

TESTS = """
import unittest

import torch
import torch._inductor
from torch import tril as lower
from torch.testing._internal.common_utils import TestCase, run_tests


class TestTriangles(TestCase):
    def test_sum(self):
        self.assertEqual(lower(torch.ones(3, 3)).sum().item(), 6)

    @unittest.skipIf(not torch.cuda.is_available(), "needs CUDA")
    def test_gated(self):
        self.assertEqual(torch.tril(torch.ones(2, 2, device="cuda")).sum().item(), 3)

    def test_only_names_it(self):
        self.assertEqual(torch.ones(2).sum().item() if torch.tril else 0, 2)

    def test_broken(self):
        self.assertEqual(torch.tril(torch.ones(2, 2)).sum().item(), 99)

    def test_on_the_cpu(self, device="npu"):
        self.assertEqual(torch.ones(2, 2, device="cpu").tril().to(device).sum().item(), 3)

    def test_other(self):
        self.assertEqual(torch.ones(2).cumsum(0)[1].item(), 2)


if __name__ == "__main__":
    run_tests()
"""
PREFIX = "test/test_triangles.py::TestTriangles::"


@pytest.fixture
def workspace(tmp_path, python):
    releases = (f'[releases.{n}]\nsource = "{n}"\npython = "{python}"\n' for n in ("old", "new"))
    files = {"old/test/test_triangles.py": TESTS, "new/test/test_none.py": "import torch\n"}
    return write(tmp_path, {"torchgraft.toml": "".join(releases), **files})


def test_confirm_keeps_the_tests_that_really_call_it(workspace, python):
    arguments = ("api", "find", "torch.tril", "--confirm", "--upstream", "old", "--python", python)
    found = as_json(*arguments, cwd=workspace)
    names = {test["id"].removeprefix(PREFIX) for test in found["tests"]}
    assert names == {"test_sum", "test_gated", "test_broken", "test_on_the_cpu"}
    assert [(t["id"], t["calls"]) for t in found["unconfirmed"]] == [
        (f"{PREFIX}test_only_names_it", False)
    ]
    assert [path.name for path in (workspace / "old").iterdir()] == ["test"]


def test_upstreams_tests_are_moved_or_else_a_suite_is_generated(workspace):
    torchgraft("fetch", cwd=workspace)
    torchgraft("adapt", f"{PREFIX}test_other", "--move", cwd=workspace)
    arguments = ("api", "validate", "torch.tril", "--release", "old", "--release", "new")
    old, new = as_json(*arguments, "--lang", "zh", cwd=workspace)["apis"]
    assert (old["verdict"], new["verdict"], old["simulated"]) == ("passed", "passed", True)
    assert {(t["id"].removeprefix(PREFIX), t["used_device"]) for t in old["tests"]} == {
        ("test_sum", True),
        ("test_gated", True),
    }
    aside = {test.removeprefix(PREFIX): why for test, why in old["set_aside"].items()}
    assert set(aside) == {"test_only_names_it", "test_broken", "test_on_the_cpu"}
    assert aside["test_on_the_cpu"] == "it calls the API on CPU tensors only"
    assert (old["suite"], new["suite"]) == ("", "build/new/api_suites/test_tril.py")
    page = (workspace / "build/validation/evidence.md").read_text()
    assert "| API | old | new |" in page
    assert "不代表在真实硬件上通过" in page
    assert (
        "新增 `torch.tril` 的验证用例"
        in (workspace / "build/validation/pull_request.md").read_text()
    )

    # The choice is stored, and what was adapted before stays so.
    torchgraft("adapt", "--check", cwd=workspace)
    patch = (workspace / old["patches"][0]).read_text().splitlines()
    added = "".join(line for line in patch if line.startswith("+"))
    assert "cumsum" in added
    assert "99" not in added

    # A clone has no build/, and gets the suite from its spec.
    shutil.rmtree(workspace / "build/new/api_suites")
    (again,) = as_json("api", "generate", "--release", "new", cwd=workspace)["apis"]
    assert (again["api"], again["status"]) == ("torch.tril", "generated")


def test_a_fault_of_the_device_is_never_set_aside(workspace, python):
    folders = ("--upstream", "old", "--python", python, "--out", "out")
    arguments = ("api", "validate", "torch.tril", "torch.no_such_api", *folders)
    failed, absent = as_json(*arguments, "--fault=tril=values", cwd=workspace, status=1)["apis"]
    assert (failed["verdict"], absent["verdict"]) == ("failed", "absent")
    assert f"{PREFIX}test_sum" in [t["id"] for t in failed["tests"] if t["outcome"] == "failed"]
    assert f"{PREFIX}test_broken" in failed["set_aside"]
    assert "tril=values" in (workspace / "out/evidence.md").read_text()
    assert failed["stand_ins"] == []


@pytest.mark.slow
def test_tests_that_would_miss_wrong_values_get_a_suite_beside_them(workspace):
    weak = TESTS.replace(
        "torch.ones(2).cumsum(0)[1].item(), 2", "torch.erf(torch.ones(2)).shape, (2,)"
    )
    write(workspace, {"old/test/test_triangles.py": weak})
    arguments = ("api", "validate", "torch.erf", "--fault=erf=values")
    (found,) = as_json(*arguments, cwd=workspace, status=1)["apis"]
    assert (found["tests"][0]["id"], found["tests"][0]["outcome"]) == (
        f"{PREFIX}test_other",
        "passed",
    )
    assert (found["verdict"], found["suite"]) == ("failed", "build/old/api_suites/test_erf.py")


@pytest.mark.slow
def test_compile_backends_are_run_and_kept_in_the_spec(workspace, python):
    arguments = ("api", "validate", "torch.erf", "--compile", "aot_eager", "--python", python)
    report = as_json(*arguments, cwd=workspace)
    assert not (workspace / "build/old/.python").exists()
    assert any("test_compiled_aot_eager" in test["id"] for test in report["apis"][0]["tests"])
    assert read_specs(workspace / "adapters/apis")["torch.erf"].values == {"compile": ["aot_eager"]}
    assert len(report["specs"]) == 1


def test_the_evidence_says_when_a_stand_in_ran(workspace):
    write(workspace, {"names.txt": "# this week\ntorch_npu.npu_pad\ntorch_npu.npu_rms_norm\n"})
    torchgraft("api", "validate", "--names", "names.txt", "--generate", cwd=workspace, status=1)
    page = (workspace / "build/validation/evidence.md").read_text()
    assert "Stand-in for vendor code: yes, for `torch_npu`" in page
    assert "| `torch_npu.npu_rms_norm` | not validated |" in page


def test_text_in_the_evidence_stays_text_and_a_pass_off_the_device_is_none():
    odd = "a | `b` <img src=x> [c](d)"
    tests = [Result(f"t.py::{odd}", "passed", used_device=False, message=odd)]
    evidence = Evidence("torch.add", odd, {}, Setting("npu", False, odd), tests, notes=[odd])
    html = MarkdownIt().enable("table").render("\n".join(evidence_markdown([evidence])))
    assert evidence.verdict == "unvalidated"
    assert "<img" not in html
    assert "<a " not in html
    assert html.count("<td>") == 5


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_a_batch_that_is_stopped_goes_on_with_the_same_build(
    tmp_path, python, monkeypatch, is_rebuilt
):
    monkeypatch.setenv("PYTHONPATH", str(write(tmp_path / "lib", {"acme.py": ""})))
    validated = []

    def validate(api, site, *others, **options):
        if api == "torch.cos" and validated == ["torch.sin"]:
            validated.append("stopped")
            raise KeyboardInterrupt
        validated.append(api)
        passed = Result("a::b", Outcome.PASSED, 0, True, called="on the device")
        return Evidence(api, site.name, {}, Setting("sim", True), [passed])

    monkeypatch.setattr("torchgraft.apis.verbs.validate.validate_api", validate)
    options = {"generate": True, "python": python, "out": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        Project(tmp_path).api_validate(["torch.sin", "torch.cos"], **options)
    assert "torch.sin" in (tmp_path / "evidence.md").read_text()
    write(tmp_path / "lib", {"acme.py": "# new" * is_rebuilt})
    done = Project(tmp_path).api_validate(["torch.sin", "torch.cos"], **options)
    assert [each.verdict for each in done.apis] == ["passed", "passed"]
    Project(tmp_path).api_validate("torch.sin", **options)
    assert validated == [
        "torch.sin",
        "stopped",
        *["torch.sin"] * is_rebuilt,
        "torch.cos",
        "torch.sin",
    ]


def test_an_edit_that_no_patch_holds_stops_it_before_any_file_is_written(workspace):
    for command in (("fetch",), ("adapt", f"{PREFIX}test_gated"), ("apply",)):
        torchgraft(*command, cwd=workspace)
    write(workspace, {"build/old/test/test_triangles.py": TESTS + "# mine\n"})
    before = [snapshot(workspace / name) for name in ("adapters", "patches")]
    refusal = torchgraft("api", "validate", "torch.tril", "-j", "1", cwd=workspace, status=2)
    assert "has an edit that no patch holds" in refusal.stderr
    assert [snapshot(workspace / name) for name in ("adapters", "patches")] == before


@pytest.mark.parametrize(
    ("tests", "said"),
    [
        (["on the device"] * 2, "passed: 2 of 2 passed on the device"),
        (
            ["on the device", "with no tensor", "skipped"],
            "passed: 2 passed, 1 skipped; 1 of those that passed ran the API on the device",
        ),
        (["with no tensor", ""], "passed: 2 passed; 1 ran the API, which is given no tensor"),
        (
            ["on the CPU", "with no tensor"],
            "not validated: 2 passed; no pass ran the API on the device",
        ),
        (["off the device"], "not validated: 1 passed; no pass ran the API on the device"),
        ([""], "not validated: 1 passed; no pass was seen to run the API"),
    ],
)
def test_only_a_pass_that_ran_the_api_counts_though_all_use_the_device(tests, said):
    results = [
        Result("a::b", Outcome.SKIPPED)
        if each == "skipped"
        else Result("a::b", Outcome.PASSED, 0, True, called=each)
        for each in tests
    ]
    assert summary(Evidence("torch.add", "2.8.0", {}, Setting("npu", False), results)) == said


def test_a_title_is_short_and_chinese_text_is_chinese():
    names = ["torch.autograd.Variable._execution_engine.queue_callback", "torch.a.b", "torch.c.d"]
    notes = ["No suite, as its tests would pass with the API gutted.", "Something quite new."]
    aside = {
        "a::b": "no rule brings it to the device: it shares a gate",
        "a::c": "it stays on the CPU",
    }
    found = [Evidence(name, "2.8.0", {}, notes=notes, set_aside=aside) for name in names]
    assert (
        next(pull_request_text(found))
        == "# test: add validation cases for `queue_callback`, `b`, `d`"
    )
    text = "\n".join([*evidence_markdown(found, "zh"), *pull_request_text(found, "zh")])
    assert set(re.findall("[A-Za-z]+", re.sub("`.*?`", "", text))) == {"API", "CPU", "test"}


def test_a_name_without_its_package_gets_a_hint_before_torch_is_looked_for(tmp_path):
    done = torchgraft(
        "api", "validate", "Tensor.cdouble", "--python", "none", cwd=tmp_path, status=2
    )
    assert "Did you mean torch.Tensor.cdouble?" in done.stderr


def test_the_result_goes_beside_a_vendors_patches_and_only_once(workspace, python):
    path, moved = "test/test_triangles.py", TESTS.replace("torch.ones(2).cumsum", "MINE.cumsum")
    moved = moved.replace("\n\nclass", '\nMINE = torch.ones(2, device="npu")\n\n\nclass')
    labels = (f"a/{path}", f"b/{path}")
    theirs = "".join(unified_diff(TESTS.splitlines(True), moved.splitlines(True), *labels))
    vendor = write(workspace / "vendor", {f"upstream/{path}.patch": "", "test/test_own.py": ""})
    (vendor / f"upstream/{path}.patch").write_text(theirs)
    flags = ("--upstream", "old", "--python", python, "--repository", "vendor", "--tests", "1")
    (found,) = as_json("api", "validate", "torch.tril", *flags, cwd=workspace)["apis"]
    added = f"upstream/{path}.then01-tril.patch"
    assert (found["verdict"], added in found["patches"]) == ("passed", True)
    assert f"`{added}`" in (workspace / "build/validation/pull_request.md").read_text()
    assert (vendor / f"upstream/{path}.patch").read_text() == theirs

    # Plain `patch` takes them in the order of their names.
    shutil.copytree(workspace / "old", workspace / "plain")
    for patch in sorted(vendor.rglob("*.patch")):
        subprocess.run(
            [program("patch"), "-p1", "-F0", "-i", patch], cwd=workspace / "plain", check=True
        )
    assert {"MINE", "device_type"} <= set(
        re.findall(r"\w+", (workspace / "plain" / path).read_text())
    )

    before = snapshot(vendor)
    (again,) = as_json("api", "validate", "torch.tril", *flags, cwd=workspace)["apis"]
    assert (again["verdict"], again["patches"]) == ("passed", found["patches"])
    assert snapshot(vendor) == before
