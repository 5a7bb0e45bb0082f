import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import as_json, git, program, snapshot, torchgraft, write
from torchgraft.errors import TorchgraftError
from torchgraft.patching.apply import apply_patches
from torchgraft.patching.diffs.model import PatchError
from torchgraft.patching.diffs.reader import parse_patch
from torchgraft.patching.diffs.writer import make_diffs
from torchgraft.patching.hunks import apply_hunks

OLD = b"".join(b"\n" if n % 5 == 4 else b"line %d\n" % n for n in range(30))
NEW = OLD.replace(b"line 3\n", b"three\n").replace(b"line 26\n", b"line 26\nmore\n")
PATCH = make_diffs({"test/a.py": (OLD, NEW)})["test/a.py"]
HEAD, FIRST, SECOND = (b"@@ -" * bool(n) + part for n, part in enumerate(PATCH.split(b"@@ -")))
LINES = st.lists(
    st.sampled_from(
        [b"a\n", b"b\n", b"\n", b"-- a\n", b"++ b\n", b"c\r\n", b"\x0c\n", b"\xff\n", b"end"]
    ),
    max_size=25,
).map(b"".join)


def applied(tmp_path, patches, files=None, **options):
    write(tmp_path / "up", files or {"test/a.py": OLD})
    write(tmp_path / "patches", patches)
    return apply_patches(tmp_path / "up", tmp_path / "patches", tmp_path / "out", **options)


SAVED = {
    "CRLF": PATCH.replace(b"\n", b"\r\n"),
    "byte order mark": b"\xef\xbb\xbf" + PATCH,
    "UTF-16": PATCH.decode().encode("utf-16"),
    "leading space": PATCH.replace(b"\n \n", b"\n\n"),
    "counts": PATCH.replace(b"@@ -1,7 +1,7", b"@@ -1,5 +1,9"),
    "offset": PATCH.replace(b"@@ -25,", b"@@ -20,"),
    "fuzz": PATCH.replace(b" line 6\n", b" line six\n"),
}
SAVED["no line end"] = PATCH.replace(b" line 28\n \n", b" line 28").replace(
    b"-25,6 +25,7", b"-25,5 +25,6"
)


@pytest.mark.parametrize("kind", SAVED)
def test_each_repair_is_a_warning_and_strict_refuses_it(tmp_path, kind):
    result = applied(tmp_path, {"unlike its target.diff": SAVED[kind]})
    assert (tmp_path / "out/test/a.py").read_bytes() == NEW
    assert any(kind in warning for warning in result.patches[0].warnings)
    assert not applied(tmp_path, {}, strict=True).ok
    assert (tmp_path / "out/test/a.py").read_bytes() == OLD


@pytest.mark.parametrize(
    "patch",
    [
        b"\n\nSome words.\n" + PATCH + b"\n\n",
        HEAD + SECOND + b"\n" + FIRST,
        PATCH.replace(b"a/test", b"test").replace(b"b/test", b"test"),
        b"--- test/a.py.orig\t2026-01-01 10:00:00\n+++ test/a.py\t2026-01-01 10:00:00\n"
        + FIRST
        + SECOND,
        b"--- a/test/a.py\n+++ b/test/a.py\n@@ -4 +4 @@\n-line 3\n+three\n@@ -27,0 +28 @@\n+more\n",
    ],
)
def test_other_forms_of_the_same_patch(tmp_path, patch):
    assert applied(tmp_path, {"a.patch": patch}).ok
    assert (tmp_path / "out/test/a.py").read_bytes() == NEW


def test_a_hunk_that_leaves_out_comments_is_not_dropped():
    hunks = (
        parse_patch(b"--- a/x\n+++ b/x\n@@ -1,3 +1,2 @@\n-@skip\n def f():\n-    a\n+    b\n")
        .files[0]
        .hunks
    )
    patched = apply_hunks(b"@skip\ndef f():\n    # why\n    a\n", hunks)
    assert patched.content == b"def f():\n    # why\n    b\n"
    assert "comments" in patched.warnings[0]


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        (PATCH.replace(b"-line 3", b"-line three"), "hunk 1 does not fit"),
        (PATCH + PATCH.replace(b"a.py", b"b.py"), "test/b.py is not in"),
        (PATCH + PATCH, "applied already"),
        (PATCH.replace(b" line 2\n", b"line 2\n"), "starts with no space"),
        (PATCH[: PATCH.index(b"+three")], "cut off"),
        (FIRST, "no `---` and `+++` lines"),
        (b"", "no diff"),
        (PATCH.replace(b"test/a.py", b"test/../../a.py"), "leaves the tree"),
        (PATCH.replace(b"b/test/a.py", b"/etc/a.py"), "leaves the tree"),
        (b"diff --git a/test/l b/test/l\nnew file mode 120000\n", "link"),
    ],
)
def test_a_patch_applies_whole_or_not_at_all(tmp_path, patch, cause):
    assert cause in applied(tmp_path, {"a.patch": patch}).patches[0].error
    assert (tmp_path / "out/test/a.py").read_bytes() == OLD


def test_a_link_out_of_the_tree_is_not_followed(tmp_path):
    write(tmp_path, {"outside/a.py": OLD, "up/test/b.py": OLD})
    (tmp_path / "up/test/link").symlink_to(tmp_path / "outside")
    result = applied(tmp_path, {"a.patch": PATCH.replace(b"test/a.py", b"test/link/a.py")})
    assert "through a link" in result.patches[0].error
    assert (tmp_path / "outside/a.py").read_bytes() == OLD


def test_mail_with_new_deleted_and_renamed_files_stays_whole_through_refresh(tmp_path):
    before = {"test/a.py": OLD, "test/gone.py": b"x\n", "test/old näme.py": OLD + b"own\n"}
    repository = write(tmp_path / "repository", before)
    for command in (
        ["init"],
        ["add", "."],
        ["commit", "-m", "base"],
        ["rm", "test/gone.py"],
        ["mv", "test/old näme.py", "test/new name.py"],
    ):
        git(repository, *command)
    for number, files in enumerate(
        [{"test/a.py": NEW, "test/empty.py": b""}, {"test/a.py": NEW + b"end", "test/b.py": b"y\n"}]
    ):
        write(repository, files)
        git(repository, "add", ".")
        git(repository, "commit", "-m", f"Step {number}\n\n- a bullet\n+ another")
    mail = git(repository, "format-patch", "--stdout", "-2")
    assert applied(tmp_path, {"mail.patch": mail}, before).ok
    assert snapshot(tmp_path / "out/test") == snapshot(repository / "test")
    torchgraft("refresh", "--upstream", "up", "--patches", "patches", cwd=tmp_path)
    git(tmp_path / "up", "apply", tmp_path / "patches/mail.patch")
    assert snapshot(tmp_path / "up/test") == snapshot(repository / "test")


def test_an_edit_in_the_tree_is_kept_and_other_files_follow_the_patches(tmp_path):
    applied(
        tmp_path, {"a.patch": PATCH}, {"test/a.py": OLD, "test/b.py": b"b\n", "test/c.py": b"c\n"}
    )
    (tmp_path / "out/test/b.py").write_bytes(b"mine\n")
    for name in ("patches/a.patch", "up/test/b.py", "up/test/c.py"):
        (tmp_path / name).unlink()
    assert applied(tmp_path, {}).kept_edits == ["test/b.py"]
    assert snapshot(tmp_path / "out/test") == {"a.py": OLD, "b.py": b"mine\n"}


def test_the_upstream_folder_is_never_the_output(tmp_path):
    write(tmp_path, {"up/test/a.py": OLD, "patches/a.patch": PATCH})
    with pytest.raises(TorchgraftError, match="cannot share"):
        apply_patches(tmp_path / "up", tmp_path / "patches", tmp_path / "up")


def test_the_command_reports_each_patch(tmp_path):
    write(tmp_path, {"up/test/a.py": OLD, "p/a.patch": PATCH, "p/test/b.py.patch": "nonsense"})
    report = as_json(
        "apply", "--upstream", "up", "--patches", "p", "--out", "out", cwd=tmp_path, status=1
    )
    assert [(f["path"], f["patch"], f["status"]) for f in report["files"]] == [
        ("test/a.py", "a.patch", "applied"),
        ("test/b.py", "test/b.py.patch", "failed"),
    ]


def test_gnu_patch_takes_our_patches(tmp_path):
    write(tmp_path, {"test/a b.py": OLD})
    diff = make_diffs({"test/a b.py": (OLD, NEW)})["test/a b.py"]
    subprocess.run([program("patch"), "-p1"], input=diff, cwd=tmp_path, check=True)
    assert (tmp_path / "test/a b.py").read_bytes() == NEW


@given(LINES, LINES)
def test_diff_then_apply_is_the_identity(old, new):
    diffs = make_diffs({"test/a.py": (old, new)})
    patch = parse_patch(diffs["test/a.py"]) if diffs else None
    patched = apply_hunks(old, patch.files[0].hunks if patch else [])
    assert (patched.content, patched.warnings, patch.repairs if patch else []) == (new, [], [])


@given(
    st.lists(
        st.tuples(
            st.integers(0, len(PATCH)),
            st.integers(0, 12),
            st.sampled_from([b"", b"\n", b"@@", b"-", b"9", b"\\", b'"', b"\xff"]),
        ),
        max_size=4,
    )
)
def test_a_damaged_patch_is_applied_with_all_its_additions_or_refused(damage):
    data = PATCH
    for start, length, text in damage:
        data = data[:start] + text + data[start + length :]
    try:
        content = apply_hunks(
            OLD, [hunk for diff in parse_patch(data).files for hunk in diff.hunks]
        ).content
    except PatchError:
        return
    for word in (b"three\n", b"more\n"):
        assert word in content or b"\n+" + word not in data
