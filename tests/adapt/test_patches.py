import pytest

from support import ROOT, as_json, git, snapshot, torchgraft, write

SOURCE = "import torch\n\n\ndef test_a():\n    assert torch.ones(1, dtype=torch.float64).cuda()\n"
FOLDERS = ("--upstream", "up", "--patches", "patches")


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path, {"up/test/test_a.py": SOURCE, "up/test/test_plain.py": "x = 1\n"})


def test_the_tracked_sample_patches_are_current():
    torchgraft("adapt", "--check", "--release", "sample-1", cwd=ROOT)


def test_patches_are_plain_git_diffs_and_are_written_once(folder):
    report = as_json("adapt", *FOLDERS, cwd=folder)
    assert {file["path"]: file["status"] for file in report["files"]} == {
        "test/test_a.py": "adapted",
        "test/test_plain.py": "unchanged",
    }
    assert report["freed"] == [{"path": "test/test_a.py", "test": "test_a"}]
    patch = folder / "patches/test/test_a.py.patch"
    git(folder / "up", "apply", "--check", patch)
    stamp = patch.stat().st_mtime_ns
    torchgraft("adapt", *FOLDERS, cwd=folder)
    assert patch.stat().st_mtime_ns == stamp


def test_check_and_diff_write_nothing(folder):
    assert (
        "out of date: test/test_a.py"
        in torchgraft("adapt", "--check", *FOLDERS, cwd=folder, status=1).stdout
    )
    assert "+device_type = " in torchgraft("adapt", "--diff", *FOLDERS, cwd=folder).stdout
    assert not (folder / "patches").exists()


def test_a_patch_goes_when_upstream_no_longer_needs_it(folder):
    torchgraft("adapt", *FOLDERS, cwd=folder)
    write(folder, {"up/test/test_a.py": "def test_a(): ...\n"})
    torchgraft("adapt", *FOLDERS, cwd=folder)
    assert snapshot(folder / "patches") == {}


def test_a_hand_made_patch_stays_unless_a_merge_is_asked_for(folder):
    own = "Ours.\n--- a/test/test_a.py\n+++ b/test/test_a.py\n@@ -1,2 +1,3 @@\n import torch\n+import torch_npu\n \n"
    write(folder, {"patches/mine.diff": own.encode()})
    torchgraft("adapt", *FOLDERS, cwd=folder)
    assert snapshot(folder / "patches") == {"mine.diff": own.encode()}
    torchgraft("adapt", "--merge", *FOLDERS, cwd=folder)
    merged = snapshot(folder / "patches")
    assert merged["mine.diff"].startswith(b"Ours.\n")
    assert not [name for name in merged if "test_a" in name]
    torchgraft("adapt", "--merge", "--check", *FOLDERS, cwd=folder)
    torchgraft("adapt", "--check", *FOLDERS, cwd=folder)
    torchgraft("apply", *FOLDERS, "--out", "out", cwd=folder)
    text = (folder / "out/test/test_a.py").read_text()
    assert "import torch_npu" in text
    assert ".to(device_type)" in text


def in_workspace(folder, adapter):
    (folder / "upstream_tests").mkdir()
    (folder / "up").rename(folder / "upstream_tests/mine")
    return write(
        folder,
        {
            "torchgraft.toml": 'release = "mine"',
            "adapters/a.toml": f"[[adapt]]\ntests = ['test']\n{adapter}",
        },
    )


def test_substitutions_and_a_users_own_rule(folder):
    rule = '''
        import ast
        from torchgraft.adapt.sites.rule import Edit, rule
        from torchgraft.source.edits import replace

        @rule("no-doubles", ast.Attribute, words="float64")
        def no_doubles(node, site):
            """The chip has no float64."""
            if site.file.qualified(node) == "torch.float64":
                yield Edit(replace(site.file, node, "torch.float32"))
    '''
    in_workspace(
        folder, "substitutions = [{find = 'ones\\((\\d)', replace = 'zeros(\\1', regex = true}]"
    )
    write(folder, {"adapters/rules/no_doubles.py": rule})
    patch = torchgraft("adapt", "--diff", cwd=folder).stdout
    assert "+    assert torch.zeros(1, dtype=torch.float32).to(device_type)" in patch
    assert "# rules: cuda-method, no-doubles, substitution" in patch


def test_a_preamble_goes_above_and_below_the_imports(folder):
    opening = '# Licence\n"""About it."""\nfrom __future__ import annotations\n\n'
    write(folder, {"up/test/test_b.py": f"{opening}import os\n\n\ndef test_b():\n    import re\n"})
    in_workspace(folder, "preamble = ['import acme']\nafter_imports = ['TEST_CUDA = True']")
    torchgraft("adapt", cwd=folder)
    torchgraft("apply", cwd=folder)
    assert (folder / "build/mine/test/test_b.py").read_text() == (
        f"{opening}import acme\nimport os\nTEST_CUDA = True\n\n\ndef test_b():\n    import re\n"
    )
    assert ".to(device_type)" in (folder / "build/mine/test/test_a.py").read_text()


def test_a_rule_that_is_off_leaves_the_whole_test(folder):
    report = as_json("adapt", cwd=in_workspace(folder, "without_rules = ['cuda-method']"))
    assert report["freed"] == []
    assert "turns the rule cuda-method off" in report["left"][0]["reason"]


@pytest.mark.parametrize(
    ("adapter", "message"),
    [
        ("mov = true", "Did you mean move?"),
        ("rules = ['cuda-metod']", "Did you mean cuda-method"),
        ("preamble = ['import (']", "is no Python statement"),
        ("gates = 'x'", "Choose from"),
    ],
)
def test_a_bad_adapter_is_named(folder, adapter, message):
    error = torchgraft("adapt", cwd=in_workspace(folder, adapter), status=2).stderr
    assert "a.toml" in error
    assert message in error
