import json
import subprocess
import sys

import pytest

from support import torchgraft
from torchgraft.cli.output import printable


@pytest.mark.parametrize(
    "verb", ["sync", "fetch", "adapt", "apply", "run", "report", "status", "refresh"]
)
def test_outside_a_workspace_each_verb_says_what_to_do(tmp_path, verb):
    done = torchgraft(verb, "--format", "json", cwd=tmp_path, status=2)
    assert "torchgraft init" in done.stderr
    assert "torchgraft init" in json.loads(done.stdout)["error"]


def test_starting_imports_nothing_heavy():
    script = "import sys, torchgraft.cli.main; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not {"git", "jinja2", "rattler", "ray", "torch", "psutil"} & set(loaded.stdout.split())


def test_text_from_a_test_cannot_steer_the_terminal():
    assert printable("a\x1b[2J\rb\n") == "a\\x1b[2J\\x0db\n"
