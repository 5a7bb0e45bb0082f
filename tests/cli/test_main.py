import json
import os
import re
import subprocess
import sys

import pytest

from support import COMMAND, torchgraft, write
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


@pytest.mark.parametrize("no_color", ["", "1"])
def test_on_a_terminal_no_color_is_heeded(sample, no_color):
    screen, terminal = os.openpty()
    env = os.environ | {"TERM": "xterm-256color", "NO_COLOR": no_color}
    subprocess.run(
        [*COMMAND, "adapt"], cwd=sample, env=env, stdout=terminal, stderr=terminal, check=True
    )
    coloured = re.search(rb"\x1b\[(\d+;)*[349]\d[;m]", os.read(screen, 1 << 16))
    assert bool(coloured) != bool(no_color)


def test_a_source_or_a_test_that_does_not_exist_is_refused(sample, tmp_path):
    assert (
        "conda-forge?"
        in torchgraft("init", "--source", "conda_forge", cwd=tmp_path, status=2).stderr
    )
    misspelt = "test/test_scaling.py::TestScaling::test_dubling"
    assert "test_doubling" in torchgraft("adapt", misspelt, cwd=sample, status=2).stderr


def test_status_shows_a_new_file_of_the_adapted_tree(sample):
    torchgraft("apply", cwd=sample)
    write(sample, {"build/sample-1/test/test_mine.py": "x = 1\n"})
    assert "new: test/test_mine.py" in torchgraft("status", cwd=sample).stdout
