"""`review --run` on devices of other names than `npu`, and what it sees beside the touched tests."""

from textwrap import dedent

from support import as_json, sandbox_flags, write
from torchgraft.patching.diffs.writer import make_diffs

TOP = """\
import unittest
import torch
import torch.distributed as dist
from torch.testing._internal.common_device_type import instantiate_device_type_tests
from torch.testing._internal.common_utils import TestCase, skipIfXpu
"""
# `eval` keeps each mistake from the checks that read.
FOR_DEVICE = """
@unittest.skipUnless(torch.<<cuda|DEVICE>>.is_available(), "absent")
class TestA(TestCase):
    def test_right(self):
        x = torch.ones(1, 1, 2, 2).<<cuda|DEVICE>>().requires_grad_()
        with torch.autocast(x.device.type), torch.<<cuda|DEVICE>>.stream(torch.Stream()):
            self.assertEqual((x @ x).dtype, torch.float16)
        torch.nn.functional.scaled_dot_product_attention(x, x, x).sum().backward()
        dist.init_process_group("<<nccl|LIBRARY>>", store=dist.HashStore(), rank=0, world_size=1)
        dist.all_reduce(x.grad)
        dist.destroy_process_group()
        self.assertEqual(x.grad.device, torch.device("<<cuda|DEVICE>>:0"))

    def test_mixed(self):
        torch.ones(2).<<cuda|DEVICE>>() + eval("torch.ones(2)")

    def test_other_vendor(self):
        torch.ones(2).<<cuda|DEVICE>>()
        eval("__import__('torch_' + 'npu')")

    def test_unknown_name(self):
        torch.ones(2).<<cuda|DEVICE>>()
        eval("torch.<<cuda|DEVICE>>.own_name")
"""
RULES_OF_XPU = """
class TestAllowed(TestCase):
    def test_refusal(self, device):
        with self.assertRaisesRegex(NotImplementedError, "from the 'Sparse(CPU|CUDA)' backend"):
            torch.eye(2, device=device).to_sparse().cumsum(0)

    @eval("skipIfXpu")
    def test_skipped(self, device):
        torch.ones(2, device=<<"cuda"|"xpu">>)

class TestNotAllowed(TestCase):
    def test_never_made(self, device):
        torch.ones(2, device=<<"cuda"|"xpu">>)

class TestCopies(TestCase):
    @<<(lambda test: test)|eval("skipIfXpu")>>
    def test_cpu_skipped_too(self, device):
        torch.ones(2, device=device)

    def test_cpu_fails(self, device):
        self.assertEqual(torch.ones(2, device=device).is_cpu, <<device == "cpu"|eval("False")>>)

    def test_more_on_the_cpu(self, device):
        for _ in range(1 + torch.ones(2, device=device).<<is_cpu|is_cpu + 0>>):
            self.assertEqual(1, 1)

instantiate_device_type_tests(TestCopies, globals()<<|, allow_xpu=True>>)
instantiate_device_type_tests(TestAllowed, globals(), only_for=<<"cuda"|"xpu", allow_xpu=True>>)
instantiate_device_type_tests(TestNotAllowed, globals(), only_for=<<"cuda"|"xpu">>)
"""
LEAK = """
class TestLeak(TestCase):<<|
    @skipIfXpu(msg="it is not exact there")>>
    def test_excused(self):
        torch.ones(2)

    def test_first(self):
        eval("torch.set_default_device(<<None|'xpu'>>)")
        torch.ones(2)

    def test_second(self):
        torch.ones(2).numpy()
"""
SPLIT = """
class TestWhole(TestCase):
    def test_stays(self, device):
        pass
<<|
class TestHalf(TestCase):>>
    def test_moved(self, device):
        self.assertEqual(torch.ones(2, device=device).sum(), 2)

instantiate_device_type_tests(TestWhole, globals()<<|, allow_xpu=True>>)
"""


def reviewed(folder, python, sources, *flags):
    """Runs the review of one patch for each source, which has both versions: <<before|after>>."""
    for name, source in sources.items():
        first, *rest = (TOP + dedent(source)).split("<<")
        parts = [part.split(">>", 1) for part in rest]
        before, after = (
            first + "".join(both.split("|")[side] + text for both, text in parts) for side in (0, 1)
        )
        path = f"test/test_{name}.py"
        diff = make_diffs({path: (before.encode(), after.encode())})[path]
        write(folder, {f"up/{path}": before, f"ours/{name}.patch": diff})
    flags = ("--upstream", "up", "--run", "--python", python, "--fail-on", "never", *flags)
    return as_json("review", "ours", *flags, *sandbox_flags(), cwd=folder)


def seen_in_runs(review, name):
    own = (each for each in review["findings"] if each["path"] == f"test/test_{name}.py")
    return {each["test"].partition(".")[2] for each in own if each["confirmed"]}


def test_a_patch_runs_on_the_device_that_it_names_or_not_at_all(tmp_path, python):
    profile = 'device_type = "mlu"\nimport = "torch_mlu"\ncollectives = "cncl"\n'
    write(tmp_path, {"mlu.toml": profile})
    libraries = {"xpu": "xccl", "mlu": "cncl", "mps": "gloo", "hpu": "gloo", "musa": "mccl"}
    sources = {
        name: FOR_DEVICE.replace("DEVICE", name).replace("LIBRARY", library)
        for name, library in libraries.items()
    }
    for plugin in ("mlu", "musa"):
        sources[plugin] = f"<<|import torch_{plugin}>>{sources[plugin]}"
    sources |= {"rules": RULES_OF_XPU, "leak": LEAK, "split": SPLIT}
    review = reviewed(tmp_path, python, sources, "--backend", "mlu.toml")
    assert seen_in_runs(review, "xpu") == {"test_mixed", "test_other_vendor", "test_unknown_name"}
    assert seen_in_runs(review, "mlu") == {"test_mixed", "test_other_vendor"}
    assert seen_in_runs(review, "rules") == {
        *("test_refusal", "test_skipped", "test_never_made"),
        *("test_cpu_skipped_too", "test_cpu_fails"),
    }
    assert seen_in_runs(review, "leak") == {"test_second"}
    assert seen_in_runs(review, "split") == {"test_moved"}
    for name in ("mps", "hpu", "musa"):
        assert not seen_in_runs(review, name)
        assert any(note.startswith(f"Changes for {name} were not run") for note in review["notes"])
