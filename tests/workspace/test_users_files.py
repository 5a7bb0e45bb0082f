"""Nothing of the user's is lost."""

import os
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from support import git, snapshot, torchgraft, write
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.generated import replace_generated
from torchgraft.workspace.locking import locked

HOLDER = """
import pathlib, sys
from torchgraft.workspace.locking import locked
with locked(pathlib.Path(sys.argv[1])):
    print(flush=True)
    input()
"""


def test_a_lock_holds_between_caches_and_leaves_nothing(tmp_path):
    git(tmp_path, "init", "workspace")
    patches = tmp_path / "workspace/patches/2.8.0"

    def take():
        with locked(patches):
            pass

    env = os.environ | {"TORCHGRAFT_CACHE": str(tmp_path / "other")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", HOLDER, patches]
    with ThreadPoolExecutor() as pool, subprocess.Popen(command, env=env, **pipes) as holder:
        holder.stdout.readline()
        waiting = pool.submit(take)
        time.sleep(0.3)
        assert not waiting.done()
        assert git(tmp_path / "workspace", "status", "--porcelain") == b""
        holder.kill()
        waiting.result(10)
    assert list(patches.parent.iterdir()) == []
    with locked(tmp_path / "no/such/folder"):
        pass
    assert not (tmp_path / "no").exists()


def test_a_lock_that_is_removed_each_time_lets_one_in_at_a_time(tmp_path):
    inside, most = [], []

    def visit(number):
        with locked(tmp_path / "a/b/results.json"):
            inside.append(number)
            time.sleep(0.001)
            most.append(len(inside))
            inside.remove(number)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(visit, range(200)))
    assert set(most) == {1}


def test_a_generated_file_keeps_edits_links_and_permissions(tmp_path):
    write(tmp_path, {"out/a.md": "mine", "linked.md": "1"})
    (tmp_path / "out/b.md").symlink_to("../linked.md")
    (tmp_path / "out/a.md").chmod(0o600)
    for text in "12":
        replace_generated(tmp_path / "out", "verb", {"a.md": text, "b.md": text})
    files = {name: text for name, text in snapshot(tmp_path).items() if name.endswith(".md")}
    new = dict.fromkeys(("out/a.md", "out/b.md", "linked.md"), b"2")
    assert files == new | {"out/a-edited.md": b"mine"}
    assert stat.S_IMODE((tmp_path / "out/a.md").stat().st_mode) == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_file(pipe, "text")
    assert (pipe.is_fifo(), os.read(reader, 9)) == (True, b"text")
    os.close(reader)


def test_a_misspelt_api_changes_no_file_and_edited_text_is_kept(tmp_path, python):
    write(tmp_path, {"repo/test/test_other.py": ""})
    generate = ("api", "generate", "--python", python, "--repository", "repo")
    torchgraft(*generate, "torch.is_conj", cwd=tmp_path)
    before = snapshot(tmp_path)
    torchgraft(*generate, "torch.is_Conj", cwd=tmp_path, status=2)
    assert snapshot(tmp_path) == before

    write(tmp_path, {"out/pull_request.md": "My notes."})
    validate = ("api", "validate", "torch.is_conj", "--python", python, "--out", "out", "-j", "1")
    assert "pull_request-edited.md" in torchgraft(*validate, cwd=tmp_path).stderr
    assert (tmp_path / "out/pull_request-edited.md").read_text() == "My notes."
