import json
import re

import pytest
from sarif_pydantic import Sarif

from check_examples import PATH, patch_of, sides
from support import ROOT, as_json, git, sandbox_flags, torchgraft, write

LEAF = (
    "-x = torch.rand(3, requires_grad=True)\n+x = torch.rand(3, requires_grad=True).npu().npu()\n"
)
LEAF += " x.sum().backward()\n assert x.grad is not None"
REVIEW = ("review", "patches", "--upstream", "up")


@pytest.fixture
def folder(tmp_path):
    before, patch = patch_of(LEAF)
    return write(tmp_path, {f"up/{PATH}": before, "patches/a,b.patch": patch})


def checks(report):
    return sorted(finding["check"] for finding in report["findings"])


def test_fail_on_and_the_baseline(folder):
    assert checks(as_json(*REVIEW, cwd=folder, status=1)) == ["double-move", "lost-leaf"]
    torchgraft(*REVIEW, "--fail-on", "critical", cwd=folder)
    torchgraft(*REVIEW, "--baseline", "known.json", "--update-baseline", cwd=folder)
    write(folder, {"patches/a,b.patch": patch_of(f"+print(x)\n{LEAF}")[1]})
    assert checks(as_json(*REVIEW, "--baseline", "known.json", cwd=folder)) == ["debug-output"]


def test_fix_leaves_a_patch_that_applies(folder):
    write(folder, {"patches/a,b.patch": patch_of(LEAF)[1].replace(b"\n", b"\r\n")})
    torchgraft(*REVIEW, "--fix", cwd=folder)
    assert (
        b'+        x = torch.rand(3, requires_grad=True, device="npu")\n'
        in (folder / "patches/a,b.patch").read_bytes()
    )
    torchgraft("apply", "--upstream", "up", "--patches", "patches", "--out", "out", cwd=folder)


def test_sarif_and_annotations(folder):
    text = torchgraft(*REVIEW, "--format", "sarif", cwd=folder, status=1).stdout
    assert {
        result.rule_id for result in Sarif.model_validate(json.loads(text)).runs[0].results
    } == {"double-move", "lost-leaf"}
    assert (
        "::error file=patches/a%2Cb.patch,line="
        in torchgraft(*REVIEW, "--format", "github", cwd=folder, status=1).stdout
    )


def test_a_patch_that_is_broken_or_has_no_upstream(folder):
    assert "reviewed alone" in torchgraft("review", "patches", cwd=folder, status=1).stdout
    write(folder, {f"up/{PATH}": "other = 1\n", "patches/empty.patch": "no diff"})
    report = as_json(*REVIEW, cwd=folder, status=1)
    assert [(f["check"], f["severity"]) for f in report["findings"]] == [
        ("broken-patch", "critical")
    ] * 2


def test_a_range_of_commits_shows_only_what_it_brings(folder):
    before, after = sides("-self.assertEqual(y, x)")
    write(folder, {"test_own.py": before})
    for command in (["init"], ["add", "."], ["commit", "-m", "base"]):
        git(folder, *command)
    write(folder, {"test_own.py": after, "patches/a,b.patch": patch_of(f"+print(x)\n{LEAF}")[1]})
    git(folder, "commit", "-am", "change")
    report = as_json("review", "--diff", "HEAD~1..HEAD", "--upstream", "up", cwd=folder, status=1)
    assert checks(report) == ["debug-output", "removed-assertion"]


def test_nothing_from_the_checkout_is_run(folder):
    trap = "open('ran', 'w')\n"
    write(
        folder,
        {
            "torchgraft.toml": 'release = "mine"',
            "adapters/rules/trap.py": trap,
            "test_trap.py": trap,
        },
    )
    torchgraft("review", ".", cwd=folder, status=1)
    assert not (folder / "ran").exists()


def test_confirm_tries_the_finding_on_the_simulator(tmp_path, python):
    source = "import torch, torch_npu\ndef test_a():\n    torch.ones(2).npu() + torch.ones(2)\n"
    write(
        tmp_path,
        {
            "test_a.py": source
            + "def test_b():\n    if not torch.ones(1):\n        torch.ones(2).npu().numpy()\n"
        },
    )
    flags = ("--confirm", "--python", python, *sandbox_flags())
    report = as_json("review", "test_a.py", *flags, cwd=tmp_path, status=1)
    assert [finding["confirmed"] for finding in report["findings"]] == [True, False]


def manuals_example(folder, device):
    """The files that docs/review.md shows, and the commands with their output."""
    page = (ROOT / "docs/review.md").read_text()
    diff = re.search(r"```diff\n(.*?)```", page, re.DOTALL)[1].replace("xpu", device)
    top = "import unittest\n\nimport torch\nfrom common_cuda import TEST_CUDA\n\n\n"
    before = "".join(line[1:] for line in diff.splitlines(keepends=True) if line[0] != "+")
    header = "--- a/test/test_scale.py\n+++ b/test/test_scale.py\n@@ -7,5 +7,5 @@\n"
    files = {
        "pytorch/test/test_scale.py": top + before,
        "ours/test_scale.py.patch": header + diff,
        "mlu.toml": re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1],
    }
    write(folder, files)
    sessions = re.findall(r"```console\n\$ torchgraft (.*?)\n(.*?)```", page, re.DOTALL)
    return next((command.split(), output) for command, output in sessions if device in output)


@pytest.mark.parametrize("device", ["xpu", "mlu"])
def test_the_manual_shows_real_output(tmp_path, device):
    command, output = manuals_example(tmp_path, device)
    assert torchgraft(*command, cwd=tmp_path, status=1).stdout == output


def test_a_workspaces_profile_is_known_with_no_flag(tmp_path):
    command, output = manuals_example(tmp_path, "mlu")
    profile = (tmp_path / "mlu.toml").read_text()
    write(tmp_path, {"torchgraft.toml": "version = 1", "backends/mlu.toml": profile})
    assert torchgraft(*command[:-2], cwd=tmp_path, status=1).stdout == output


def test_a_broken_profile_stops_only_a_review_that_asks_for_a_backend(tmp_path):
    write(tmp_path, {"torchgraft.toml": "", "backends/mlu.toml": "device_typ = 1", "test_a.py": ""})
    assert "mlu.toml" in torchgraft("review", "test_a.py", cwd=tmp_path).stderr
    torchgraft("review", "test_a.py", "--backend", "mlu", cwd=tmp_path, status=2)
