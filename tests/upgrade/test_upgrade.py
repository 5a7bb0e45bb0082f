import itertools
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import as_json, git, killed_at, snapshot, torchgraft, write
from torchgraft.adapt.editing.refresh import take_edits
from torchgraft.adapt.patches import adapt_patches
from torchgraft.patching.apply import apply_patches
from torchgraft.patching.diffs.writer import make_diffs
from torchgraft.upgrade.patches import upgrade_patches
from torchgraft.workspace.places import find_places

ARGUMENTS = ("upgrade", "--from", "old", "--to", "new", "--patches", "patches", "--out", "out")


def module(name, value=1):
    return "".join(
        f"def test_{name}_{n}():\n    assert len('{name}{n}') > {value if n == 2 else 0}\n\n\n"
        for n in range(5)
    )


def patch(path, old, new):
    return make_diffs({path: (old.encode(), new.encode())})[path]


@pytest.fixture
def releases(tmp_path):
    old = {name: module(name) for name in ("same", "renamed", "gone", "done", "clash")}
    new = {
        "same": old["same"],
        "moved": old["renamed"],
        "done": module("done", 2),
        "clash": module("clash", 3),
    }
    for folder, files in (("old", old), ("new", new)):
        write(tmp_path / folder, {f"test/test_{name}.py": text for name, text in files.items()})
    patches = {
        f"test/test_{name}.patch": patch(f"test/test_{name}.py", text, module(name, 2))
        for name, text in old.items()
    }
    write(tmp_path / "patches", patches)
    return tmp_path


def statuses(report):
    return {file["path"][10:-3]: file["status"] for file in report["files"]}


def test_each_patch_gets_its_status_and_the_old_set_stays(releases):
    before = snapshot(releases / "patches")
    report = as_json(*ARGUMENTS, cwd=releases, status=1)
    assert statuses(report) == {
        "same": "carried",
        "renamed": "carried",
        "gone": "gone",
        "done": "obsolete",
        "clash": "conflict",
    }
    assert "test/test_moved.py" in [file["new_path"] for file in report["files"]]
    assert snapshot(releases / "patches") == before
    for name in ("same", "moved"):
        git(releases / "new", "apply", "--check", releases / f"out/test/test_{name}.patch")
    assert (
        "| conflict | 1 |"
        in torchgraft(*ARGUMENTS, "--format", "markdown", cwd=releases, status=1).stdout
    )


def test_a_conflict_is_resolved_once_for_all_releases(releases):
    torchgraft(*ARGUMENTS, cwd=releases, status=1)
    conflict = releases / "out/test/test_clash.py.conflict"
    assert "<<<<<<< the patch removes 1 line and adds 1 line" in conflict.read_text()
    conflict.write_text(conflict.read_text() + "# half done\n")
    torchgraft("upgrade", "--continue", cwd=releases, status=1)
    assert conflict.read_text().endswith("# half done\n")
    conflict.write_text(module("clash", 4))
    assert statuses(as_json("upgrade", "--continue", cwd=releases))["clash"] == "carried"
    assert not conflict.exists()

    shutil.copytree(releases / "new", releases / "newer")
    write(releases, {"newer/test/test_clash.py": "import os\n" + module("clash", 3)})
    torchgraft(
        "upgrade",
        "--from",
        "old",
        "--to",
        "new",
        "--to",
        "newer",
        "--patches",
        "patches",
        "--out",
        "both",
        cwd=releases,
    )
    assert (
        "+    assert len('clash2') > 4"
        in (releases / "both/newer/test/test_clash.patch").read_text()
    )


def test_other_work_in_the_new_set_is_not_overwritten(releases):
    write(releases, {"out/test/test_same.patch": "mine"})
    assert statuses(as_json(*ARGUMENTS, cwd=releases, status=1))["same"] == "conflict"
    assert (releases / "out/test/test_same.patch").read_text() == "mine"


def test_an_edit_follows_its_test_into_another_file(tmp_path):
    mover = "def test_mover():\n    values = [1, 2, 3]\n    assert sum(values) == 6\n"
    old = module("a") + mover
    write(tmp_path, {"old/test/test_a.py": old, "old/test/test_b.py": f"import os\n{module('b')}"})
    write(
        tmp_path,
        {
            "new/test/test_a.py": module("a"),
            "new/test/test_b.py": f"import os\n{module('b')}{mover}",
        },
    )
    edited = "import math\n" + old.replace("sum(", "math.fsum(")
    write(tmp_path, {"patches/a.patch": patch("test/test_a.py", old, edited)})
    torchgraft(*ARGUMENTS, cwd=tmp_path)
    git(tmp_path / "new", "apply", tmp_path / "out/a.patch")
    text = (tmp_path / "new/test/test_b.py").read_text()
    assert "import math" in text
    assert "math.fsum(values)" in text


@pytest.mark.parametrize(
    ("edit", "listed"),
    [
        ("x.npu()", ["y.cuda()"]),
        ("x.to(device)", ["y.cuda()"]),
        ("x.cuda().float()", []),
        ("pass", []),
    ],
)
def test_new_cuda_lines_are_listed_where_a_patch_adapts_to_a_device(releases, edit, listed):
    old = "def test_old(x):\n    x.cuda()\n" + module("same")
    write(releases, {
        "old/test/test_same.py": old,
        "new/test/test_same.py": old + "def test_new(y):\n    y.cuda()\n",
        "patches/test/test_same.patch": patch("test/test_same.py", old, old.replace("x.cuda()", edit)),
    })  # fmt: skip
    sites = as_json(*ARGUMENTS, cwd=releases, status=1)["new_cuda_sites"]
    assert [site["code"] for site in sites] == listed


def test_names_as_run_test_takes_them_follow_renames(releases):
    write(releases, {"a.yml": "whitelist:\n  - test_renamed\n  - test_same\n"})
    as_json(*ARGUMENTS, "--expectations", "a.yml", cwd=releases, status=1)
    assert (releases / "out/a.yml").read_text() == "whitelist:\n  - test_moved\n  - test_same\n"


def test_expectations_and_adapters_follow_renames(sample):
    tests = [
        "test/test_scaling.py::TestScaling::test_gradient",
        "test/test_rounding.py::TestRoundingNPU::test_halves_go_to_even_npu_float64",
        "test/test_lost.py::TestLost::test_a",
    ]
    write(sample, {
        "expectations/sample-1.toml": f"# ours\n[[expect]]\nreason = 'why'\ntests = {tests}\n",
        "adapters/sample.toml": "[[adapt]]\nreleases = ['sample-1']\ntests = ['test/test_rounding.py']\n",
        "disabled.json": '{"test_gradient (__main__.TestScaling)": ["", []]}',
    })  # fmt: skip
    torchgraft("adapt", cwd=sample)
    report = as_json("upgrade", "--to", "sample-2", "--expectations", "disabled.json", cwd=sample)
    text = (sample / "expectations/sample-2.toml").read_text()
    assert text.startswith("# ours")
    assert "TestScaling::test_weight_gradient" in text
    assert (
        "test/test_rounding_modes.py::TestRoundingNPU::test_halves_go_to_even_npu_float64" in text
    )
    assert report["unmatched_entries"] == [f"sample-1.toml: {tests[2]}"]
    assert "test_weight_gradient (" in (sample / "patches/sample-2/disabled.json").read_text()
    assert "test_rounding_modes.py" in (sample / "adapters/sample-2.toml").read_text()
    torchgraft("adapt", "--check", "--release", "sample-2", cwd=sample)


LINE = st.sampled_from(
    ["    x.cuda()\n", "    y = 1\n", "    # note\n", "\n", "    torch.cuda.CUDAGraph()\n"]
)


@settings(max_examples=15)
@given(st.lists(LINE, max_size=6), st.lists(LINE, min_size=1, max_size=3), st.booleans())
def test_an_upgrade_to_the_same_release_gives_the_same_tree(tmp_path_factory, body, added, by_rule):
    root = tmp_path_factory.mktemp("same")
    source = "import torch\ndef test_a(x):\n    pass\n" + "".join(body)
    write(root, {"up/test/test_a.py": source})
    old, new = (
        find_places("2.8", root / "up", root / name, root / f"{name}-tree")
        for name in ("old", "new")
    )
    if by_rule:
        adapt_patches(old)
        apply_patches(old.upstream, old.patches, old.tree)
        file = old.tree / "test/test_a.py"
        file.write_text(file.read_text() + "".join(added))
        take_edits(old)
    else:
        write(old.patches, {"a.patch": patch("test/test_a.py", source, source + "".join(added))})
    assert upgrade_patches(old, new).ok
    for places in (old, new):
        apply_patches(places.upstream, places.patches, places.tree)
    assert snapshot(old.tree / "test") == snapshot(new.tree / "test")


@pytest.mark.parametrize("verb", ["apply", "refresh", "upgrade"])
def test_a_kill_at_any_point_loses_nothing(tmp_path, verb):
    source = "import torch\n\n\ndef test_a(x):\n    x.cuda()\n"
    write(
        tmp_path,
        {"start/old/test/test_a.py": source, "start/new/test/test_a.py": f"# new\n{source}"},
    )

    def places(root):
        return find_places("2.8", root / "old", root / "patches", root / "tree"), find_places(
            "2.8", root / "new", root / "out", root / "new-tree"
        )

    def steps(root):
        old, new = places(root)
        return {
            "apply": lambda: apply_patches(old.upstream, old.patches, old.tree),
            "refresh": lambda: take_edits(old, reason="mine"),
            "upgrade": lambda: upgrade_patches(old, new),
            "check": lambda: apply_patches(new.upstream, new.patches, new.tree),
        }

    start = tmp_path / "start"
    adapt_patches(places(start)[0])
    steps(start)["apply"]()
    (start / "tree/test/test_a.py").write_text(
        (start / "tree/test/test_a.py").read_text() + "# mine\n"
    )
    write(start, {"old/test/test_b.py": "b = 1\n"})
    if verb == "upgrade":
        steps(start)["refresh"]()
    for step in itertools.count():
        root = shutil.copytree(start, tmp_path / str(step))
        was_killed = killed_at(step, steps(root)[verb])
        for again in steps(root).values():
            again()
        assert (
            (root / "new-tree/test/test_a.py").read_text().endswith("x.to(device_type)\n# mine\n")
        )
        assert (root / "out/.edits/test/test_a.py.edit").read_text().count("# reason: mine") == 1
        if not was_killed:
            break
    assert step > 1


CLASH = "out/test/test_clash.py.conflict"


def test_an_open_conflict_is_told_when_the_set_is_applied(releases):
    torchgraft(*ARGUMENTS, cwd=releases, status=1)
    folders = ("--upstream", "new", "--patches", "out", "--out", "t")
    report = as_json("apply", *folders, cwd=releases, status=1)
    assert report["open_conflicts"] == ["test/test_clash.py"]


def test_an_emptied_conflict_file_is_no_resolution(releases):
    torchgraft(*ARGUMENTS, cwd=releases, status=1)
    write(releases, {CLASH: ""})
    torchgraft(*ARGUMENTS, cwd=releases, status=2)
    assert not (releases / "out/test/test_clash.patch").exists()


def test_a_resolution_saved_on_windows_keeps_upstreams_line_ends(releases):
    torchgraft(*ARGUMENTS, cwd=releases, status=1)
    write(releases, {CLASH: module("clash", 4).replace("\n", "\r\n").encode("utf-8-sig")})
    torchgraft(*ARGUMENTS, cwd=releases)
    expected = patch("test/test_clash.py", module("clash", 3), module("clash", 4))
    assert (releases / "out/test/test_clash.patch").read_bytes() == expected


def test_a_conflict_that_changed_is_asked_anew_and_the_old_answer_is_kept(releases):
    torchgraft(*ARGUMENTS, cwd=releases, status=1)
    changed = patch("test/test_clash.py", module("clash"), module("clash", 5))
    write(releases, {CLASH: module("clash", 4), "patches/test/test_clash.patch": changed})
    torchgraft(*ARGUMENTS, cwd=releases, status=1)
    assert "> 5" in (releases / CLASH).read_text()
    assert (releases / f"{CLASH}.earlier").read_text() == module("clash", 4)


IN_PLACE = ("upgrade", "--from", "old", "--to", "new", "--patches", "ours", "--in-place")


@pytest.fixture
def conflicting(tmp_path):
    old = "LIMIT = 1\n\n\ndef test_a():\n    assert 0 < LIMIT\n"
    files = {
        "old/test/test_a.py": old,
        "new/test/test_a.py": "def test_a():\n    assert 0 < 1\n",
        "ours/a.patch": patch("test/test_a.py", old, old.replace("0 <", "0 + LIMIT <=")),
    }
    return write(tmp_path, files)


def test_in_place_moves_nothing_of_a_set_that_is_for_another_release(conflicting):
    before = snapshot(conflicting)
    swapped = [{"old": "new", "new": "old"}.get(word, word) for word in IN_PLACE]
    assert "Nothing was moved" in torchgraft(*swapped, cwd=conflicting, status=2).stderr
    assert snapshot(conflicting) == before


def test_in_place_goes_on_after_the_old_set_is_back_and_tells_of_a_bad_resolution(conflicting):
    original = snapshot(conflicting / "ours")
    torchgraft(*IN_PLACE, cwd=conflicting, status=1)
    write(conflicting / "ours", original)
    write(
        conflicting / "ours", {"test/test_a.py.conflict": "def test_a():\n    assert 0 < LIMIT\n"}
    )
    assert "USES LIMIT" in torchgraft("upgrade", "--continue", cwd=conflicting).stdout


def test_in_place_keeps_the_list_when_a_resolution_is_refused(conflicting):
    write(conflicting, {"ours/skips.json": '["test/test_a.py"]'})
    torchgraft(*IN_PLACE, "--expectations", "ours/skips.json", cwd=conflicting, status=1)
    before = snapshot(write(conflicting / "ours", {"test/test_a.py.conflict": "def test_a(:\n"}))
    torchgraft("upgrade", "--continue", cwd=conflicting, status=2)
    assert snapshot(conflicting / "ours") == before


def in_place(releases):
    """Leaves one conflict open in `ours`."""
    (releases / "patches").rename(releases / "ours")
    original = snapshot(releases / "ours")
    # One that both releases have under one name, in another form.
    write(releases, {"new/test/test_same.py": "import os\n" + module("same")})
    torchgraft(*IN_PLACE, cwd=releases, status=1)
    return original


def test_a_conflict_stays_open_when_git_cleans_its_file_away(releases):
    in_place(releases)
    (releases / "ours/test/test_clash.py.conflict").unlink()
    said = torchgraft("status", "--upstream", "new", "--patches", "ours", cwd=releases, status=1)
    assert "test_clash.py: its conflict file is gone" in said.stdout
    torchgraft("upgrade", "--continue", cwd=releases, status=1)
    assert (releases / "ours/test/test_clash.py.conflict").exists()


def test_another_branch_has_no_conflict_and_is_not_written_over(releases):
    original = in_place(releases)
    shutil.rmtree(releases / "ours/test")
    before = snapshot(write(releases / "ours", original))
    torchgraft("status", "--upstream", "old", "--patches", "ours", cwd=releases)
    assert "old patch again" in torchgraft("upgrade", "--continue", cwd=releases, status=2).stderr
    assert snapshot(releases / "ours") == before


def test_an_edit_of_a_carried_patch_stays_when_the_upgrade_goes_on(releases):
    in_place(releases)
    folders = ("--upstream", "new", "--patches", "ours", "--out", "tree")
    torchgraft("apply", *folders, cwd=releases, status=1)
    with (releases / "tree/test/test_same.py").open("a") as file:
        file.write("# mine\n")
    torchgraft("refresh", *folders, cwd=releases)
    write(releases, {"ours/test/test_clash.py.conflict": module("clash", 4)})
    for _ in range(2):
        torchgraft("upgrade", "--continue", cwd=releases)
        assert "+# mine" in (releases / "ours/test/test_same.patch").read_text()


def test_a_copy_goes_on_by_itself_once_it_has_the_record(releases):
    in_place(releases)
    before, go_on = snapshot(releases / "ours"), ("upgrade", "--continue", "--out", "clone")
    shutil.copytree(releases / "ours/test", releases / "clone/test")
    write(releases, {"clone/test/test_clash.py.conflict": module("clash", 4)})
    assert "Copy .upgrade/" in torchgraft(*go_on, cwd=releases, status=2).stderr
    shutil.copytree(releases / "ours/.upgrade", releases / "clone/.upgrade")
    torchgraft(*go_on, cwd=releases)
    assert "> 4" in (releases / "clone/test/test_clash.patch").read_text()
    assert snapshot(releases / "ours") == before


def test_a_resolution_with_a_comment_in_gbk_is_refused(releases):
    torchgraft(*ARGUMENTS, cwd=releases, status=1)
    write(releases, {CLASH: f"# 中文\n{module('clash', 4)}".encode("gbk")})
    assert "line 1 is not UTF-8" in torchgraft(*ARGUMENTS, cwd=releases, status=2).stderr
