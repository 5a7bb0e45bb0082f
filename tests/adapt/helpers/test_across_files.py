"""Tests whose device is chosen in another file."""

import pytest

from support import write
from torchgraft import Project
from torchgraft.patching.hunks import patched_by
from torchgraft.patching.patchset import read_inside
from torchgraft.upstream.added_modules import USUAL_MODULES

BASES = "torch/testing/_internal/common_fsdp.py"
TREE = {
    BASES: """
        import sys
        import torch
        import torch.distributed as dist
        from torch.testing._internal.common_utils import TEST_CUDA, TEST_XPU, TestCase

        if TEST_CUDA:
            KIND, BACKEND = "cuda", None
            BACKEND = "nccl"
        elif TEST_XPU:
            KIND, BACKEND = "xpu", "xccl"
        else:
            KIND, BACKEND = "cpu", "gloo"

        def skip_without_cards(test):
            return test if torch.cuda.is_available() else None

        def pause():
            if TEST_CUDA:
                torch.cuda._sleep(5)

        def capture():
            return torch.cuda.CUDAGraph()

        class FSDPTest(TestCase):
            def setUp(self):
                dist.init_process_group(self.library() or BACKEND)

            def library(self):
                return None

            def where(self):
                return torch.cuda.current_device() if KIND == "cuda" else 0
    """,
    "test/makers.py": """
        import torch

        def ones():
            return torch.ones(2).cuda()

        def timed():
            torch.cuda._sleep(5)
    """,
    "test/test_ranks.py": """
        import torch
        from torch.testing._internal.common_distributed import requires_nccl
        from torch.testing._internal.common_fsdp import FSDPTest, KIND, capture, pause, skip_without_cards

        class TestRanks(FSDPTest):
            def test_silent(self):
                pause()
                torch.ones(1, device=KIND)

            def test_graph(self):
                capture()

            @skip_without_cards
            def test_gated_elsewhere(self):
                torch.ones(1).cuda()

        class TestLibrary(FSDPTest):
            def library(self):
                backend = "nccl"
                return backend

            @requires_nccl()
            def test_own(self):
                torch.ones(1).cuda()
    """,
    "test/test_user.py": """
        import unittest
        import torch
        from makers import ones, timed

        class TestUser(unittest.TestCase):
            @unittest.skipIf(not torch.cuda.is_available(), "needs CUDA")
            def test_ones(self):
                self.assertEqual(ones().sum(), 2)

            @unittest.skipIf(not torch.cuda.is_available(), "needs CUDA")
            def test_timed(self):
                timed()
    """,
}


@pytest.fixture
def upstream(tmp_path):
    return write(tmp_path / "upstream", TREE)


def adapt(upstream, *selectors, **options):
    folders = {"upstream": upstream, "patches": upstream.parent / "patches"}
    return Project().adapt(list(selectors), release="2.8.0", **folders, **options)


def text(result, upstream, path):
    (file,) = (each for each in result.files if each.path == path)
    return patched_by(read_inside(upstream, path) or b"", file.patch).decode()


def freed(result):
    return {each["test"]: each.get("capability") for each in result.tests("freed")}


def test_a_base_class_gets_a_branch_for_other_accelerators(upstream):
    result = adapt(upstream, "test/test_ranks.py")
    assert [file.path for file in result.files] == [
        "test/test_ranks.py",
        BASES,
        *(each.path for each in USUAL_MODULES),
    ]
    assert freed(result) == {"TestRanks.test_silent": None, "TestLibrary.test_own": "collectives"}
    before, after = (upstream / BASES).read_text(), text(result, upstream, BASES)
    added = (
        "elif HAS_DISTRIBUTED_ACCELERATOR:\n    KIND, BACKEND = accelerator_type, None\n"
        "    BACKEND = accelerator_backend\n"
    )
    # Gates, and what only CUDA does, are as they were.
    assert after.replace(added, "").endswith(before[before.index("if TEST_CUDA") :])
    assert f'"xccl"\n{added}else:' in after


def test_a_process_group_that_an_import_registers_serves_the_device(tmp_path):
    groups = "torch/testing/_internal/distributed/fake_pg.py"
    files = {
        groups: """
            import torch.distributed as dist

            class FakeStore: ...

            dist.Backend.register_backend("fake", print, devices=["cpu", "cuda"])
        """,
        "test/test_fake.py": """
            import unittest
            import torch
            from torch.testing._internal.distributed.fake_pg import FakeStore

            @unittest.skipIf(not torch.cuda.is_available(), "no CUDA")
            def test_reduce():
                reduce(torch.ones(1).cuda(), FakeStore())
        """,
    }
    result = adapt(write(tmp_path / "upstream", files), "test/test_fake.py")
    assert '["cpu", "cuda", accelerator_type]' in text(result, tmp_path / "upstream", groups)


def test_a_method_that_only_the_base_calls_is_rewritten(upstream):
    assert '"nccl"\n        return' not in text(adapt(upstream), upstream, "test/test_ranks.py")


def test_a_helper_that_serves_cuda_alone_is_named(upstream):
    left = {each["test"]: each["reason"] for each in adapt(upstream).as_json()["left"]}
    assert "CUDAGraph" in left["TestRanks.test_graph"]
    assert left["TestRanks.test_gated_elsewhere"] == (
        f"skip_without_cards in {BASES}: it skips tests without CUDA"
    )
    assert (
        left["TestUser.test_timed"] == "timed in test/makers.py: torch.cuda._sleep is CUDA's alone"
    )


def test_one_test_brings_the_patch_of_its_helper(upstream):
    result = adapt(upstream, "test/test_user.py::TestUser::test_ones")
    assert freed(result) == {"TestUser.test_ones": None}
    assert "torch.ones(2).to(device_type)" in text(result, upstream, "test/makers.py")


def test_an_upgrade_brings_a_helper_that_is_newly_needed(upstream, tmp_path):
    user = "test/test_user.py"
    alone = TREE[user].replace("from makers import ones, timed", "")
    old = write(tmp_path / "old", {user: alone.replace("(ones()", "(torch.ones(2).cuda()")})
    adapt(old, user)
    Project().upgrade(from_=old, to=upstream, patches=tmp_path / "patches", out=tmp_path / "new")
    patches = sorted(each.name for each in (tmp_path / "new").rglob("*.patch"))
    assert patches == ["makers.py.patch", "test_user.py.patch"]


def test_a_changed_helper_changes_the_answer(upstream):
    assert "TestUser.test_ones" in freed(adapt(upstream, "test/test_user.py"))
    helper = upstream / "test/makers.py"
    helper.write_text(helper.read_text().replace("return", "torch.cuda.nvtx.mark('')\n    return"))
    assert freed(adapt(upstream, "test/test_user.py")) == {}


def test_a_helper_that_serves_plugins_is_left(upstream):
    helper = upstream / BASES
    helper.write_text(
        helper.read_text().replace("elif TEST_XPU", "elif TEST_XPU or TEST_PRIVATEUSE1")
    )
    assert BASES not in [file.path for file in adapt(upstream).files]


def test_without_the_helpers_their_tests_stay_and_say_why(upstream):
    (upstream / BASES).unlink()
    result = adapt(upstream, "test/test_ranks.py")
    assert freed(result) == {}
    assert "has no torch/testing/_internal" in result.files[0].output.left[0][2]


def test_a_second_pass_changes_nothing(upstream, tmp_path):
    first = adapt(upstream)
    for file in first.files:
        write(tmp_path / "second/upstream", {file.path: text(first, upstream, file.path)})
    assert not adapt(tmp_path / "second/upstream", "test", BASES).diff


def test_files_that_import_each_other(upstream):
    circle = "from {0} import {0}\ndef {1}():\n    return {0}().cuda()\n"
    write(upstream, {"test/a.py": circle.format("b", "a"), "test/b.py": circle.format("a", "b")})
    assert adapt(upstream).ok
