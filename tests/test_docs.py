"""Runs the commands of the pages in docs/jobs/ on real releases."""

import json
import os
import re
import shlex
import subprocess
import sys
from textwrap import indent

import pytest

from hand_patches import diff, in_a_class
from support import COMMAND, ROOT, git, outcomes, posing_as_hardware, torchgraft, write
from torchgraft.backends.accelerator import Accelerator
from torchgraft.patching.diffs.writer import make_diffs
from torchgraft.simulator.launch import Simulation, backend_variables, simulated_as
from torchgraft.upstream.fetch import fetch_tree
from torchgraft.upstream.target import inspect_target

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
IDENTITY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "test"), ("EMAIL", "test@example.invalid"))
}


def follow(page, folder, spelled=lambda script: script, **variables):
    """The status of each torchgraft command. Any other command must succeed."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/jobs" / page).read_text(), re.DOTALL)
    tool = (
        f'torchgraft() {{ {shlex.join(COMMAND)} "$@" && echo "status 0" || echo "status $?"; }}\n'
    )
    command, env = (
        ["bash", "-ec", tool + spelled("".join(blocks))],
        os.environ | IDENTITY | variables,
    )
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    return [int(status) for status in re.findall(r"(?m)^status (\d+)$", done.stdout)]


@pytest.mark.slow
def test_a_patch_set_moves_to_the_next_release(tmp_path):
    ours = tmp_path / "repo/test_upstream"
    folders = ("--upstream", fetch_tree("2.7.1", "conda-forge"), "--patches", tmp_path / "ruled")
    patch = torchgraft(
        "adapt", "test/test_scatter_gather_ops.py", *folders, "--diff", cwd=tmp_path
    ).stdout
    helper = "torch/testing/_internal/common_nn.py"
    skips = {"test_gather_bool (__main__.TestScatterGather)": ["slow", []]}
    files = {
        "test/test_scatter_gather_ops.diff": patch[patch.index("diff --git") :]
        .replace("\n", "\r\n")
        .encode(),
        f"{helper}.patch": f"--- a/{helper}\n+++ b/{helper}\n@@ -1,0 +2 @@\n+# ours\n",
        "disabled_testcases.json": json.dumps(skips),
    }
    git(write(ours, files), "init")

    assert set(follow("next-release.md", tmp_path)) == {0}
    assert set(git(ours, "ls-files", "--others", "--exclude-standard").decode().split()) == set(
        files
    )
    assert "# ours" in (tmp_path / "graft/build/2.8.0" / helper).read_text()
    results = json.loads((tmp_path / "graft/build/2.8.0/results.json").read_text())
    assert results["counts"]["passed_on_device"] > 5
    assert any(test.get("expected") == "slow" for test in results["tests"])


# Each release costs a build of the simulator.
@pytest.mark.parametrize("left_out", [" --release 2.7.1", pytest.param("", marks=pytest.mark.slow)])
def test_an_api_is_validated_and_committed(tmp_path, left_out):
    git(tmp_path, "init")
    assert follow("validate-an-api.md", tmp_path, lambda s: s.replace(left_out, "")) == [0, 0]
    evidence = (tmp_path / "build/validation/evidence.md").read_text()
    (row,) = re.findall(r"(?m)^\| `torch.nn.utils.rnn.unpad_sequence` \|.*", evidence)
    assert len(re.findall(r"\| passed[^|]*simulated", row)) == (1 if left_out else 2)
    committed = git(tmp_path, "ls-files").decode().split()
    assert {"adapters/nn_utils_rnn_unpad_sequence-2.8.0.toml", "upstream_tests/2.8.0.lock"} <= set(
        committed
    )
    assert not [name for name in committed if name.endswith(".py")]


@pytest.mark.slow
def test_another_backend_gets_a_first_report(tmp_path, python):
    # To torchgraft this is hardware: an interpreter that comes with a device, which lacks a dtype.
    lacking = Simulation(faults=("complex64=unsupported",))
    acme = simulated_as(Accelerator("acme", "torch.acme", "torch_acme"))
    variables = backend_variables(inspect_target(python), acme, lacking)
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    wrapper = (
        f'#!/bin/sh\ngiven=$PYTHONPATH\n{exports}PYTHONPATH=$given:$PYTHONPATH exec {python} "$@"\n'
    )
    write(tmp_path, {"python": wrapper})
    (tmp_path / "python").chmod(0o755)

    def spelled(script):
        return script.replace("torchgraft doctor", "rm adapters/apis/*; torchgraft doctor")

    statuses = follow("new-backend.md", tmp_path, spelled, PYTHON=str(tmp_path / "python"))
    assert statuses == [0, 0, 1, 0]
    first = json.loads((tmp_path / "build/2.8.0/results.json").read_text())
    assert (first["backend"], first["simulated"]) == ("acme", True)
    assert "DTYPE" in {test["category"] for test in first["tests"] if test["outcome"] == "failed"}
    assert 'backend = "acme"' in (tmp_path / "expectations/2.8.0.toml").read_text()


def test_a_series_moves_to_the_next_release(tmp_path, python):
    body = "".join(f"def test_{n}():\n    assert SIZE\n\n\n" for n in range(3))
    plain = f"SIZE = 1000\n\n\n{body}def test_slow():\n    assert SIZE\n\n\n{body.replace('t_', 't_x')}TIMEOUT = 1\n"
    fixed = plain.replace("test_slow():\n", "test_slow():\n    assert SIZE > 0\n")
    path, kernel = "test/test_sort.py", "aten/src/ATen/native/Sorting.cpp"
    page = (ROOT / "docs/jobs/bring-your-series.md").read_text()

    timeout = diff(path, fixed, fixed.replace("TIMEOUT = 1", "TIMEOUT = 2"))
    files = {
        f"pytorch-2.7.1/{path}": plain,
        f"pytorch-2.8.0/{path}": fixed,
        "patches/series": re.search(r"(?s)```text\n(.*?)```", page)[1],
        "patches/backport-fix.patch": diff(path, plain, fixed),
        "patches/longer-timeout.patch": re.sub(rb" [ab]/", b" ", timeout),
        "patches/fix-kernel.patch": diff(kernel, "a;\n", "b;\n"),
    }
    assert set(follow("bring-your-series.md", write(tmp_path, files), PYTHON=str(python))) == {0}
    wanted = fixed.replace("TIMEOUT = 1", "TIMEOUT = 2").replace("1000", "10")
    assert (tmp_path / "adapted-2.8.0" / path).read_text() == wanted


def sort_test(release, device='"cuda"', size=1000):
    lines = f"    size = {size}\n    values = range(size)\n    assert sorted(values)\n"
    return f"# {release}\nimport torch\n\n\ndef test_sort():\n{lines}    torch.ones(1, device={device})\n"


def test_one_change_reaches_every_branch(tmp_path):
    path, ours = "test/test_sort.py", write(tmp_path / "ours", {"README": ""})
    for step in ("init --initial-branch=main", "add .", "commit -m start"):
        git(ours, *step.split())
    devices = {"2.7.1": '"npu"', "2.8.0": '"npu:0"', "2.9.0": '"npu"'}
    for release, device in devices.items():
        write(tmp_path, {f"pytorch-{release}/{path}": sort_test(release)})
        sides = (sort_test(release).encode(), sort_test(release, device).encode())
        git(ours, "switch", "--create", f"v{release}", "main")
        write(ours, {f"patches/{path}.patch": make_diffs({path: sides})[path]})
        git(ours, "add", ".")
        git(ours, "commit", "-m", f"Patches for {release}")

    def on_branches(script):
        return script.partition("torchgraft edit")[0]

    assert follow("every-branch.md", ours, on_branches) == [0] * 5
    for release, device in devices.items():
        git(ours, "switch", f"v{release}")
        git(tmp_path / f"pytorch-{release}", "apply", ours / f"patches/{path}.patch")
        wanted = sort_test(release, device, size=10)
        assert (tmp_path / f"pytorch-{release}" / path).read_text() == wanted


def test_one_change_reaches_every_release_of_a_workspace(tmp_path, python):
    path, config = "test/test_sort.py", 'release = "2.7.1"\n'
    for release in ("2.7.1", "2.8.0", "2.9.0"):
        write(tmp_path, {f"pytorch-{release}/{path}": sort_test(release)})
        config += f'[releases."{release}"]\nsource = "../pytorch-{release}"\n'
    ours = write(tmp_path / "ours", {"torchgraft.toml": config, ".gitignore": "/build/\n"})
    for release in ("2.7.1", "2.8.0", "2.9.0"):
        torchgraft("fetch", release, "--python", python, cwd=ours)
        torchgraft("adapt", "--release", release, cwd=ours)
    for step in ("init", "add .", "commit -m start"):
        git(ours, *step.split())

    def in_workspace(script):
        return script[script.index("torchgraft edit") :]

    assert follow("every-branch.md", ours, in_workspace) == [0] * 3
    for release in ("2.8.0", "2.9.0"):
        edit = (ours / f"adapters/edits/{release}/{path}.edit").read_text()
        assert "little memory" in edit and "+    size = 10\n" in edit


def test_hand_patches_become_a_pull_request(tmp_path, python):
    shim = "import torch_npu\nfrom torch_npu.contrib import transfer_to_npu\n"
    summing = "def test_a(self):\n    self.assertEqual(torch.ones(2).sum(), 2, atol=1e-6, rtol=0)"
    old, _ = in_a_class(indent(summing, " "))
    moved = old.replace("ones(2)", "ones(2).npu()")
    sides = {"a": shim + old, "b": moved, "c": shim + moved.replace("1e-6", "1e-1")}
    for name, new in sides.items():
        path = f"test/test_{name}.py"
        write(
            tmp_path,
            {f"pytorch/{path}": old, f"ours/test_upstream/{path}.patch": diff(path, old, new)},
        )
    write(tmp_path, {"pytorch/version.txt": "2.8.0"})
    for step in ("init", "add .", "commit -m patches"):
        git(tmp_path / "ours", *step.split())

    assert set(follow("replace-hand-patches.md", tmp_path / "ours", PYTHON=str(python))) == {0}
    text = git(tmp_path / "ours", "log", "-1", "--format=%B").decode()
    assert "Hand patches deleted: 2 of 3." in text and "2 before, and 3 now" in text
    assert "## Hand edits that weaken a test (1)" in text
    committed = git(tmp_path / "ours", "ls-files").decode().split()
    assert "graft/adapters/edits/2.8.0/test/test_c.py.edit" in committed
    assert all(name.startswith("graft/") and not name.endswith(".py") for name in committed)
    assert not git(tmp_path / "ours", "status", "--porcelain")


def test_a_skip_list_leads_to_a_nightly_report(tmp_path, python):
    test = "import torch, unittest\nclass TestA(unittest.TestCase):\n"
    test += "".join(f"    def test_{n}(self):\n        torch.ones(1).cuda()\n" for n in "ab")
    pytorch = write(tmp_path / "pytorch", {"test/test_a.py": test, "version.txt": "2.8.0a0"})
    for step in ("init --initial-branch=main", "add .", "commit -m tests"):
        git(pytorch, *step.split())
    skips = json.dumps({"test_b (__main__.TestA)": ["old", []]})
    team = write(tmp_path / "team", {"disabled_testcases.json": skips})
    variables = posing_as_hardware(python, 1) | {"PYTHON": str(python), "PYTORCH": pytorch.as_uri()}

    assert follow("nightly.md", team, **variables) == [0, 0, 0]
    night, recheck = (
        json.loads((team / f"build/main/{name}.json").read_text())
        for name in ("results", "results-rerun")
    )
    assert outcomes(night) == {"test_a": "passed", "test_b": "skipped"}
    assert len(recheck["needless"]) == 1 and (team / "build/main/report.html").is_file()


def test_another_project_is_ported(tmp_path, python):
    gate = "@pytest.mark.skipif(not torch.cuda.is_available(), reason='needs a GPU')"
    test = f"import pytest, torch\n{gate}\ndef test_a():\n    assert torch.ones(1).cuda().sum()\n"
    write(tmp_path / "project", {"tests/test_a.py": test})
    assert follow("another-project.md", tmp_path, PY=str(python)) == [0] * 6
    results = json.loads((tmp_path / "graft/build/1.8.2/results.json").read_text())
    assert results["counts"]["passed_on_device"] == 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]


def test_our_own_workflow_fits_githubs_schema():
    lint = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.github-workflows"]
    subprocess.run([*lint, ROOT / ".github/workflows/ci.yml"], check=True)


def test_a_customers_script_gets_a_bug_report(tmp_path, python):
    assert follow("customers-script.md", tmp_path, PYTHON=str(python)) == [1, 1, 0]
    (cause,) = json.loads((tmp_path / "found/triage.json").read_text())["causes"]
    assert (cause["line"], cause["module"], cause["calls"]) == (8, "1 (BatchNorm2d)", 5)
    assert cause["summary"] in (ROOT / "docs/jobs/customers-script.md").read_text()
