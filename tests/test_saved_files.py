"""Files as people save them give what clean ones give, or a message with file, line and cause."""

import codecs
import shutil

import pytest

from support import ROOT, as_json, snapshot, torchgraft, write
from torchgraft.apis.specs import read_specs
from torchgraft.backends.profile import load_profile
from torchgraft.errors import TorchgraftError
from torchgraft.run.expectation_files import read_lists
from torchgraft.run.expectations import Expectations

STORED = ROOT / "tests/compat/stored/v1"
SAVED = {
    "BOM": lambda data: codecs.BOM_UTF8 + data,
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "CR": lambda data: data.replace(b"\n", b"\r"),
    "UTF-16": lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
    "blank lines": lambda data: b"\n\n" + data + b"\n\n",
    "no last line end": lambda data: data.rstrip(b"\n"),
}
TYPED = ("torchgraft.toml", "adapters/*.toml", "adapters/*/*.toml", "backends/*", "expectations/*")


def meaning(root):
    torchgraft("apply", "--out", "anew", cwd=root)
    lists = read_lists(sorted((root / "expectations").iterdir()))
    return (
        snapshot(root / "anew/test"),
        as_json("adapt", "--diff", cwd=root)["diff"],
        lists,
        [(spec.api, spec.values) for spec in read_specs(root / "adapters/apis").values()],
        load_profile("acme", root / "backends"),
    )


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return meaning(shutil.copytree(STORED, tmp_path_factory.mktemp("clean") / "v1"))


@pytest.mark.parametrize("how", SAVED)
def test_the_way_of_saving_changes_nothing(tmp_path, clean, how):
    root = shutil.copytree(STORED, tmp_path / "我的 workspace [1]")
    for file in (
        f for pattern in (*TYPED, "patches/sample-1/**/*.diff") for f in root.glob(pattern)
    ):
        file.write_bytes(SAVED[how](file.read_bytes()))
    for name in (
        "adapters/sample.toml",
        "backends/acme.toml",
        "patches/sample-1/test/test_by_hand.diff",
    ):
        (root / name).rename((root / name).with_name((root / name).name.upper()))
    assert meaning(root) == clean


def test_backends_and_chips_match_in_any_letter_case(tmp_path):
    entry = "[[expect]]\ntests = 'test/a.py'\nreason = 'x'\nbackend = 'SIM'\nchip = 'a2'\noutcome = 'Skip'"
    lists = read_lists([write(tmp_path, {"a.toml": entry}) / "a.toml"])
    assert Expectations(lists, load_profile("sim"), "Ascend910B1").find("test/a.py::T::test_x")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("torchgraft.toml", "version = 1\n# 配置\n".encode("gbk"), "line 2 is not UTF-8"),
        (
            "torchgraft.toml",
            "version = 1\nbackend = \u201csim\u201d",
            "line 2, column 11). It has a LEFT DOUBLE",
        ),
        (
            "torchgraft.toml",
            "# tests = 1\n[run]\n\nTests = []",
            "line 4: unknown key 'Tests'. Did you mean tests",
        ),
        (
            "adapters/a.toml",
            "[[adapt]]\ntests = 'test'\nmove = true\n[[adapt]]\ntests = 'test'\nmove = 'yes'",
            "line 6: move must be",
        ),
        (
            "adapters/a.toml",
            "[[adapt]]\ntests = 'test'\n\n[[adapt]]\nmove = true",
            "line 4: tests is missing",
        ),
        (
            "upstream_tests/sample-1/test/test_a.py",
            "x = 1\ny.cuda('中文')\n".encode("gbk"),
            "line 2 is not UTF-8",
        ),
        (
            "upstream_tests/sample-1/test/test_a.py",
            "y.cuda()\n".encode("utf-16"),
            "line 1: it is saved as UTF-16",
        ),
    ],
)
def test_what_cannot_be_read_is_named_with_its_line(sample, name, content, said):
    done = torchgraft(
        "adapt", cwd=write(sample, {name: content}), status=0 if name.endswith(".py") else 2
    )
    assert said in done.stdout + done.stderr
    assert name.rpartition("/")[2] in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("source", "hunk", "said"),
    [
        (b"x = 1\n", "@@ -1 +1,2 @@\n x = 1\n+# 中文\n", "line 5 is not UTF-8"),
        ("x = '中文'\n".encode(), "@@ -1 +1 @@\n-x = '中文'\n+x = 1\n", "line 4 is not UTF-8"),
        (b"# coding: utf-8\n", "@@ -1 +1,2 @@\n # coding: utf-8\n+# 中文\n", "line 5 is not UTF-8"),
        (b"# coding: gbk\n", "@@ -1 +1,2 @@\n # coding: gbk\n+# 中文\n", None),
    ],
)
def test_a_patch_in_gbk_needs_a_file_in_gbk(tmp_path, source, hunk, said):
    patch = f"--- a/test/a.py\n+++ b/test/a.py\n{hunk}".encode("gbk")
    write(tmp_path, {"up/test/a.py": source, "a.patch": patch})
    folders, status = ("--upstream", "up", "--patches", "a.patch", "--out", "t"), int(bool(said))
    applied = torchgraft("apply", "--strict", *folders, cwd=tmp_path, status=status)
    assert (said or "applied 1 of 1") in applied.stdout
    torchgraft("review", "a.patch", "--upstream", "up", cwd=tmp_path, status=status)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("releases = ['sample1']", "line 3: there is no release 'sample1' here"),
        ("exclude = ['test/Test_scaling.py']", "Did you mean test/test_scaling.py"),
        ("releases = ['sample-2']", None),
    ],
)
def test_a_typo_that_would_disable_an_adapter_is_told(sample, line, said):
    write(sample, {"adapters/a.toml": f"[[adapt]]\ntests = 'test'\n{line}"})
    warnings = as_json("adapt", cwd=sample)["warnings"]
    assert [said in warning for warning in warnings] == [True] * bool(said)


def test_typos_that_would_disable_an_expectation_are_told(tmp_path):
    entry = "[[expect]]\ntests = 'test'\nreason = 'x'\nbackend = ['NPU', 'smi']"
    write(tmp_path, {"a.toml": entry, "a.yml": "blacklist: [a]\nblacklist: [b]"})
    (warning,) = read_lists([tmp_path / "a.toml"], backends={"sim", "npu"}).warnings
    assert "line 4: there is no backend 'smi'. Did you mean sim?" in warning
    with pytest.raises(TorchgraftError, match="line 2: 'blacklist' comes twice"):
        read_lists([tmp_path / "a.yml"])


def test_a_simulated_profile_is_an_npu(tmp_path):
    write(tmp_path, {"a.toml": "extends = 'sim'\ndevice_type = 'acme'"})
    with pytest.raises(TorchgraftError, match=r"line 2: .* always npu"):
        load_profile("a", tmp_path)
