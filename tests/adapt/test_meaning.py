"""A rewrite keeps a test's meaning, or the test stays and `--left` says why."""

import subprocess
import sys

import pytest

from small_trees import FILE, adapt_tree
from support import as_json, write

GENERIC = """
    from torch.testing._internal.common_device_type import instantiate_device_type_tests
    class TestA(TestCase):
        {}
        def test_a(self, device):
            x = torch.ones(1, device=device)
            {}
    instantiate_device_type_tests(TestA, globals(){})
"""
BOTH = ', only_for=("cpu", "cuda")'


def gated(body, above=""):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return f"{above}\n@GATE\ndef test_a():\n    x = torch.ones(1).cuda()\n{lines}"


@pytest.mark.parametrize(
    "pattern", ['"cuda"', '"cpu" | "cuda"', '{"kind": "cuda:0"}', "torch.Tensor(is_cuda=True)"]
)
def test_a_pattern_gets_no_variable(tmp_path, pattern):
    result = adapt_tree(tmp_path, gated(f"match x:\n    case {pattern}: ...\n    case _: ..."))
    assert not result.text
    assert result.reasons


@pytest.mark.parametrize(
    ("above", "body"),
    [
        ("class Batch:\n    def cuda(self): ...", "Batch().cuda()"),
        ("class Batch:\n    def cuda(self): ...\ndef put(b):\n    b.cuda()", "put(Batch())"),
        ("class Options:\n    is_cuda: bool = True", "o = Options()\nassert o.is_cuda"),
        ("", "class Own:\n    is_cuda = True\nassert Own().is_cuda"),
        ("from types import SimpleNamespace", "assert SimpleNamespace(is_cuda=True).is_cuda"),
        ("from unittest import mock", "m = mock.Mock()\nm.cuda()"),
        ("from shared import Batch", "Batch().cuda()"),
        ("", "s = x.untyped_storage()\ns.cuda()"),
        ("", "p = torch.nn.utils.rnn.pack_sequence([x])\nassert p.is_cuda"),
        ("", "torch.Tensor.cuda(x)"),
    ],
)
def test_what_may_be_no_tensor_is_not_rewritten(tmp_path, above, body):
    others = {"test/shared.py": "class Batch:\n    def cuda(self): ...\n"}
    result = adapt_tree(tmp_path, gated(body, above), others)
    assert not result.text
    assert "no tensor" in result.reasons


def test_a_tensor_is_rewritten_beside_a_class_with_its_methods(tmp_path):
    code = gated(
        "assert (x * 2).is_cuda", "class Batch:\n    is_cuda = True\n    def cuda(self): ..."
    )
    assert adapt_tree(tmp_path, code).freed == ["test_a"]


@pytest.mark.parametrize(
    ("above", "body"),
    [
        ("from shared import *", "assert device_type == 'mine'"),
        ("def helper(): ...\nfrom shared import *", ""),
        ("def choose():\n    global device_type\n    device_type = 1", ""),
        ("class device_type: ...", ""),
        ("", "try: ...\nexcept OSError as device_type: ..."),
        ("", "match x:\n    case device_type: ..."),
    ],
)
def test_a_name_that_is_in_use_is_not_defined_again(tmp_path, above, body):
    result = adapt_tree(tmp_path, gated(body, above), {"test/shared.py": "device_type = 'mine'"})
    assert "torch.ones(1).to(accelerator_type)" in result.text


@pytest.mark.parametrize(
    "line",
    [
        "import torch; DEVICE = 'cuda'",
        "'Words.'; import os; import torch; DEVICE = 'cuda'",
        "from __future__ import annotations; from torch import ones; DEVICE = 'cuda'",
    ],
)
def test_names_are_defined_before_their_use_in_one_line(tmp_path, line):
    code = f"{line}\n@requires_cuda\ndef test_a():\n    ones(1).to(DEVICE)\n"
    text = adapt_tree(tmp_path, code, is_whole=True).text
    stand_in = "from unittest.mock import Mock\naccelerator = ones = Mock()\n"
    added = "device_type = 'card'\nrequires_accelerator = id\n"
    files = {"torch.py": stand_in, "adapted.py": text, "accelerator_utils.py": added}
    write(tmp_path / "run", files)
    subprocess.run([sys.executable, "adapted.py"], cwd=tmp_path / "run", check=True)
    assert "DEVICE = device_type" in text


@pytest.mark.parametrize(
    "body",
    [
        "a = np.ones(2); x = torch.from_numpy(a); a[0] = 2",
        "a = np.ones(2); x = torch.as_tensor(a); x.mul_(2)",
        "a = np.ones(2); torch.from_numpy(a).zero_()",
        "x = torch.ones(2); x.numpy()[0] = 2",
        "x = torch.ones(2); a = x.detach().numpy(); x += 1",
        "x = torch.ones(2); a = x.numpy(); change(a)",
        "x = torch.ones(2); a = x.numpy(); assert a.ctypes.data == x.data_ptr()",
    ],
)
def test_memory_that_is_shared_with_numpy_stays_on_the_cpu(tmp_path, body):
    code = f"def change(given):\n    given.fill(0)\ndef test_a():\n    {body}\n"
    result = adapt_tree(tmp_path, code, move=True)
    assert not result.text
    assert "share its memory" in result.reasons


@pytest.mark.parametrize(
    "body",
    [
        "a = np.ones(2); a[0] = 2; x = torch.from_numpy(a)",
        "x = torch.from_numpy(np.ones(2)); x.mul_(2)",
        "x = torch.ones(2); a = x.numpy().copy(); x.mul_(2)",
    ],
)
def test_a_conversion_that_may_be_a_copy_is_moved(tmp_path, body):
    assert adapt_tree(tmp_path, f"def test_a():\n    {body}\n", move=True).moved == ["test_a"]


def test_the_way_past_a_branch_for_cuda_stays_the_cpus_when_a_class_opens(tmp_path):
    result = adapt_tree(tmp_path, GENERIC.format("", "if not x.is_cuda: x.apply_(abs)", BOTH))
    assert 'if x.device.type == "cpu": x.apply_(abs)' in result.text
    assert not result.reasons


def test_a_class_stays_closed_if_a_test_expects_a_result_for_each_device(tmp_path):
    body = "if x.is_cuda: assert f(x) == 1\n            else: assert f(x) == 2"
    result = adapt_tree(tmp_path, GENERIC.format("", body, BOTH))
    assert not result.text
    assert "one result of CUDA" in result.reasons


def test_a_freed_test_takes_its_helpers_way_for_cuda(tmp_path):
    helper = "def array(t):\n    if t.is_cuda:\n        t = t.cpu()\n    return t.numpy()"
    assert "is_cuda" not in adapt_tree(tmp_path, gated("array(x)", helper)).text


@pytest.mark.parametrize(
    ("usual", "cudas", "is_rewritten"),
    [
        ("torch.float, torch.long", "torch.half, torch.long", False),
        ("*all_types()", "*floating_types_and(torch.half)", False),
        ("*OURS", "*THEIRS", False),
        ("torch.float, torch.double", "*floating_types_and(torch.half)", True),
    ],
)
def test_no_device_loses_a_dtype(tmp_path, usual, cudas, is_rewritten):
    decorators = f"@dtypes({usual})\n        @dtypesIfCUDA({cudas})"
    result = adapt_tree(tmp_path, GENERIC.format(decorators, "", ""))
    assert ("@dtypesIfAccelerator" in result.text) == is_rewritten


@pytest.mark.parametrize(
    ("find", "new", "message"),
    [("def test_b", "def test_a", "test_a twice"), ("x = 1", "return", "does not compile")],
)
def test_a_result_that_is_unsound_fails_and_is_not_written(tmp_path, find, new, message):
    files = {
        "torchgraft.toml": 'release = "r"',
        f"upstream_tests/r/{FILE}": "x = 1\ndef test_a(): ...\ndef test_b(): ...\n",
        "adapters/a.toml": "[[adapt]]\ntests = ['test']\n"
        f"substitutions = [{{find = '{find}', replace = '{new}'}}]",
    }
    (file,) = as_json("adapt", cwd=write(tmp_path, files), status=1)["files"]
    assert message in file["reason"]
    assert not list(tmp_path.rglob("*.patch"))


@pytest.mark.parametrize(
    "probe",
    [
        "try:\n    torch.ones(1).cuda()\n    WORKS = True\nexcept Exception:\n    WORKS = False",
        "WORKS = False\nwith suppress(Exception):\n    WORKS = bool(torch.ones(1, device='cuda'))",
    ],
)
def test_code_that_tries_cuda_out_is_not_given_the_cpu(tmp_path, probe):
    test = "@unittest.skipUnless(WORKS, '')\ndef test_a():\n    torch.ones(1).cuda()\n"
    result = adapt_tree(tmp_path, f"{probe}\n{test}")
    assert not result.text
    assert "tries CUDA out" in result.reasons


@pytest.mark.parametrize(
    "method",
    [
        "def check(self, x):\n        self.assertEqual(x.device.type, 'cuda')",
        "def setUp(self):\n        if not torch.cuda.is_available():\n            self.skipTest('')",
    ],
)
def test_a_base_class_that_keeps_a_cuda_check_or_gate_keeps_its_tests(tmp_path, method):
    code = """
        from shared import Base
        class TestA(Base):
            def test_a(self):
                self.check(torch.ones(1).cuda())
    """
    result = adapt_tree(
        tmp_path, code, {"test/shared.py": f"class Base(TestCase):\n    {method}\n"}
    )
    assert not result.texts
    assert "test/shared.py" in result.reasons


def test_a_helper_does_not_move_under_the_tests_of_an_inner_class(tmp_path):
    code = """
        def ones():
            return torch.ones(2)
        class TestA:
            def test_a(self):
                assert ones().all()
            class TestInner:
                def test_b(self):
                    assert (ones() + torch.ones(2)).all()
    """
    assert not adapt_tree(tmp_path, code, move=True).text


@pytest.mark.parametrize(
    ("above", "body"),
    [
        ("class Kind(enum.Enum):\n    HOST = 'cpu'\n    CARD = 'cuda'", "x.to(Kind.CARD.value)"),
        ("BOTH = ['cpu', 'cuda']\nHOST, CARD = BOTH", "x.to(CARD)"),
        ("", "for card in (None, 0):\n    x.cuda(card)"),
        ("@pytest.mark.xfail", ""),
        (
            "@torch.library.custom_op('ours::f', mutates_args=())\ndef f(x): ...\n"
            "@f.register_kernel('cuda')\ndef _(x): ...",
            "torch.ops.ours.f(x)",
        ),
        ("def make_a():\n    torch.cuda.CUDAGraph()", "globals()[f'make_{x}']()"),
        (
            "def name(t):\n    if not t.is_cuda:\n        return 'host'\n"
            "    return torch.cuda.get_device_name()",
            "name(x)",
        ),
        (
            "def name(t):\n    found = 'host'\n    if t.is_cuda:\n"
            "        found = torch.cuda.get_device_name()\n    return found",
            "name(x)",
        ),
    ],
)
def test_a_test_stays_if_a_rewrite_would_mean_something_else(tmp_path, above, body):
    result = adapt_tree(tmp_path, gated(body, above))
    assert not result.text
    assert result.reasons


def test_a_meta_tensor_is_not_taken_for_the_accelerators(tmp_path):
    code = """
        def test_a():
            assert not torch.ones(1, device="meta").is_cuda
            if torch.cuda.is_available():
                torch.ones(1).cuda()
    """
    assert "meta tensors" in adapt_tree(tmp_path, code).reasons


def test_a_loop_over_both_devices_takes_the_cpu_once(tmp_path):
    code = """
        def test_a():
            for device in ("cuda", "cpu"):
                if device == "cpu" or torch.cuda.is_available():
                    torch.ones(1, device=device)
    """
    assert 'for device in sorted({"cpu", device_type}):' in adapt_tree(tmp_path, code).text


def test_a_gate_stays_over_a_test_that_is_assigned(tmp_path):
    code = """
        @GATE
        class TestA(unittest.TestCase):
            def test_a(self):
                torch.ones(1).cuda()
            test_b = make_test(2)
    """
    assert not adapt_tree(tmp_path, code).text


@pytest.mark.parametrize(
    "body",
    [
        "np.sum(self.x)",
        "np.sum(X)",
        "np.sum(make())",
        "np.ones(2).dot(torch.ones(2))",
        "a = np.ones(2); a[:] = torch.ones(2)",
        "np.ones(2)[torch.tensor([0, 1])]",
        "assert torch.ones(2) == pytest.approx([1, 1])",
        "f'{torch.ones(2).numpy()}'",
        "assert len(repr(torch.ones(2))) == 16",
        "torch.distributions.Normal(0.0, 1.0).sample((2,)) + torch.ones(2)",
        "torch.ops.aten.ones([2]) + torch.ones(2)",
        "torch.manual_seed(0); assert torch.randperm(3).tolist() == [2, 0, 1]",
    ],
)
def test_a_test_that_needs_its_tensors_on_the_cpu_is_not_moved(tmp_path, body):
    code = f"""
        X = torch.ones(2)
        def make():
            return torch.ones(2)
        class TestA(unittest.TestCase):
            def setUp(self):
                self.x = torch.ones(2)
            def test_a(self):
                {body}
    """
    result = adapt_tree(tmp_path, code, move=True)
    assert not result.text
    assert "not moved" in result.reasons


@pytest.mark.parametrize(
    "body", ["self.hidden.append(LAYER)", "layer = LAYER", "self.layer = LAYER; self.layer(x)"]
)
def test_a_layer_that_cannot_wait_for_its_module_moves_by_itself(tmp_path, body):
    code = f"""
        class Net(torch.nn.Module):
            def __init__(self, x):
                super().__init__()
                {body.replace("LAYER", "torch.nn.Linear(2, 2)")}
        def test_a():
            Net(torch.ones(2))
    """
    assert "Linear(2, 2).to(device_type)" in adapt_tree(tmp_path, code, move=True).text
