from textwrap import dedent

import pytest

from support import write
from torchgraft.report.results import Result
from torchgraft.run.accounting.files import FileAccount
from torchgraft.run.accounting.written import WrittenTests

PATH = "test/test_a.py"
PER_DEVICE = "instantiate_device_type_tests(T, globals()%s)"


def account_of(folder, source, upstream=None, others=None):
    write(folder / "own", {PATH: source, **(others or {})})
    write(folder / "up", {PATH: upstream or source, **(others or {})})
    own, theirs = (WrittenTests(folder / name).classes(PATH) for name in ("own", "up"))
    return FileAccount(PATH, own, theirs, "npu")


def one_test(body="pass", above="", before="", after="", name="test_a"):
    test = f"class T(TestCase):\n    {above}\n    def {name}(self):\n        {body}"
    return f"import torch\n{before}\n{test}\n{after}\n"


def missing(account, *names):
    found = account.uncollected(names, "" if names else "its file exits")
    return {each.id.partition("::")[2]: each.on_cuda for each in found}


@pytest.mark.parametrize(
    ("source", "on_cuda"),
    [
        (one_test(), False),
        (one_test("x.cuda()"), True),
        (one_test("f(device='cuda:1')"), True),
        (one_test("f()", before="def f():\n    torch.cuda.synchronize()"), True),
        (one_test("f(DEVICE)", before="DEVICE = 'cuda' if has_it else 'cpu'"), True),
        (one_test("f(self.device_type)"), True),
        (one_test("assert x.device.type != 'cuda'; torch.cuda.manual_seed(0)"), False),
        (one_test(above="@unittest.skipIf(not TEST_CUDA, '')"), True),
        (one_test("x.cuda()", above="@unittest.skipIf(TEST_CUDA, '')"), False),
        (one_test("x.cuda()", above="@unittest.skip('broken')"), False),
        (one_test(before="if not TEST_CUDA:\n    TestCase = NoTest"), True),
        (one_test(before="pytestmark = pytest.mark.skipif(not TEST_CUDA, reason='')"), True),
        (one_test(after="if __name__ == '__main__':\n    if HAS_GPU:\n        run_tests()"), True),
        (one_test(after="if __name__ == '__main__':\n    run_tests()"), False),
        (one_test(after=PER_DEVICE % ""), True),
        (one_test(after=PER_DEVICE % ", only_for='cpu'"), False),
        (one_test(after="both = ('cpu', 'cuda')\n" + PER_DEVICE % ", only_for=both"), True),
        (one_test(after=PER_DEVICE % ", except_for=['cuda']"), False),
        (one_test(above="@onlyCPU", after=PER_DEVICE % ""), False),
        ("if HAS_GPU:\n  class T(TestCase):\n    test_a = Template.check_a\n", True),
        ("class T(TestCase):\n    def test_a(self):\n        no python\n", None),
    ],
)
def test_the_source_says_whether_upstream_runs_a_test_on_cuda(tmp_path, source, on_cuda):
    assert missing(account_of(tmp_path, source)) == {"T::test_a": on_cuda}


def test_a_class_with_no_copy_for_the_device_lacks_one_for_each_of_the_cpus(tmp_path):
    account = account_of(tmp_path, one_test(after=PER_DEVICE % ", only_for=('cpu', 'cuda')"))
    for_cpu = ["TCPU::test_a_cpu_int8", "TCPU::test_a_cpu_bool"]
    assert missing(account, *for_cpu) == {
        "TNPU::test_a_npu_int8": True,
        "TNPU::test_a_npu_bool": True,
    }
    assert not missing(account, *for_cpu, "TPRIVATEUSE1::test_a_npu_int8")
    assert not missing(account, *for_cpu, "TCUDA::test_a_cuda_int8")


def test_a_template_counts_in_the_classes_that_get_copies_of_it(tmp_path):
    source = """
        from inductor.common import Template, copy_tests
        Dynamic = make_dynamic_cls(Template)
        class CpuTests(TestCase): ...
        copy_tests(Dynamic, CpuTests, "cpu")
        if HAS_GPU:
            class GpuTests(TestCase): ...
            copy_tests(Dynamic, GpuTests, GPU_TYPE)
    """
    others = {"test/inductor/common.py": "class Template:\n    def test_a(self): x.cuda()\n"}
    account = account_of(tmp_path, source, others=others)
    (lost,) = account.uncollected(["CpuTests::test_a_dynamic_cpu"])
    assert (lost.id, lost.on_cuda) == (f"{PATH}::GpuTests::test_a", True)
    assert lost.reason == "it is defined only under `if HAS_GPU`"
    assert not account.on_cuda(Result(f"{PATH}::CpuTests::test_a_dynamic_cpu", "skipped"))


def test_mixins_and_deleted_classes_are_not_missed(tmp_path):
    source = """
        class Mixin:
            def test_a(self): ...
        class TestBase(Mixin, TestCase): ...
        class TestOwn(TestBase): ...
        del TestBase
    """
    assert missing(account_of(tmp_path, source)) == {"TestOwn::test_a": False}


@pytest.mark.parametrize(
    ("upstream", "adapted", "name", "on_cuda"),
    [
        (one_test("x.cuda()"), one_test("x.to(device_type)"), "T::test_a", True),
        (one_test("x.sum()"), one_test("x.npu().sum()"), "T::test_a", False),
        (one_test("helper()"), one_test("helper()", before="import npu"), "T::test_a", True),
        (one_test(), one_test(name="test_ours"), "T::test_ours", False),
        (one_test("x.cuda()", name="test_cuda"), one_test(name="test_npu"), "T::test_npu", True),
        (one_test("f('cuda')"), one_test(), "T::test_a_device_cpu", False),
        (one_test(), one_test(after=PER_DEVICE % ""), "TCPU::test_a_cpu", False),
    ],
    ids=["freed", "moved", "by a helper", "added", "renamed", "a parameter", "a copy"],
)
def test_a_pass_on_the_device_counts_if_upstream_has_it_there(
    tmp_path, upstream, adapted, name, on_cuda
):
    result = Result(f"{PATH}::{name}", "passed", used_device=True)
    assert account_of(tmp_path, adapted, upstream).on_cuda(result) == on_cuda


@pytest.mark.parametrize(
    ("upstream", "adapted", "on_cuda"),
    [
        ("TEST_CUDA and x.cuda()", "TEST_CUDA and x.cuda()", True),
        ("x.cuda()", "x.cpu()", True),
        ("torch.get_autocast_dtype('cuda')", "torch.get_autocast_dtype('cuda')", False),
    ],
)
def test_an_idle_pass_counts_if_cuda_would_have_had_work(tmp_path, upstream, adapted, on_cuda):
    account = account_of(tmp_path, one_test(adapted), one_test(upstream))
    assert account.on_cuda(Result(f"{PATH}::T::test_a", "passed", used_device=False)) == on_cuda


def test_a_test_that_a_patch_removes_still_counts(tmp_path):
    upstream = one_test() + dedent("def test_b():\n    x.cuda()\n")
    (lost,) = account_of(tmp_path, one_test(), upstream).uncollected(["T::test_a"])
    assert (lost.id, lost.reason, lost.on_cuda) == (f"{PATH}::test_b", "a patch removes it", True)


def test_a_class_that_is_lost_for_no_visible_reason_may_be_lost_on_cuda_too(tmp_path):
    account = account_of(
        tmp_path, one_test("x.cuda()", before="def test_b(): ...\n@makes_a_function")
    )
    assert missing(account, "test_b") == {"T::test_a": None}
