"""A gate is known by its definition, and keeps the number of devices that it asks for."""

import pytest

from small_trees import adapt_tree

TESTS = """
class TestA(unittest.TestCase):
    @{0}
    def test_a(self):
        torch.ones(1).cuda()

    @{0}
    def test_b(self):
        torch.cuda.CUDAGraph()
"""
FEW = "torch.cuda.device_count() < 3"
# A definition, and the decorator that uses it. Each asks for three cards.
GATES = [
    (f"{{}} = unittest.skipIf({FEW}, '')", "{}"),
    ("{} = unittest.skipUnless(3 <= torch.cuda.device_count(), '')", "{}"),
    (
        "{} = torch.cuda.is_available() and torch.cuda.device_count() > 2",
        "unittest.skipUnless({}, '')",
    ),
    ("{} = torch.cuda.device_count()", "unittest.skipIf({} < 3, '')"),
    ("def {}():\n    return torch.cuda.device_count() >= 3", "unittest.skipUnless({}(), '')"),
    (f"def {{}}(test):\n    return unittest.skipIf({FEW}, '')(test)", "{}"),
    (f"def {{}}(test):\n    return unittest.skip('')(test) if {FEW} else test", "{}"),
    ("def {}(n):\n    return unittest.skipIf(torch.cuda.device_count() < n, '')", "{}(3)"),
    ("def {}(n=3):\n    return unittest.skipIf(torch.cuda.device_count() < n, '')", "{}()"),
    (
        f"def {{}}(test):\n    def run(*given):\n        if {FEW}:\n"
        "            raise unittest.SkipTest()\n        return test(*given)\n    return run",
        "{}",
    ),
]
HOMES = {
    "": "",
    "test/shared.py": "shared",
    "torch/testing/_internal/common_cuda.py": "torch.testing._internal.common_cuda",
}


def with_gate(folder, definition, use, home):
    if not home:
        return adapt_tree(folder, definition + TESTS.format(use))
    name = definition.removeprefix("def ").partition("(")[0].partition(" ")[0]
    code = f"from {HOMES[home]} import {name}" + TESTS.format(use)
    return adapt_tree(folder, code, {home: definition})


@pytest.mark.parametrize("home", HOMES)
@pytest.mark.parametrize("name", ["three", "requires_cuda"])
@pytest.mark.parametrize(("definition", "use"), GATES)
def test_a_plain_gate_is_replaced_for_the_freed_test_only(tmp_path, definition, use, name, home):
    result = with_gate(tmp_path, definition.format(name), use.format(name), home)
    assert result.freed == ["TestA.test_a"]
    above, _, below = result.text.partition("def test_a")
    assert "accelerator.device_count() < 3" in above or "accelerator.device_count() >= 3" in above
    assert f"@{use.format(name)}\n" in below
    assert home not in result.texts
    assert home or definition.format(name) in result.text


@pytest.mark.parametrize("home", ["", "test/shared.py"])
@pytest.mark.parametrize(
    ("definition", "use"),
    [
        (
            "def requires_cuda(test):\n    if BIG and torch.cuda.is_available():\n"
            "        return test\n    return unittest.skip('')(test)",
            "requires_cuda",
        ),
        ("TEST_CUDA = torch.cuda.is_available() and BIG", "unittest.skipUnless(TEST_CUDA, '')"),
        ("enough = torch.cuda.device_count() >= RANKS", "unittest.skipUnless(enough, '')"),
    ],
)
def test_a_gate_that_says_more_stays_closed_for_the_test_that_stays(
    tmp_path, definition, use, home
):
    result = with_gate(tmp_path, definition, use, home)
    assert (result.freed, result.texts) == ([], {})


def test_upstreams_gate_for_several_cards_is_known_without_its_file(tmp_path):
    code = "from torch.testing._internal.distributed._tensor.common_dtensor import skip_unless_torch_gpu"
    result = adapt_tree(tmp_path, code + TESTS.format("skip_unless_torch_gpu"))
    assert "torch.accelerator.device_count() < 2" in result.text


def test_a_gate_for_a_card_in_each_rank_counts_the_ranks(tmp_path):
    code = """
        from torch.testing._internal.common_distributed import skip_if_no_gpu
        class TestA(unittest.TestCase):
            world_size = 4
            @skip_if_no_gpu
            def test_a(self):
                torch.ones(1).cuda()
    """
    assert "torch.accelerator.device_count() < 4" in adapt_tree(tmp_path, code).text


def test_a_mark_stays_a_mark_since_unittest_cannot_skip_a_plain_class(tmp_path):
    code = """
        card = pytest.mark.skipif(not torch.cuda.is_available(), reason="no")
        @card
        class TestA:
            def test_a(self):
                torch.ones(1).cuda()
    """
    assert "@pytest.mark.skipif(" in adapt_tree(tmp_path, code).text


@pytest.mark.parametrize(
    "use", ["lab.on_card", "unittest.skipUnless(lab.OK, '')", "pytest.mark.card"]
)
def test_a_gate_that_cannot_be_read_is_listed(tmp_path, use):
    result = adapt_tree(tmp_path, "import lab" + TESTS.format(use))
    assert (result.freed, result.text) == ([], "")
    assert "may be a gate" in result.reasons


def test_a_gate_before_an_extension_stays(tmp_path):
    code = """
        @GATE
        class TestA(unittest.TestCase):
            def test_a(self):
                import built.kernels
                self.assertTrue(torch.ops.built.both(True, True))
    """
    result = adapt_tree(tmp_path, code)
    assert not result.text
    assert "imports built.kernels behind its gate" in result.reasons


def test_a_cpu_test_gains_no_gate_from_one_under_main(tmp_path):
    code = """
        from torch._inductor.utils import run_and_get_code
        class TestA(unittest.TestCase):
            device_type = "cuda"

            def test_card(self):
                run_and_get_code(f, torch.ones(1).cuda())

            def test_host(self):
                run_and_get_code(f, torch.ones(1))

            def test_text(self):
                self.assertExpectedInline(f(torch.ones(1)), "1")
        if __name__ == "__main__":
            if torch.cuda.is_available():
                unittest.main()
    """
    text = adapt_tree(tmp_path, code).text
    assert "@requires_accelerator_and_generated_code\n    def test_card" in text
    assert "\n\n    def test_host" in text
    assert "\n\n    def test_text" in text
