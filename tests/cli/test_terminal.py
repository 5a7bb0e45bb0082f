import os
import pty
import re
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from torchgraft.cli import terminal
from torchgraft.listener import counting
from torchgraft.workspace.parallel import on_all_cores


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(terminal, "SHORTEST_PAUSE", 0.02)
    return terminal.TerminalListener()


def wait_for(capfd, text):
    seen, deadline = "", time.monotonic() + 30
    while text not in seen and time.monotonic() < deadline:
        time.sleep(0.01)
        seen += capfd.readouterr().err
    assert re.search(rf"(?m)^\[0:00:\d\d\] {re.escape(text)}$", seen), seen


def test_a_log_gets_plain_lines_with_the_count_of_the_outer_loop(hurried, capfd):
    with hurried.working("starting") as step:
        for number in counting(range(3), 3):
            step(f"validating \x1b{number}")
            on_all_cores(abs, range(20))
            wait_for(capfd, f"validating \\x1b{number}: {number} of 3 done")
        wait_for(capfd, "validating \\x1b2")


def test_work_on_all_cores_is_counted(hurried, capfd):
    def work(number):
        if number == 2:
            wait_for(capfd, "adapting: 2 of 3 done")

    with hurried.working("adapting"):
        on_all_cores(work, range(3))


def test_a_log_gets_the_outcomes_so_far(hurried, capfd):
    with hurried.testing() as progress:
        progress(0.999, {"passed": 1200, "failed": 0, "skipped": 3})
        wait_for(capfd, "testing: 99% done, 1,200 passed, 3 skipped")


def test_short_work_is_silent(capfd):
    with terminal.TerminalListener().working("adapting"):
        on_all_cores(abs, range(20))
    assert capfd.readouterr().err == ""


def test_a_terminal_shows_the_same_words():
    script = (
        "from torchgraft.cli.terminal import *\n"
        "with TerminalListener().testing() as progress: progress(0.5, {'passed': 7})"
    )
    ours, theirs = pty.openpty()
    variables = os.environ | {"TERM": "xterm"}
    subprocess.run([sys.executable, "-c", script], stderr=theirs, env=variables, check=True)
    os.close(theirs)
    shown = b""
    with os.fdopen(ours, "rb", buffering=0) as screen, suppress(OSError):
        while piece := screen.read(4096):
            shown += piece
    assert b"testing: 50% done, 7 passed" in shown
