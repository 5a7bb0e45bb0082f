"""A test finds torch as `python FILE` would leave it, although it runs in a fork under pytest."""

from pathlib import Path

from support import as_json, write

USES_THE_FOLDER = """
import os
import torch.testing._internal.common_utils  # so that Dynamo, and with it the folder, is preloaded
from torch.distributed.nn.jit import instantiator

def test_folder():
    with open("folders", "a") as file:
        print(instantiator.INSTANTIATED_TEMPLATE_DIR_PATH, file=file)
    assert os.path.isdir(instantiator.INSTANTIATED_TEMPLATE_DIR_PATH)
"""
LOGS = """
import logging, torch

AT_IMPORT = list(logging.getLogger("torch._dynamo").handlers)
quiet = logging.getLogger("quiet")
quiet.propagate = False
quiet.addHandler(logging.NullHandler())

def test_handlers():
    assert logging.getLogger("torch._dynamo").handlers == AT_IMPORT

def test_a_record_that_is_data():
    quiet.warning("no placeholder", torch.ones(1))

def test_caplog(caplog):
    logging.getLogger("mine").warning("seen")
    assert caplog.messages == ["seen"]
"""
STACK = """
import traceback

def test_stack():
    assert [frame.filename for frame in traceback.extract_stack() if not frame.line] == []
"""


def passed(folder, python, files):
    write(folder, files)
    flags = ("--python", python, "--backend", "cpu", "-j", "1")
    tests = as_json("run", "--tree", ".", *flags, cwd=folder)["tests"]
    return sum(test["outcome"] == "passed" for test in tests)


def test_a_temporary_folder_of_an_import_lasts_as_long_as_the_run(tmp_path, python):
    files = {f"test_{name}.py": USES_THE_FOLDER for name in "abc"}
    assert passed(tmp_path, python, files) == 3
    (shared,) = set((tmp_path / "folders").read_text().split())
    assert not Path(shared).exists()


def test_pytest_adds_no_handler_to_a_logger_that_does_not_propagate(tmp_path, python):
    assert passed(tmp_path, python, {"test_a.py": LOGS}) == 3


def test_every_frame_below_a_test_has_source(tmp_path, python):
    fresh = f"import os; os.environ['A'] = '1'{STACK}"
    assert passed(tmp_path, python, {"test_forked.py": STACK, "test_fresh.py": fresh}) == 2


def test_an_imported_helper_of_torch_is_no_test(tmp_path, python):
    text = "from torch.testing._internal.common_quantization import test_only_eval_fn\n"
    assert passed(tmp_path, python, {"test_a.py": f"{text}def test_own(): pass"}) == 1
