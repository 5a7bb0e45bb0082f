import sys
from pathlib import Path

import pytest

from torchgraft.errors import TorchgraftError
from torchgraft.upstream.target import ask

PYTHON = Path(sys.executable)
ABORTS_IN_TEARDOWN = """
import os, sys

class Device:
    def __del__(self, abort=os.abort):
        abort()

sys.device = Device()
print('{"passed": true}')
"""
RELEASES_AT_EXIT = """
import atexit, pathlib, sys
atexit.register(pathlib.Path(sys.argv[1]).touch)
print("{}")
"""


def test_an_answer_survives_a_teardown_that_would_abort():
    assert ask(PYTHON, ABORTS_IN_TEARDOWN) == {"passed": True}


def test_exit_handlers_still_run(tmp_path):
    ask(PYTHON, RELEASES_AT_EXIT, str(tmp_path / "released"))
    assert (tmp_path / "released").exists()


def test_output_of_a_script_that_fails_is_no_answer():
    with pytest.raises(TorchgraftError, match="the card is lost"):
        ask(PYTHON, "print('{}'); raise OSError('the card is lost')")
