"""Files that conda-forge changed are named, wherever that matters."""

import pytest

from support import as_json, snapshot, torchgraft, write
from torchgraft.upstream.conda_source import package_folder

FIX = (
    "--- a/test/test_a.py\n+++ b/test/test_a.py\n@@ -1,3 +1,3 @@\n a = 1\n-b = 2\n+b = 3\n c = 4\n"
)
NAMED = "it has conda-forge's 0001-fix.patch already"


@pytest.fixture
def workspace(tmp_path, monkeypatch, python):
    monkeypatch.setenv("TORCHGRAFT_CACHE", str(tmp_path / "cache"))
    write(package_folder("2.8.0", "ours") / "info", {
        "test/test/test_a.py": "a = 1\nb = 3\nc = 4\n",
        "recipe/meta.yaml": "source:\n  patches: [patches/0001-fix.patch, patches/0002-cpp.patch]\n",
        "recipe/parent/patches/0001-fix.patch": FIX,
        "recipe/parent/patches/0002-cpp.patch": FIX.replace("test/test_a.py", "c10/a.cpp"),
        "recipe/parent/patches/0003-for-windows.patch": FIX,
    })  # fmt: skip
    table = f'[releases."2.8.0"]\nsource = "conda-forge"\nbuild = "ours"\npython = "{python}"\n'
    return write(tmp_path / "ws", {"torchgraft.toml": f'release = "2.8.0"\n{table}'})


def test_fetch_names_them_and_leaves_them_as_they_are(workspace):
    patched = as_json("fetch", cwd=workspace)["patched"]
    assert patched == [{"path": "test/test_a.py", "patches": ["0001-fix.patch"]}]
    assert snapshot(workspace / "upstream_tests/2.8.0/test") == {
        "test_a.py": b"a = 1\nb = 3\nc = 4\n"
    }


def test_a_patch_that_meets_one_is_told_so(workspace):
    torchgraft("fetch", cwd=workspace)
    write(
        workspace, {"patches/2.8.0/fix.patch": FIX, "old/test/test_a.py": "a = 1\nb = 2\nc = 4\n"}
    )
    for verb in ("apply", "review"):
        assert NAMED in torchgraft(verb, cwd=workspace, status=1).stdout
    ends = ("--from", "old", "--to", "upstream_tests/2.8.0")
    upgraded = as_json(
        "upgrade", *ends, "--patches", "patches/2.8.0", "--out", "new", cwd=workspace
    )
    assert NAMED in upgraded["files"][0]["notes"][0]
