"""What counts as freed, and what a freed test still asks for."""

import pytest

from rule_examples import adapted
from support import write
from torchgraft.backends.capabilities import Capability
from torchgraft.backends.profile import load_profile
from torchgraft.errors import TorchgraftError

USE = "self.assertTrue(torch.ones(1).cuda().all())"


def one_test(decorators, body=USE, after=""):
    lines = [f"    {each}" for each in decorators.split("\n")]
    return "\n".join(
        [
            "class TestA(TestCase):",
            *lines,
            "    def test_a(self, device):",
            f"        {body}",
            after,
        ]
    )


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (one_test('@unittest.skip("broken")\n@requires_cuda'), "skips it anyway"),
        (one_test('@unittest.skipIf(not IS_FBCODE, "")\n@requires_cuda'), "skips it anyway"),
        (one_test('@unittest.skipIf(not TEST_XPU, "")\n@requires_cuda'), "skips it anyway"),
        (one_test('@largeTensorTest("9GB")\n@onlyCUDA'), "skips it anyway"),
        (one_test("@requires_cuda", f"raise unittest.SkipTest()\n        {USE}"), "at once"),
        (one_test("@requires_cuda", "self.assertTrue(torch.ones(1))"), "nothing on the device"),
        (
            one_test(
                "@requires_cuda",
                after='instantiate_device_type_tests(TestA, globals(), only_for="xpu")',
            ),
            "another vendor",
        ),
        (
            "def check(x):\n    if x.is_cuda:\n        assert x\n"
            + one_test("@requires_cuda", "check(x.cuda())"),
            "assertions run on CUDA only",
        ),
        (
            one_test("@requires_cuda", f'dist.init_process_group("gloo")\n        {USE}')
            + "# gloo",
            "gloo",
        ),
        (
            'def start(name="nccl"): ...\n'
            + one_test("@requires_gloo()\n@requires_cuda", f'start("gloo")\n        {USE}'),
            "gloo",
        ),
        (one_test("@unittest.expectedFailure\n@requires_cuda"), "records a failure"),
        (
            "class TestA(TestCase):\n    @property\n    def kind(self):\n"
            '        return "cuda" if torch.cuda.is_available() else "cpu"\n'
            "    def test_a(self):\n        self.assertTrue(torch.ones(1))",
            "nothing reads the property",
        ),
        (one_test("@requires_cuda", "assert torch.cuda.Stream(device=1)"), "nothing on the device"),
        (
            one_test("@requires_cuda", 'for kind in ("cpu", "cuda"): torch.ones(1).neg()'),
            "nothing on the device",
        ),
        (one_test("@requires_ucc()\n@requires_cuda"), "ucc"),
        (one_test("@requires_cuda", "with FakeTensorMode():\n            x.cuda()"), "fake"),
        (
            one_test(
                "@requires_cuda",
                "self.assertTrue(torch.ones(1))",
                "instantiate_device_type_tests(TestA, globals())",
            ),
            "nothing on the device",
        ),
        (
            "class Mixin:\n    def process_group(self):\n        raise NotImplementedError\n"
            "    @requires_cuda\n    def test_a(self):\n        self.process_group().send(x.cuda())",
            "template",
        ),
        (
            "import torch.nn.parallel as dp\n"
            + one_test("@requires_cuda", f"dp.replicate(net, [0, 1])\n        {USE}"),
            "DataParallel",
        ),
        (
            one_test(
                "@requires_gpu", f"self.common(self.device)\n        {USE}", "copy_tests(TestA, B)"
            ),
            "template",
        ),
    ],
)
def test_not_freed(code, reason):
    result, _ = adapted(code)
    assert result.freed == []
    assert any(reason in site.reason for site in result.left)


COMPILES = "torch.compile(f)(x.cuda())"


@pytest.mark.parametrize(
    ("gate", "body", "capability", "new_gate"),
    [
        ("@requires_gpu", COMPILES, "inductor", "@requires_accelerator_and_inductor"),
        ("@requires_cuda_and_triton", COMPILES, "inductor", "@requires_accelerator_and_inductor"),
        ("@requires_cuda_and_triton", "x.cuda().sum()", None, "@requires_accelerator"),
        (
            "@requires_gpu",
            "with patch(max_autotune=True, cache_triton_templates=True): run(x.cuda())",
            "autotuning",
            "@requires_accelerator_and_autotuning",
        ),
        ("@requires_nccl()", "x.cuda()", "collectives", "@requires_accelerator_and_collectives"),
        ("@requires_gpu", 'run(x.cuda(), "triton_")', "triton", "@requires_accelerator_and_triton"),
        (
            "@requires_gpu",
            'with patch({"triton.use_block_ptr": True}): run(x.cuda())',
            "generated_code",
            "@requires_accelerator_and_generated_code",
        ),
        ("@requires_cuda", "x = x.cuda().double()", "float64", "@requires_accelerator_and_float64"),
        ("@onlyCUDA", "x = x.cuda().double()", "float64", '@onlyAcceleratorWith("float64")'),
        (
            '@unittest.skipIf(not TEST_MULTIGPU, "needs two GPUs")',
            "flex_attention(x.cuda().double())",
            "flex_attention",
            '@requires_accelerator_with("flex_attention", "float64", devices=2)',
        ),
        ("@requires_cuda", "y = x.cuda().cpu().double()", None, "@requires_accelerator"),
    ],
)
def test_one_gate_asks_for_what_the_test_needs(gate, body, capability, new_gate):
    result, text = adapted(one_test(gate, body))
    assert result.freed == ["TestA.test_a"]
    assert result.capabilities.get("TestA.test_a") == capability
    assert [line.strip() for line in text.splitlines() if "@" in line] == [new_gate]


def test_a_gate_inside_a_decorator_is_its_tests_gate():
    result, text = adapted("""
        def made(function):
            @requires_gpu
            def test(self):
                function()
            return test

        class TestA(TestCase):
            @made
            def test_a():
                run(torch.ones(1).cuda(), "triton_poi")
    """)
    assert result.capabilities == {"TestA.test_a": "triton"}
    assert "@requires_accelerator_and_triton\n    @made" in text


def test_a_class_whose_tests_all_stay_gets_one_gate():
    _, text = adapted("""
        if TEST_CUDA:
            class TestA(TestCase):
                def test_a(self):
                    torch.ones(1).cuda()

            class TestB(TestCase):
                def test_b(self):
                    torch.cuda._sleep(1)

                def test_c(self):
                    torch.cuda._sleep(2)
    """)
    assert text.count("requires CUDA") == 1
    assert '"requires CUDA")\n    class TestB' in text


@pytest.mark.parametrize(
    ("gate", "text", "capability"),
    [
        ("@requires_gpu", "20", "generated_code"),
        ("@requires_cuda", "def forward(self, x): sin", None),
    ],
)
def test_a_recorded_text_that_may_hold_anywhere_is_tried(gate, text, capability):
    result, _ = adapted(one_test(gate, f'self.assertExpectedInline(f(x.cuda()), "{text}")'))
    assert result.freed == ["TestA.test_a"]
    assert result.capabilities.get("TestA.test_a") == capability


def test_triton_is_imported_only_where_there_is_triton():
    _, text = adapted("""
        if HAS_GPU:
            import triton

        @requires_gpu
        def test_a():
            triton.cdiv(x.cuda(), 2)
    """)
    assert "if HAS_ACCELERATOR_AND_TRITON:\n    import triton" in text


def test_left_lists_no_line_that_the_patch_deletes():
    result, text = adapted("""
        devices = ("cpu", "cuda")
        class TestA(TestCase):
            def test_a(self, device): ...
        instantiate_device_type_tests(TestA, globals(), only_for=devices)
    """)
    assert "devices" not in text
    assert result.left == []


def test_an_opened_gate_gives_a_true_reason():
    _, text = adapted(one_test('@unittest.skipIf(not TEST_MULTIGPU, "NCCL needs 2 GPUs")'))
    assert '< 2, "requires 2 devices")' in text
    _, text = adapted(one_test('@unittest.skipIf(not TEST_MULTIGPU, "2 GPUs")'))
    assert '< 2, "2 accelerators")' in text


def test_a_profile_states_capabilities(tmp_path):
    own = 'version = 1\nextends = "npu"\n[capabilities]\ntriton = true\n'
    stated = load_profile("own", write(tmp_path, {"own.toml": own})).capabilities
    assert stated == {Capability.FLOAT64: False, Capability.TRITON: True}
    write(tmp_path, {"own.toml": own.replace("triton", "tritin")})
    with pytest.raises(TorchgraftError, match="tritin"):
        load_profile("own", tmp_path)


def test_a_file_that_runs_with_an_accelerator_only_has_no_cpu_test_to_move():
    main = 'if __name__ == "__main__":\n    if HAS_ACCELERATOR_AND_INDUCTOR:\n        run_tests()'
    test = one_test("@slowTest", "self.assertTrue(torch.ones(1))").replace(", device", "")
    assert adapted(test, moved=("",))[0].moved == ["TestA.test_a"]
    assert adapted(f"{test}\n{main}", moved=("",))[0].moved == []


def test_a_default_device_that_is_set_on_import_opens_with_the_tests():
    setting = "if HAS_GPU:\n    torch.set_default_device(GPU_TYPE)\n"
    result, text = adapted(setting + one_test("@requires_gpu", "self.assertTrue(torch.ones(1))"))
    assert result.freed == ["TestA.test_a"]
    assert "if HAS_ACCELERATOR_AND_INDUCTOR:\n    torch.set_default_device(device_type)" in text


def test_a_files_own_gate_for_cuda_or_another_vendor_opens():
    gate = 'needs = unittest.skipUnless(torch.cuda.is_available() or TEST_XPU, "")\n'
    result, text = adapted(gate + one_test("@needs"))
    assert result.freed == ["TestA.test_a"]
    assert "@requires_accelerator\n" in text


def test_a_hint_for_the_scheduler_is_no_gate():
    assert (
        adapted(one_test("@serialTest(TEST_CUDA)", "torch.ones(1, device=device)"))[0].freed == []
    )


def test_a_moved_test_counts_only_if_it_uses_what_moves():
    result, _ = adapted(
        """
        class Empty(nn.Module):
            def __init__(self):
                super().__init__()

        class TestA(TestCase):
            class Scripted(torch.jit.ScriptModule):
                def forward(self):
                    return torch.ones(1)
            def setUp(self):
                self.x = torch.ones(1)
            def test_reads_the_fixture(self):
                self.assertTrue(self.x)
            def test_ignores_the_fixture(self):
                self.assertTrue(1)
            def test_module_without_tensors(self):
                self.assertTrue(Empty())
        """,
        moved=("",),
    )
    assert result.moved == ["TestA.test_reads_the_fixture"]


@pytest.mark.parametrize(
    ("made", "check", "moves"),
    [
        ("torch.ones(1)", "counter.op_count", True),
        ("torch.FloatTensor([1])", "counter.op_count", False),
        ("torch.ones(1)", "counter.graphs", True),
        ("torch.FloatTensor([1])", "counter.graphs", False),
        ("torch.ones(1)", "counter.graphs[0].code", False),
    ],
)
def test_a_compiled_function_moves_unless_the_test_would_notice(made, check, moves):
    code = f"def test_a():\n    torch.compile(lambda: {made})()\n    assert {check}"
    assert bool(adapted(code, moved=("",))[0].moved) == moves


@pytest.mark.parametrize(
    "devices",
    [
        'if NO_CPU:\n    kinds = ("cuda",)\nelse:\n    kinds = ("cpu", "cuda")',
        'kinds = ["cpu", "cuda"]\nif TEST_HPU:\n    kinds.append("hpu")',
    ],
)
def test_a_class_is_made_for_the_device_if_a_condition_shapes_its_list(devices):
    call = "instantiate_device_type_tests(TestA, globals(), only_for=kinds)"
    result, text = adapted(one_test("@onlyCUDA", after=f"{devices}\n{call}"))
    assert len(result.freed) == 1
    assert "only_for" not in text
