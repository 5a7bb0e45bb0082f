"""What keeps a test on the CPU, beside what only looks as if it did."""

from textwrap import dedent, indent

import pytest

from torchgraft.adapt.catalogue import all_rules
from torchgraft.adapt.examples import adapt_definitions


def moved(code, **settings):
    result, text = adapt_definitions(code, all_rules(()), moved=("",), **settings)
    return result.moved, text


def in_a_test(body):
    imported = "from elsewhere import Mode, MODE, buffer, data, Failure\n"
    return f"{imported}def test_a(self):\n    x = torch.ones(2)\n{indent(dedent(body), '    ')}"


SUBCLASS = "class Sub(torch.Tensor): ...\n"
OWN_OP = 'torch.library.custom_op("mine::f", f, mutates_args=())\ntorch.ops.mine.f(x)'


@pytest.mark.parametrize(
    ("harmless", "telling"),
    [
        ("x.sum(Mode.FAST)", "x + Mode.weights"),
        ("with buffer() as f:\n    torch.save(x, f)", "x + buffer()"),
        ("if not MODE:\n    x += 1", "x + MODE"),
        ("self.assertRaises(Failure, x.item)", "data(x)"),
        ("assert x.device == x.sum().device", 'assert x.device.type == "cpu"'),
        ("x.untyped_storage().nbytes()", "x.set_(torch.FloatStorage(2))"),
        ("torch.utils.data.TensorDataset(x)", "torch.utils.data.DataLoader([x], num_workers=2)"),
        (SUBCLASS + "Sub(x)", SUBCLASS + "Sub([1, 2]) + x"),
        (OWN_OP, "torch.ops.theirs.f(x)"),
        ('assert x.all(), "wrong device"', 'assert "device" not in str(x + 1)'),
        ('eval("x + 1")', 'eval("x + torch.ones(2)")'),
        (
            "Sub._make_wrapper_subclass(Sub, [2], device=x.device)",
            "x._make_wrapper_subclass(x, [2])",
        ),
    ],
)
def test_a_reason_holds_only_where_it_is_true(harmless, telling):
    assert moved(in_a_test(harmless))[0] == ["test_a"]
    assert moved(in_a_test(telling))[0] == []


SCRIPTED = """
    def test_a():
        @torch.jit.script
        def f({}):
            return torch.ones(2) + x

        f(torch.ones(2))
"""


@pytest.mark.parametrize("parameter", ["x", "x: torch.Tensor"])
def test_scripted_code_takes_the_device_of_its_input(parameter):
    names, text = moved(SCRIPTED.format(parameter))
    assert names == ["test_a"]
    assert "torch.ones(2, device=x.device) + x" in text


def test_scripted_code_with_no_tensor_input_needs_a_vendors_spelling():
    code = SCRIPTED.format("x: int")
    assert moved(code)[0] == []
    assert 'torch.ones(2, device="npu") + x' in moved(code, spelling=".npu()")[1]


def test_a_function_is_scripted_by_the_helper_that_it_is_given_to():
    _, text = moved("""
        def check(function):
            torch.jit.script(function)(torch.ones(2))

        def test_a():
            def f(x):
                return x + torch.ones(2)

            check(f)
    """)
    assert "x + torch.ones(2, device=x.device)" in text


def test_a_decorators_tensors_and_a_plain_inner_function_are_not_scripted():
    _, text = moved("""
        def test_a():
            def make():
                return torch.ones(2)

            @functools.partial(torch.jit.trace, example_inputs=torch.ones(3))
            def f(n: int):
                return n

            torch.jit.script(f)(make())
    """)
    assert text.count("device=device_type") == 2


@pytest.mark.parametrize(
    ("copying", "expected"),
    [("with_patches(TestA, dynamic=True)", ["TestA.test_a"]), ('copy_tests(TestA, "cpu")', [])],
)
def test_a_class_is_a_template_only_if_its_copies_may_get_a_device(copying, expected):
    code = f"class TestA(TestCase):\n    def test_a(self):\n        torch.ones(2)\n{copying}"
    assert moved(code)[0] == expected


@pytest.mark.parametrize(("helper", "expected"), [("2", ["TestA.test_a"]), ("torch.ones(2)", [])])
def test_a_base_in_a_namespace_is_read(helper, expected):
    names, _ = moved(f"""
        class Namespace:
            class Base(TestCase):
                def setUp(self):
                    self.other = {helper}

                def test_base(self):
                    torch.ones(1)

        class TestA(Namespace.Base):
            def test_a(self):
                torch.ones(2) + self.other
    """)
    assert names == expected
