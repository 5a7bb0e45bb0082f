"""`review` knows what a vendor's CI makes of a patch, and sees each patch on those before it."""

import subprocess

import pytest

from support import as_json, git, program, torchgraft, write
from twins import OLD, PATH, git_diff, marked, plain_diff, release

EDITED = "import os\n" + marked(OLD)
PATCH = git_diff(OLD, EDITED)
REVIEW = ("review", "p", "--upstream", "up", "--fail-on", "low")
ODD = {
    "a stray blank line": (
        PATCH.replace(b"\n@@ -1", b"\n\n@@ -1").replace(b"py\n\n@@", b"py\n@@"),
        "high",
    ),
    "CRLF": (PATCH.replace(b"\n", b"\r\n"), "medium"),
    "fuzz": (PATCH.replace(b"size = 3", b"size = 4"), "medium"),
    "no a/ and b/": (plain_diff(OLD, EDITED).replace(b" a/", b" ").replace(b" b/", b" "), "high"),
}


def findings(folder, *arguments, status=1):
    found = as_json(*arguments, cwd=folder, status=status)["findings"]
    return [(each["check"], each["severity"]) for each in found]


@pytest.mark.parametrize("kind", ODD)
def test_a_patch_that_other_tools_take_otherwise_is_reported_and_mended(tmp_path, kind):
    patch, severity = ODD[kind]
    gnu_patch = program("patch")
    write(tmp_path, {"p/a.patch": b"Why.\n" + patch})
    trees = [release(tmp_path / name, OLD) for name in ("up", "gnu", "git")]
    assert findings(tmp_path, *REVIEW) == [("broken-patch", severity)]
    torchgraft(*REVIEW, "--fix", cwd=tmp_path)
    assert (tmp_path / "p/a.patch").read_bytes() == b"Why.\n" + PATCH
    subprocess.run([gnu_patch, "-p1", "-i", tmp_path / "p/a.patch"], cwd=trees[1], check=True)
    git(trees[2], "apply", tmp_path / "p/a.patch")
    assert [(tree / PATH).read_text() for tree in trees[1:]] == [EDITED] * 2


def test_a_lost_hunk_is_reported_with_no_upstream_too(tmp_path):
    program("patch")
    write(tmp_path, {"p/a.patch": ODD["a stray blank line"][0]})
    assert findings(tmp_path, "review", "p") == [("broken-patch", "high")]


def test_a_hunk_that_they_would_put_into_a_twin_is_reported(tmp_path):
    release(tmp_path / "up", OLD)
    longer = "".join(f"LIMIT_{n} = {n}\n" for n in range(10)) + OLD
    write(tmp_path, {"p/1.patch": git_diff(OLD, longer), "p/2.patch": git_diff(OLD, marked(OLD))})
    (finding,) = as_json(*REVIEW, cwd=tmp_path, status=1)["findings"]
    assert (finding["patch"], finding["message"][:24]) == ("p/2.patch", "Another file comes out w")
    torchgraft(*REVIEW, "--fix", cwd=tmp_path)
    assert (tmp_path / "p/2.patch").read_bytes() == git_diff(longer, marked(longer))


def test_an_offset_that_all_tools_agree_on_is_not_reported(tmp_path):
    release(tmp_path / "up", "import os\n" + OLD)
    write(tmp_path, {"p/a.patch": git_diff(OLD, marked(OLD, line="size = 3"))})
    assert not findings(tmp_path, *REVIEW, status=0)


def test_a_patch_is_reviewed_on_the_one_that_it_builds_on(tmp_path):
    release(tmp_path / "up", OLD)
    second = git_diff(marked(OLD), marked(OLD).replace("on_device", "on_card"))
    write(tmp_path, {"p/1.patch": git_diff(OLD, marked(OLD)), "p/2.patch": second})
    assert not findings(tmp_path, *REVIEW, status=0)
    write(tmp_path, {"p/2.patch": git_diff(OLD, marked(OLD))})
    assert findings(tmp_path, *REVIEW) == [("broken-patch", "critical")]
    assert not findings(tmp_path, "review", "p/1.patch", "p/2.patch", *REVIEW[2:], status=0)
