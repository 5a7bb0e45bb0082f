"""What patches share is in one module, which comes and goes with the patches that need it."""

import subprocess
from textwrap import dedent

import pytest
from ruff import find_ruff_bin

from support import as_json, outcomes, torchgraft, write
from torchgraft.patching.diffs.header import HAND_EDIT, with_header
from torchgraft.patching.diffs.writer import make_diffs
from torchgraft.upstream.added_modules import USUAL_MODULES

FOLDERS = ("--upstream", "up", "--patches", "patches", "--release", "2.8.0")
IN_TREE = (*FOLDERS, "--out", "out")
MODULE = "test/accelerator_utils.py"
GATED = """\
import unittest

import torch

requires_cuda = unittest.skipUnless(torch.cuda.is_available(), "needs CUDA")


class TestA(unittest.TestCase):
    @requires_cuda
    def test_a(self):
        self.assertEqual(torch.ones(2).cuda().double().sum(), 2)


if __name__ == "__main__":
    unittest.main()
"""
PLAIN = GATED.replace(".double()", "")


def patches(folder):
    return sorted(str(p.relative_to(folder / "patches")) for p in folder.glob("patches/**/*.patch"))


def adapted(folder, files, *arguments):
    write(folder / "up", files)
    torchgraft("adapt", *FOLDERS, *arguments, cwd=folder)
    torchgraft("apply", *IN_TREE, cwd=folder)
    return folder / "out"


def edit(folder, path, old, new):
    file = folder / "out" / path
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
    torchgraft("refresh", path, *IN_TREE, "-m", "ours", cwd=folder)


@pytest.mark.parametrize(
    ("top", "others", "options"),
    [
        ("test", {}, ()),
        ("tests", {"tests/__init__.py": "", "setup.py": ""}, ("--import-mode=importlib",)),
    ],
)
def test_it_is_found_however_a_test_is_started(tmp_path, python, top, others, options):
    files = {f"{top}/test_a.py": GATED, f"{top}/deep/er/test_b.py": GATED}
    out = adapted(tmp_path, files | others)
    assert (out / top / "accelerator_utils.py").is_file()
    for command, said in (
        ([out / top / "deep/er/test_b.py"], "skipped=1"),
        (["-m", "pytest", "-p", "no:cacheprovider", *options, out / top], "2 skipped"),
    ):
        done = subprocess.run([python, *command], cwd=tmp_path, capture_output=True, text=True)
        assert said in done.stdout + done.stderr


def test_a_file_that_has_the_folder_on_its_path_gets_no_second_line(tmp_path):
    own = "import sys\nfrom pathlib import Path\n\nTOP = Path(__file__).resolve().parents[1]\n"
    out = adapted(tmp_path, {"test/nn/test_a.py": f"{own}sys.path.append(str(TOP))\n{GATED}"})
    text = (out / "test/nn/test_a.py").read_text()
    assert text.count("sys.path") == 1
    assert text.index("sys.path") < text.index("from accelerator_utils import")


def test_a_patch_that_needs_only_the_device_stands_alone(tmp_path):
    gate = '@unittest.skipUnless(torch.cuda.is_available(), "no")'
    files = {"test/test_a.py": PLAIN.replace("@requires_cuda", gate), "test/nn/test_b.py": PLAIN}
    out = adapted(tmp_path, files)
    assert patches(tmp_path) == ["test/nn/test_b.py.patch", "test/test_a.py.patch"]
    assert "skipIf(not torch.accelerator.is_available()" in (out / "test/nn/test_b.py").read_text()


def test_it_comes_with_the_first_patch_and_goes_with_the_last(tmp_path):
    adapted(tmp_path, {"test/test_a.py": GATED, "test/test_b.py": GATED}, "test/test_a.py")
    assert patches(tmp_path) == [f"{MODULE}.patch", "test/test_a.py.patch"]
    torchgraft("adapt", *FOLDERS, "test/test_b.py", cwd=tmp_path)
    torchgraft("adapt", *FOLDERS, "--undo", "test/test_a.py", cwd=tmp_path)
    assert patches(tmp_path) == [f"{MODULE}.patch", "test/test_b.py.patch"]
    torchgraft("adapt", *FOLDERS, "--undo", "test/test_b.py", cwd=tmp_path)
    assert patches(tmp_path) == []


def test_it_takes_no_name_that_the_project_has(tmp_path):
    out = adapted(tmp_path, {"test/test_a.py": GATED, "test/nn/accelerator_utils.py": "A = 1\n"})
    assert "from accelerator_utils_2 import" in (out / "test/test_a.py").read_text()
    assert (out / "test/accelerator_utils_2.py").is_file()


def test_a_hand_edit_of_it_is_kept_and_carried_to_the_next_release(tmp_path):
    adapted(tmp_path, {"test/test_a.py": GATED})
    edit(tmp_path, MODULE, '"float64": lambda: device_type != "mps"', '"float64": lambda: False')
    torchgraft("adapt", *FOLDERS, "--check", cwd=tmp_path)
    states = as_json("status", *IN_TREE, cwd=tmp_path)["files"]
    assert [(each["path"], each["status"]) for each in states] == [(MODULE, "edited")]
    write(tmp_path / "next", {"test/test_a.py": GATED.replace("(2)", "(3)")})
    ends = ("--from", "up", "--to", "next")
    torchgraft("upgrade", *ends, "--patches", "patches", "--out", "new", cwd=tmp_path)
    assert "lambda: False" in (tmp_path / f"new/{MODULE}.patch").read_text()
    torchgraft("adapt", "--upstream", "next", "--patches", "new", "--check", cwd=tmp_path)


def test_a_hand_edit_keeps_the_names_that_its_patch_once_defined(tmp_path):
    """The stored patch is as the rules wrote it while each file had its own definitions."""
    path, gate = "test/test_a.py", '@unittest.skipUnless(torch.cuda.is_available(), "no")'
    original = PLAIN.replace("@requires_cuda", gate)
    out = adapted(tmp_path, {path: original})
    pasted = 'def device_has(name):\n    return os.getenv(name) == "1"\n\n\nclass TestA'
    then = (out / path).read_text().replace("class TestA", pasted)
    then = then.replace("import unittest", "import os\nimport unittest")
    final = then.replace(".sum(), 2)", '.sum(), 2 if device_has("float64") else os.cpu_count())')
    patch, change = (
        make_diffs({path: (start.encode(), final.encode())})[path] for start in (original, then)
    )
    stored = {
        f"{path}.patch": with_header(patch, "2.8.0", ["cuda-method", HAND_EDIT], {}, ()),
        f".edits/{path}.edit": b"# torchgraft hand edits, format 1\n# reason: ours\n" + change,
    }
    write(tmp_path / "patches", stored)
    text = (adapted(tmp_path, {}) / path).read_text()
    assert "def device_has" not in text
    assert all(line in text for line in ("import os\n", "import device_has\n", "os.cpu_count()"))
    assert (out / MODULE).is_file()
    torchgraft("adapt", *FOLDERS, "--check", cwd=tmp_path)


@pytest.mark.parametrize(
    ("config", "width", "is_formatted"),
    [({}, 88, True), ({}, 88, False), ({"ruff.toml": "line-length = 60\n"}, 60, True)],
)
def test_only_a_formatted_file_is_formatted(tmp_path, config, width, is_formatted):
    line = f'assert torch.ones({"1" * (width - 44)}, device="cuda").all()'
    code = f"import torch\n\n\ndef test_a():\n    {line}\n" + ("" if is_formatted else "x=1\n")
    text = (adapted(tmp_path, {"test/test_a.py": code, **config}) / "test/test_a.py").read_text()
    assert (max(map(len, text.splitlines()[5:])) <= width) == is_formatted
    assert is_formatted or text.endswith("\nx=1\n")


@pytest.mark.parametrize("module", USUAL_MODULES)
def test_the_modules_are_tidy(module):
    for check in (("format", "--check"), ("check", "--select=E,F")):
        command = [find_ruff_bin(), *check, "--isolated", "--no-cache", "-"]
        subprocess.run(command, input=module.content, check=True)


def test_a_gate_skips_only_the_tests_that_reach_what_the_device_lacks(tmp_path, python):
    code = """
        import unittest
        import torch
        from helpers import requires_cuda_and_triton

        def compiled(x, backend="eager"):
            return torch.compile(torch.neg, backend=backend)(x)

        def kernel():
            __import__("tri" + "ton")

        class TestA(unittest.TestCase):
            @requires_cuda_and_triton
            def test_never_reaches_it(self):
                self.assertEqual(compiled(torch.ones(1).cuda()), -1)

            @requires_cuda_and_triton
            def test_is_wrong(self):
                self.assertEqual(compiled(torch.ones(1).cuda()), 5)

            @requires_cuda_and_triton
            def test_reaches_it(self):
                compiled(torch.ones(1).cuda(), kernel())
    """
    out = adapted(tmp_path, {"test/test_a.py": dedent(code)})
    report = as_json(
        "run", "--tree", out, "--python", python, "--backend", "sim", cwd=tmp_path, status=1
    )
    assert outcomes(report) == {
        "test_never_reaches_it": "passed",
        "test_is_wrong": "failed",
        "test_reaches_it": "skipped",
    }
