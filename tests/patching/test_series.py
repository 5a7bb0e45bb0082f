"""A queue of patches as quilt keeps it, through every verb."""

import shutil
import subprocess

import pytest

from support import as_json, git, program, snapshot, torchgraft, write
from torchgraft.patching.diffs.names import at_usual_level
from torchgraft.patching.diffs.writer import make_diffs
from torchgraft.patching.folder import in_natural_order

A, B = "test/test_a.py", "test/test_b.py"
KERNEL = "--- a/aten/add.cpp\n+++ b/aten/add.cpp\n@@ -1,3 +1,3 @@\n {\n-  a + b;\n+  b + a;\n }\n"
LOGO = (
    "diff --git a/docs/logo.png b/docs/logo.png\nindex 1111111..2222222 100644\n"
    "GIT binary patch\nliteral 3\nKcmZQzWMTjS00961\n\nliteral 3\nKcmZQzWMTjS00962\n\n"
)
MAIL = (
    f"From {'1' * 40} Mon Sep 17 00:00:00 2001\nFrom: A <a@example.invalid>\nSubject: Both\n\n---\n"
)
SERIES = (
    "# Ours.\nsecond.patch\n#retired.patch\nfirst -p0 # no prefix\n\nkernel.patch\nboth.patch\n"
)
FOLDERS = ("--upstream", "old", "--patches", "p", "--out", "tree")
IN_PLACE = ("upgrade", "--from", "old", "--to", "new", "--patches", "p", "--in-place")


def module(size=1, last=1, top=""):
    others = "".join(f"def test_{n}():\n    assert {n}\n\n\n" for n in range(1, 5))
    return f"{top}def test_size():\n    assert {size}\n\n\n{others}def test_last():\n    assert {last}\n"


def diff(path, old, new):
    return make_diffs({path: (old.encode(), new.encode())})[path]


@pytest.fixture
def queue(tmp_path):
    """`first` lies on `second.patch`, and `both.patch` changes C++, a picture and a test."""
    without_prefix = diff(A, module(2), module(3)).replace(b"a/test", b"test").replace(b"b/t", b"t")
    files = {f"{release}/{path}": module() for release in ("old", "new") for path in (A, B)}
    patches = {
        "p/second.patch": diff(A, module(), module(2)),
        "p/first": without_prefix,
        "p/retired.patch": diff(B, module(), module(9)),
        "p/kernel.patch": KERNEL,
        "p/both.patch": (MAIL + KERNEL.replace("add", "sub") + LOGO).encode()
        + diff(B, module(), module(last=2)),
        "p/series": SERIES,
    }
    return write(tmp_path, files | patches)


def statuses(report):
    return [(file["patch"], file["status"]) for file in report["files"]]


def pushed_by_quilt(root, upstream, series="p/series"):
    """What quilt makes of the tests, in a checkout that has the C++ too."""
    tree = shutil.copytree(root / upstream, root / "quilted")
    write(tree, {f"aten/{name}.cpp": "{\n  a + b;\n}\n" for name in ("add", "sub")})
    both = root / "p/both.patch"
    both.write_bytes(both.read_bytes().replace(LOGO.encode(), b""))  # `patch` takes no binary
    settings = {"QUILT_PATCHES": root / "p", "QUILT_SERIES": root / series, "PATH": "/usr/bin:/bin"}
    command = [program("quilt"), "--quiltrc=-", "push", "-a", "--fuzz=0"]
    subprocess.run(command, cwd=tree, env=settings, check=True, capture_output=True)
    return [(tree / path).read_text() for path in (A, B)]


def test_a_series_chooses_and_orders_the_patches(queue):
    report = as_json("apply", *FOLDERS, "--strict", cwd=queue)
    assert statuses(report) == [
        *(("second.patch", "applied"), ("first", "applied"), ("kernel.patch", "outside")),
        *(("both.patch", "outside"), ("both.patch", "outside"), ("both.patch", "applied")),
    ]
    adapted = [(queue / "tree" / path).read_text() for path in (A, B)]
    assert adapted == pushed_by_quilt(queue, "old") == [module(3), module(last=2)]


def test_a_series_as_windows_saves_it_is_the_same(queue):
    plain = as_json("apply", *FOLDERS, cwd=queue)
    write(queue, {"p/series": SERIES.replace("\n", " \r\n").rstrip().encode("utf-8-sig")})
    assert as_json("apply", *FOLDERS, cwd=queue) == plain


@pytest.mark.parametrize(
    ("series", "status", "said"),
    [
        ("second.patch\nsecond.patch\n", 2, "series: line 2: second.patch is listed twice"),
        ("second.patch -R\n", 2, "series: line 1: cannot read '-R'"),
        ("../second.patch\n", 2, "is not in the folder of patches"),
        ("secnd.patch\n", 1, "no such file. Did you mean second.patch"),
        ("second.patch\n", 0, "the series does not name both.patch, nor 2 more"),
    ],
)
def test_a_mistake_in_a_series_is_named(queue, series, status, said):
    done = torchgraft("apply", *FOLDERS, cwd=write(queue, {"p/series": series}), status=status)
    assert said in done.stdout + done.stderr


def test_names_sort_as_people_number_them():
    names = ["a-b.patch", "a.patch", "a1.patch", "a_b.patch", "patch2", "patch10", "x/9", "x/010"]
    assert sorted(set(names), key=in_natural_order) == names


def test_any_level_is_read_as_the_usual_one():
    deep = KERNEL.replace("a/aten", "/home/me/aten").replace("b/aten", "/home/you/aten")
    assert at_usual_level(deep.encode(), 3) == KERNEL.encode()


@pytest.mark.parametrize(
    ("held", "path", "status"),
    [
        ("", "test/test_c.py", "failed"),
        ("", "CMakeLists.txt", "outside"),
        ("", "torch/nn/init.py", "outside"),
        ("torch/__init__.py", "torch/nn/init.py", "failed"),
        ("torch/__init__.py", "torch/csrc/a.cpp", "outside"),
        ("tools/a.py", "tools/b.py", "outside"),
        ("c10/a.cpp", "c10/b.cpp", "failed"),
        ("setup.py", "aten/add.cpp", "failed"),
        ("setup.py", "third_party/gloo/a.cpp", "outside"),
    ],
)
def test_only_a_file_that_should_be_there_is_missed(tmp_path, held, path, status):
    write(
        tmp_path,
        {f"old/{held or A}": "", f"old/{B}": "", "p/x.patch": KERNEL.replace("aten/add.cpp", path)},
    )
    (tmp_path / "old/third_party/gloo").mkdir(parents=True)
    report = as_json("apply", *FOLDERS, cwd=tmp_path, status=int(status == "failed"))
    assert statuses(report) == [("x.patch", status)]


def test_in_a_whole_checkout_cpp_is_applied_and_merged(queue):
    write(
        queue,
        {"old/aten/add.cpp": "{\n  a + b;\n}\n", "new/aten/add.cpp": "// add\n{\n  a + b;\n}\n"},
    )
    write(queue, {"p/series": "kernel.patch\n"})
    assert statuses(as_json(*IN_PLACE, cwd=queue)) == [("kernel.patch", "carried")]
    torchgraft("apply", "--upstream", "new", *FOLDERS[2:], "--strict", cwd=queue)
    assert (queue / "tree/aten/add.cpp").read_text() == "// add\n{\n  b + a;\n}\n"


@pytest.mark.parametrize("given", [["p"], ["p/first"], ["--diff", "HEAD~"]])
def test_review_sees_a_patch_on_those_before_it(queue, given):
    git(queue, "init")
    git(queue, "add", "p/series", "p/second.patch")
    git(queue, "commit", "-m", "Begin")
    git(queue, "add", "p/first")
    git(queue, "commit", "-m", "Go on")
    report = as_json("review", *given, "--upstream", "old", cwd=queue)
    assert report["files"] == (4 if given == ["p"] else 1)
    assert not [each for each in report["findings"] if each["check"] == "broken-patch"]


def test_fuzz_is_no_fault_in_a_series(queue):
    program("patch")
    write(queue, {"p/second.patch": diff(A, module(), module(2)).replace(b"test_1", b"test_0")})
    review = ("review", "p/second.patch", "--upstream", "old")
    assert "broken-patch" not in torchgraft(*review, cwd=queue).stdout
    (queue / "p/series").unlink()
    assert "`git apply`" in torchgraft(*review, cwd=queue).stdout


def test_one_stale_patch_among_many_is_a_conflict_of_its_own(queue):
    write(queue, {f"p/{n}.patch": KERNEL for n in range(20)} | {"p/stale": diff(B, "x\n", "y\n")})
    write(queue, {"p/series": "stale\n" + "".join(f"{n}.patch\n" for n in range(20))})
    assert as_json(*IN_PLACE, cwd=queue, status=1)["counts"]["conflict"] == 1
    write(queue, {"p/stale.conflict": ""})
    torchgraft("upgrade", "--continue", cwd=queue)
    assert (queue / "p/series").read_text().startswith("# stale  # left out: obsolete in new\n0.p")


def test_review_finds_the_patch_below_without_a_series(queue):
    write(
        queue,
        {"q/2.patch": diff(A, module(), module(2)), "q/10.patch": diff(A, module(2), module(3))},
    )
    assert (
        "broken-patch"
        not in torchgraft("review", "q/10.patch", "--upstream", "old", cwd=queue).stdout
    )


def test_an_upgrade_leaves_what_still_fits(queue):
    before = snapshot(queue / "p")
    write(queue, {f"new/{A}": module(last=5)})
    assert statuses(as_json(*IN_PLACE, cwd=queue)) == [
        *(("second.patch", "carried"), ("first", "carried")),
        *(("kernel.patch", "outside"), ("both.patch", "carried")),
    ]
    assert snapshot(queue / "p").items() >= before.items()


@pytest.mark.parametrize("out", [["--in-place"], ["--out", "q"]])
def test_an_upgrade_keeps_the_series_true(queue, out):
    top = "import os\n\n\n"
    write(queue, {f"new/{A}": module(2, top=top), f"new/{B}": module(top=top)})
    torchgraft(*IN_PLACE[:-1], *out, cwd=queue)
    if "q" in out:
        shutil.rmtree(queue / "p")
        (queue / "q").rename(queue / "p")
    turned_off = "# second.patch  # left out: obsolete in new"
    assert (queue / "p/series").read_text() == SERIES.replace("second.patch", turned_off).replace(
        " -p0", ""
    )
    assert (
        (queue / "p/both.patch").read_text().startswith(MAIL + KERNEL.replace("add", "sub") + LOGO)
    )
    assert pushed_by_quilt(queue, "new") == [module(3, top=top), module(last=2, top=top)]


def test_a_patch_in_conflict_keeps_its_place(queue):
    write(queue, {f"new/{B}": module(last=7)})
    torchgraft(*IN_PLACE, cwd=queue, status=1)
    report = as_json("apply", "--upstream", "new", *FOLDERS[2:], cwd=queue, status=1)
    assert report["open_conflicts"] == [B]
    assert "failed" not in dict(statuses(report)).values()
    write(queue, {f"p/{B}.conflict": module(last=8)})
    torchgraft("upgrade", "--continue", cwd=queue)
    assert (queue / "p/series").read_text() == SERIES
    assert pushed_by_quilt(queue, "new") == [module(3), module(last=8)]


def test_a_folder_that_releases_share_loses_nothing(queue):
    (queue / "p/series").rename(queue / "list")
    write(queue, {"p/of-another-release.patch": KERNEL, f"new/{A}": module(2)})
    write(queue, {f"new/{B}": module().replace("def test_last", "@slow\ndef test_last")})
    before = snapshot(queue / "p")
    torchgraft(*IN_PLACE, "--series", "list", cwd=queue)
    assert snapshot(queue / "p").items() >= before.items()
    assert (queue / "list").read_text().endswith("\nkernel.patch\nboth-new.patch\n")
    torchgraft(
        "apply", "--upstream", "new", *FOLDERS[2:], "--series", "list", "--strict", cwd=queue
    )


def edited(queue, text, *flags, status=0):
    torchgraft("apply", *FOLDERS, cwd=queue)
    before = snapshot(write(queue, {f"tree/{A}": text}) / "p")
    said = torchgraft("refresh", *FOLDERS, *flags, cwd=queue, status=status).stdout
    return {name for name, each in snapshot(queue / "p").items() if before.get(name) != each}, said


@pytest.mark.parametrize(
    ("flags", "changed"),
    [
        ([], {"first", "series"}),
        (["--patch", "second.patch"], {"second.patch"}),
        (["--patch", "p/kernel.patch"], {"kernel.patch"}),
        (["--patch", "mine.patch", "-m", "why"], {"mine.patch", "series"}),
    ],
)
def test_an_edit_goes_into_the_patch_that_is_named(queue, flags, changed):
    assert edited(queue, module(3, last=4), *flags)[0] == changed
    assert pushed_by_quilt(queue, "old")[0] == module(3, last=4)
    assert (queue / "quilted/aten/add.cpp").read_text() == "{\n  b + a;\n}\n"


def test_in_a_whole_checkout_cpp_is_edited_like_a_test(queue):
    write(queue, {"old/setup.py": "", "old/aten/mul.cpp": "a * b;\n", "p/series": "second.patch\n"})
    torchgraft("edit", "aten/mul.cpp", "--no-editor", *FOLDERS, cwd=queue)
    (queue / "tree/aten/mul.cpp").write_text("b * a;\n")
    torchgraft("refresh", *FOLDERS, "--patch", "mul.patch", cwd=queue)
    assert "-a * b;\n+b * a;\n" in (queue / "p/mul.patch").read_text()
    refused = torchgraft("edit", "../p/series", "--no-editor", *FOLDERS, cwd=queue, status=2)
    assert "name a file under" in refused.stderr


def test_an_edit_that_a_later_patch_would_undo_is_refused(queue):
    changed, said = edited(queue, module(4), "--patch", "second.patch", status=1)
    assert not changed
    assert "a later patch changes the same lines" in said


def test_the_rules_add_their_patches_to_the_series_and_take_them_out(queue):
    write(
        queue,
        {"old/test/test_c.py": "import torch\n\ndef test_c():\n    assert torch.ones(1).cuda()\n"},
    )
    torchgraft("adapt", "test/test_c.py", *FOLDERS[:4], cwd=queue)
    assert (queue / "p/series").read_text() == SERIES + "test/test_c.py.patch\n"
    torchgraft("adapt", "--undo", "test/test_c.py", *FOLDERS[:4], cwd=queue)
    assert (queue / "p/series").read_text() == SERIES


def test_a_run_follows_a_change_of_the_named_series(queue, python):
    (queue / "p/series").rename(queue / "list")
    torchgraft("apply", *FOLDERS, "--series", "list", cwd=queue)
    write(queue, {"list": "second.patch\nkernel.patch\n"})
    torchgraft("run", "--tree", "tree", "--python", python, "--backend", "cpu", A, cwd=queue)
    assert (queue / "tree" / A).read_text() == module(2)
