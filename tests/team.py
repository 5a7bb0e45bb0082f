"""A small workspace in git, and people who work in clones of it. Verbs run in this process."""

import contextlib
import io
import os
import shutil
import subprocess

from support import write
from torchgraft.cli.main import app
from torchgraft.errors import TorchgraftError

RULED, BY_HAND, NEW = "test/test_ruled.py", "test/test_by_hand.py", "test/test_new.py"
ADAPTER = '[[adapt]]\ntests = ["test/test_ruled.py"]\n'
GIT_VARIABLES = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_EDITOR": "true",
    **{f"GIT_{who}_NAME": "test" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "test@example.invalid" for who in ("AUTHOR", "COMMITTER")},
}


def module(*names, moved=".cuda()"):
    tests = (
        f"\n\ndef test_{name}():\n    {name} = torch.ones({size}){moved}\n"
        f"    twice = {name} * 2\n    total = twice.sum()\n    mean = total / {size}\n"
        f"    assert total == {2 * size}\n    assert mean == 2, {name}\n"
        for size, name in enumerate(names, start=1)
    )
    return "import torch\n" + "".join(tests)


class Person:
    def __init__(self, root):
        self.root = root

    def verb(self, *words):
        """Its exit status, and all that it printed."""
        output = io.StringIO()
        with (
            contextlib.chdir(self.root),
            contextlib.redirect_stdout(output),
            contextlib.redirect_stderr(output),
        ):
            try:
                status = app.main(list(map(str, words)), standalone_mode=False)
            except TorchgraftError as error:
                return 2, f"{output.getvalue()}{error}\n"
        return status, output.getvalue()

    def does(self, *words, status=0):
        found, output = self.verb(*words)
        assert found == status, output
        return output

    def git(self, *words, check=True):
        command = ["git", "-c", "gc.auto=0", "-c", "maintenance.auto=false", *map(str, words)]
        done = subprocess.run(command, cwd=self.root, capture_output=True, text=True, check=False)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def commit(self, *paths):
        self.git("add", "-A", "--", *paths)
        self.git("commit", "-q", "--allow-empty", "-m", "Work")

    def pull(self, other):
        """Whether git merged it with no conflict."""
        self.git("fetch", "-q", other.root, "main")
        return not self.git("merge", "-q", "FETCH_HEAD", check=False).returncode

    def file(self, path, release="one"):
        return self.root / "build" / release / path

    def patch(self, path, release="one"):
        return self.root / f"patches/{release}/{path}.patch"

    def edits(self, path, release="one"):
        return self.root / f"adapters/edits/{release}/{path}.edit"

    def changes(self, old, new, path=RULED, refresh=True):
        text = self.file(path).read_text()
        assert old in text
        self.file(path).write_text(text.replace(old, new, 1))
        if refresh:
            self.does("refresh", "-m", "a reason")

    def clone(self, folder):
        self.git("clone", "-q", "--template=", self.root, folder)
        return Person(folder)

    def copy(self, folder):
        return Person(shutil.copytree(self.root, folder))


def founder(root):
    """Has committed a rule-made patch and a hand-made one. This clone has no merge driver yet."""
    ruled, plain = module("a", "b", "c", "d"), module("e", "f", "g", moved="")
    write(root, {f"upstream_tests/one/{RULED}": ruled, f"upstream_tests/one/{BY_HAND}": plain})
    newer = ruled.replace("mean == 2, c", "mean == 2.0, c").replace("torch\n", "torch\nimport os\n")
    write(root, {f"upstream_tests/two/{RULED}": newer, f"upstream_tests/two/{BY_HAND}": plain})
    person = Person(root)
    person.does("init", "--release", "one", "--source", "upstream_tests/one")
    shutil.rmtree(root / "adapters")
    hunk = "@@ -1,3 +1,4 @@\n import torch\n+import torch_npu\n \n \n"
    files = {
        ".gitignore": "/build/\n",
        "adapters/tests.toml": ADAPTER,
        f"patches/one/{BY_HAND}.patch": f"--- a/{BY_HAND}\n+++ b/{BY_HAND}\n{hunk}".encode(),
    }
    write(root, files)
    person.does("adapt")
    person.does("apply")
    person.git("init", "-q", "--template=", "-b", "main")
    person.commit()
    return person


def isolate(monkeypatch, cache_folder):
    settings = {"TORCHGRAFT_CACHE": str(cache_folder), "VISUAL": "", "EDITOR": ""}
    for name, value in (GIT_VARIABLES | settings).items():
        monkeypatch.setenv(name, value)
