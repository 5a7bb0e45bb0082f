"""Files as people save them give what clean ones give, or a message with file, line and cause."""

import codecs
import shutil

import pytest

from support import ROOT, as_json, snapshot, torchgraft, write
from torchgraft.apis.specs import read_specs
from torchgraft.backends.profile import load_profile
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
