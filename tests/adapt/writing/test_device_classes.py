"""Upstream's form: a class that is made for each device, and on 2.14 its classification."""

import pytest

from rule_examples import adapted
from support import as_json, torchgraft, write

MIXED = """
    import unittest

    import torch
    from torch.testing._internal.common_cuda import TEST_CUDA
    from torch.testing._internal.common_utils import (
        instantiate_parametrized_tests,
        parametrize,
        run_tests,
        TestCase,
    )


    class TestMixed(TestCase):
        def setUp(self):
            super().setUp()
            self.size = 2

        def make(self):
            return torch.ones(self.size)

        @parametrize("step", [1, 2])
        def test_add(self, step):
            self.assertEqual(self.make() + step, torch.full((2,), 1.0 + step))

        def test_size(self):
            self.assertEqual(self.size, 2)


    class TestCopy(TestCase):
        @unittest.skipIf(not TEST_CUDA, "needs CUDA")
        def test_copy(self):
            self.assertTrue(torch.ones(1).cuda().is_cuda)


    instantiate_parametrized_tests(TestMixed)

    if __name__ == "__main__":
        run_tests()
"""


def adapted_tree(tmp_path, release, *flags):
    write(tmp_path, {"up/test/test_a.py": MIXED})
    folders = ("--upstream", "up", "--patches", "patches")
    torchgraft("adapt", *folders, "--release", release, *flags, cwd=tmp_path)
    torchgraft("apply", *folders, "--out", "tree", cwd=tmp_path)
    return tmp_path / "tree"


def test_keep_cpu_adds_a_run_on_the_device(tmp_path, python):
    tree = adapted_tree(tmp_path, "2.8.0", "--keep-cpu")
    tests = as_json("run", "--tree", tree, "--python", python, "--out", "out", cwd=tmp_path)[
        "tests"
    ]
    assert {each["id"].rpartition("::")[2]: each["used_device"] for each in tests} == {
        **{f"test_add_step_{step}_cpu": False for step in (1, 2)},
        **{f"test_add_step_{step}_npu": True for step in (1, 2)},
        "test_size": False,
        "test_copy": True,
    }


@pytest.mark.slow
def test_adapted_classes_are_selected_by_classification(tmp_path, newest_torch):
    tree = adapted_tree(tmp_path, "2.14.1", "--move")
    command = ("exec", "--python", newest_torch, "--", "test/test_a.py", "-v")
    env = {"CI": ""}  # or upstream's run_tests would want to write XML
    said = torchgraft(*command, "--hw-classification", "ACCELERATOR", cwd=tree, env=env).stderr
    assert "test_copy_npu" in said
    assert "test_add_step_1_npu" in said
    assert "test_size" not in said


def test_a_cuda_class_is_reclassified_within_the_linters_rules():
    result, text = adapted(
        """
        class TestA(TestCase):
            hw_classification = HardwareClassification.CUDA

            def test_a(self, device):
                torch.ones(1, device="cuda")

            def test_b(self, device):
                torch.cuda._sleep(1)

        instantiate_device_type_tests(TestA, globals(), only_for="cuda")
        """,
        version=(2, 14),
    )
    assert result.freed == ["TestA.test_a"]
    assert "HardwareClassification.ACCELERATOR" in text
    assert "torch.ones(1, device=device)" in text
    assert "only" not in text


def test_a_helper_outside_the_class_cannot_follow_the_device():
    code = """
        def make():
            return torch.ones(1)

        class TestA(TestCase):
            def test_a(self):
                make()
    """
    result, _ = adapted(code, moved=("",), keeps_cpu=True)
    assert result.moved == []
    assert "cannot know the test's device" in result.left[0].reason


def test_threads_that_run_backward_stay_on_the_cpu():
    body = "def test_a():\n    threading.Thread(target=torch.ones(1).backward).start()"
    result, _ = adapted(f"import threading\n{body}", moved=("",))
    assert "threads" in result.left[0].reason
