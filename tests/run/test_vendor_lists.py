import json
import re

import pytest

from support import write
from torchgraft.backends.profile import load_profile
from torchgraft.errors import TorchgraftError
from torchgraft.run import expectations
from torchgraft.run.expectation_files import read_lists
from torchgraft.run.expectations import Expectations, listed_files
from torchgraft.upgrade.lists import carry_lists
from torchgraft.upgrade.renames import Renames

CHIPS = ("Ascend910A", "Ascend910PremiumA", "Ascend910B4", "Ascend910_9391", "Ascend310P3")
FILES = ["test/nn/test_a.py", "test/nn/b_test.py", "test/test_ops.py", "test/old/test_d.py"]


def lists_of(tmp_path, files):
    write(tmp_path, files)
    return read_lists([tmp_path / name for name in files])


def disabled(tmp_path, key, tags, test, backend="npu", chip="Ascend910B4"):
    lists = lists_of(tmp_path, {"a.json": json.dumps({key: ["", tags]})})
    return bool(Expectations(lists, load_profile(backend), chip).find(f"test/a.py::{test}"))


@pytest.mark.parametrize(
    ("tags", "chips"),
    [
        (["A2"], CHIPS[2:]),
        (["910A"], CHIPS[:2]),
        (["A2", "910A"], ()),
        (["A1"], CHIPS),
        (["A3"], CHIPS),
        (["since the move to A2"], CHIPS),
        (["Linux "], CHIPS),
        (["linux", "910A"], CHIPS[:2]),
        (["win", "rocm", "xpu", "dynamo", "nonsense"], ()),
    ],
)
def test_tags_are_read_as_torch_npu_and_upstream_read_them(tmp_path, tags, chips):
    key = "test_x (__main__.T)"
    assert tuple(c for c in CHIPS if disabled(tmp_path, key, tags, "T::test_x", chip=c)) == chips


def test_files_may_be_named_as_run_test_names_them(tmp_path):
    lists = lists_of(tmp_path, {
        "a.yml": "whitelist: [nn/test_a, test_ops, old/test_d]\nblacklist: [old/test_d]\n",
        "a.json": '["nn/test_a::T::test_x", "test_ops"]',
    })  # fmt: skip
    assert listed_files(lists, FILES) == ["test/nn/test_a.py", "test/test_ops.py"]
    assert expectations.unmatched_paths(lists, FILES) == []
    tests = [f"{path}::T::test_{name}" for path in FILES[::2] for name in "xy"]
    found = Expectations(lists, load_profile("npu"), "").find
    assert [bool(found(test)) for test in tests] == [True, False, True, True]


def test_upstreams_platforms_hold_where_they_do_for_upstream(tmp_path, monkeypatch):
    key = "test_x (__main__.T)"
    assert disabled(tmp_path, key, ["xpu"], "T::test_x", "xpu", "")
    assert not disabled(tmp_path, key, ["A2"], "T::test_x", "cpu", "")
    monkeypatch.setenv("PYTORCH_TEST_WITH_INDUCTOR", "1")
    assert disabled(tmp_path, key, ["dynamo"], "T::test_x")


@pytest.mark.parametrize(
    ("key", "test", "matches"),
    [
        ("test_x (__main__.T)", "TNPU::test_x_npu_float32", True),
        ("test_x (__main__.T)", "TOther::test_x_int8", True),
        ("test_x_mode (__main__.TPRIVATEUSE1)", "TNPU::test_x_mode_npu_bool", True),
        ("test_x_a b (__main__.T)", "T::test_x_a b", True),
        ("test_x (jit.test_a.T)", "T::test_x", True),
        ("test_x ( main .T)", "Other::test_x", True),
        ("test_x (__main__.T.test_x)", "T::test_x", True),
        ("test_x (__main__.T)", "TNPU::test_x_npu", False),
        ("test_x (__main__.T)", "TNPU::test_x_npu_float8_e5m2", False),
        ("test_x (__main__.TNPU)", "TCPU::test_x_cpu_float32", False),
    ],
)
def test_names_match_as_for_torch_npu(tmp_path, key, test, matches):
    assert disabled(tmp_path, key, [""], test) == matches


CORE = "categories:\n  core:\n    workers: 4\n    files: [test/test_ops.py]\n"


@pytest.mark.parametrize(
    ("text", "chosen"),
    [
        (CORE, [2]),
        (f"{CORE}  others:\n    files: [test/old/test_d.py]", [2, 3]),
        (f"{CORE}    paths: [test/nn/]", [0, 2]),
        (f"{CORE}  others:\n    shards: 1", [0, 2, 3]),
        (f"exclude: [test/old, test/test_ops.py]\n{CORE}  others:\n    shards: 1", [0]),
    ],
)
def test_categories_choose_files(tmp_path, text, chosen):
    assert listed_files(lists_of(tmp_path, {"a.yml": text}), FILES) == [FILES[n] for n in chosen]


COMMON = """\
'''Ours.'''
PYTORCH_TEST_DIR = "../../../../test"
skip_dict = {
    f"{PYTORCH_TEST_DIR}/nn/test_a.py": None,
    "test_ops_xpu.py": (
        # why
        "_JITERATOR_",
        "TestSlow",
    ) + ("test_b[1-2]",),
}
"""


def test_intels_lists_choose_files_and_skip_by_fragment(tmp_path):
    more = "skip_dict = {'test_ops_xpu.py': ('test_one'), 'nn/test_a_xpu.py': ['test_a_xpu.py::']}"
    lists = lists_of(tmp_path, {"skip_list_common.py": COMMON, "windows_skip_dict.py": more})
    assert listed_files(lists, FILES) == [FILES[0], FILES[2]]
    known = Expectations(lists, load_profile("xpu"), "")
    tests = ["T::test_jiterator_x", "TestSlowXPU::test_a", "T::test_b[1-2]", "T::test_one_xpu"]
    assert all(known.find(f"test/test_ops.py::{test}").outcome == "skip" for test in tests[1:])
    assert known.stale(FILES, FILES)[0] == "skip_list_common.py: test_ops_xpu.py: _JITERATOR_"
    assert known.find(f"test/test_ops.py::{tests[0]}")
    assert known.find("test/nn/test_a.py")
    for test in ("test/test_ops.py", "test/test_ops.py::T::test_two", f"{FILES[3]}::{tests[1]}"):
        assert not known.find(test)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.py", "import os\nos.mkdir('ran')\nskip_dict = {}", "line 2: .* without running"),
        ("a.py", "skip_dict = {\n'a.py': tuple(names)}", "line 2: .* without running"),
        ("a.py", "skip_dict = {}\nskip_dict['a.py'] = None", "line 2: .* without running"),
        ("a.py", "skip_dict = {\nf'{DIR}/a.py': None}", "line 2: .* without running"),
        ("a.py", "skip_dict = {'a.py': ['x and y']}", "line 1: 'x and y' is no part"),
        ("a.py", "skipdict = {}", "line 1: .* Did you mean skip_dict"),
        ("a.py", "a = 'x'\n" + "a = a + a\n" * 99, "line 18: .* limit"),
        ("a.py", "skip_dict = {", "not valid Python: line 1"),
        ("a.py", "", "defines no skip_dict"),
        ("a.yml", f"{CORE}    files: []", "line 5: 'files' comes twice"),
        ("a.yml", "categories:\n  core:\n    workers: 1", "line 1: no category has files"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_line(tmp_path, monkeypatch, name, text, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TorchgraftError, match=f"{name}: .*{cause}"):
        lists_of(tmp_path, {name: text})
    assert not (tmp_path / "ran").exists()


OWN = "[[expect]]\ntests = 'test'\nreason = 'x'\n"


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.json", '{"a.py": "x",\n"b.py": {},\n"a.py": "y"}', "line 3: 'a.py' comes twice"),
        ("a.jsonl", '{"nodeid": "a.py", "nodeid": "b.py"}', "line 1: 'nodeid' comes twice"),
        ("a.json", '{\n"t (a.T)": ["", ["linxu"]]}', "line 2: 'linxu' .* mean linux"),
        ("a.json", '{"a.py": {\n"reson": ""}}', "line 2: .*'reson' .* mean reason"),
        ("a.json", '{\n"test_x": ["", []]}', "line 2: 'test_x' names no class"),
        ("a.toml", f"{OWN}chip = '910B'", r"line 4: '910B' .* A2 \(Ascend910B1 or"),
        ("a.toml", f"{OWN}backend = 'nup'", "line 4: .*'nup'. Did you mean npu"),
        ("a.yml", "categories:\n a:\n  files: [nn]\n  path: [b]", "line 4: .* mean paths"),
        ("a.yml", "exclude:\n- nn\n- test/test_opss.py", "line 3: .* mean test/test_ops.py"),
        ("a.yml", CORE, "line 3: .* no effect here: workers"),
        ("a.py", "skip_dict = {\n'test_ops_xpu': None}", "line 2: .* mean test/test_ops.py"),
        ("a.py", "skip_dict = {'nn': None,\n'nn': None}", "line 2: 'nn' comes twice"),
        ("a.py", "skip_dict = {'nn': (\n'a'\n'b',)}", "line 2: .* comma missing"),
    ],
)
def test_what_has_no_effect_gets_one_warning(tmp_path, name, text, said):
    lists = read_lists([write(tmp_path, {name: text}) / name], load_profile("npu"), {"npu"})
    (warning,) = [*lists.warnings, *expectations.unmatched_paths(lists, FILES)]
    assert re.search(f"{name}: .*{said}", warning)


def test_spaces_around_a_backend_or_a_chip_do_not_count(tmp_path):
    lists = lists_of(tmp_path, {"a.toml": f"{OWN}backend = 'npu '\nchip = [' a2']"})
    assert Expectations(lists, load_profile("npu"), "Ascend910B1").find("test/a.py::T::test_x")


def test_upgrade_follows_moved_files_in_vendors_lists(tmp_path):
    a, ops = "def test_a():\n    return 'first'\n", "def test_b():\n    return 'second'\n"
    write(tmp_path / "old", {"test/nn/test_a.py": a, "test/test_ops.py": ops})
    write(tmp_path / "new", {"test/nn/test_b.py": a, "test/ops/test_all.py": ops})
    files = {"skip_list.py": COMMON, "a.yml": "categories:\n a:\n  files:\n  - test/test_ops.py\n"}
    given = [write(tmp_path, files) / name for name in files]
    renames = Renames(tmp_path / "old", tmp_path / "new")
    followed = carry_lists(renames, None, None, given, tmp_path / "out")
    assert not followed.unmatched
    write(tmp_path / "out", followed.for_new_set)
    wanted = COMMON.replace("nn/test_a", "nn/test_b").replace("test_ops_xpu", "ops/test_all_xpu")
    assert (tmp_path / "out/skip_list.py").read_text() == wanted
    assert read_lists([tmp_path / "out/a.yml"]).whitelist == ["test/ops/test_all.py"]
