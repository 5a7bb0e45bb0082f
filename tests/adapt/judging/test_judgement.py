import pytest

from rule_examples import adapted


def test_a_helper_that_needs_cuda_keeps_its_callers_gated():
    result, code = adapted("""
        def capture(x):
            return torch.cuda.CUDAGraph()

        class TestA(TestCase):
            @requires_cuda
            def test_graph(self):
                capture(torch.ones(1).cuda())

            @requires_cuda
            def test_plain(self):
                torch.ones(1).cuda()
    """)
    assert result.freed == ["TestA.test_plain"]
    assert (
        "@requires_cuda\n    def test_graph(self):\n        capture(torch.ones(1).cuda())" in code
    )
    assert {site.test for site in result.left} == {"capture", "TestA.test_graph"}
    assert all("CUDAGraph" in site.reason for site in result.left)


def test_a_helper_stays_for_a_caller_that_runs_without_cuda():
    result, _ = adapted("""
        def make():
            return torch.ones(1, device="cuda")

        class TestA(TestCase):
            def test_fake(self):
                with FakeTensorMode():
                    make()

            @requires_cuda
            def test_real(self):
                make()
    """)
    assert result.content is None
    assert "test_fake" in result.left[-1].reason


@pytest.mark.parametrize(
    ("above", "inside", "below", "own_gate"),
    [
        (
            '@unittest.skipIf(not TEST_CUDA, "no")',
            "pass",
            "",
            '@unittest.skipIf(not TEST_CUDA, "no")',
        ),
        (
            "",
            "def setUp(self):\n        if not TEST_CUDA:\n            self.skipTest('')",
            "",
            "skipUnless(TEST_CUDA",
        ),
        (
            "",
            "pass",
            'if __name__ == "__main__":\n    if TEST_CUDA:\n        run_tests()',
            "skipUnless(TEST_CUDA",
        ),
        ("if not TEST_CUDA:\n    sys.exit(0)", "pass", "", "skipUnless(TEST_CUDA"),
        (
            "",
            "pass",
            'instantiate_device_type_tests(TestA, globals(), only_for="cuda")',
            "@onlyCUDA",
        ),
    ],
)
def test_a_shared_gate_opens_and_moves_onto_the_test_that_needs_it(above, inside, below, own_gate):
    result, code = adapted(
        f"{above}\nclass TestA(TestCase):\n    {inside}\n"
        "    def test_plain(self):\n        torch.ones(1).cuda()\n"
        f"    def test_graph(self):\n        torch.cuda.CUDAGraph()\n{below}"
    )
    assert result.freed == ["TestA.test_plain"]
    top, _, rest = code.partition("torch.ones(1).to(device_type)")
    assert "CUDA" not in top + rest.partition("CUDAGraph")[2]
    assert own_gate in rest.partition("def test_graph")[0]


def test_a_gate_stays_if_cuda_is_used_on_import_behind_it():
    result, _ = adapted("""
        if TEST_CUDA:
            import triton

            class TestA(TestCase):
                def test_plain(self):
                    torch.ones(1).cuda()
    """)
    assert result.content is None


def test_an_inherited_test_is_judged_with_each_subclass():
    result, code = adapted("""
        class Common:
            def test_sum(self):
                torch.ones(1, device=self.place).sum()

        @requires_cuda
        class TestGpu(Common, TestCase):
            place = "cuda"
    """)
    assert result.freed == ["Common.test_sum"]
    assert "place = device_type" in code


def test_a_local_named_device_type_is_not_captured():
    result, code = adapted("""
        def test_a(device_type):
            torch.ones(1).cuda()
    """)
    assert ".to(accelerator_type)" in code
    assert b"\naccelerator_type = getattr(" in result.content


@pytest.mark.parametrize(
    "body",
    [
        "def f(x):\n        return x.cuda()\n    torch.jit.script(f)",
        "torch.ones(1).cuda()\n    run('torch.ones(1).cuda()')",
        "torch.ones(1).cuda()\n    FileCheck().check('cuda').run(graph)",
        "nn.DataParallel(nn.ReLU().cuda())",
    ],
)
def test_what_cannot_follow_the_device_keeps_its_gate(body):
    result, _ = adapted(f"@requires_cuda\ndef test_a():\n    {body}")
    assert result.content is None
    assert result.left


@pytest.mark.parametrize(
    "body",
    [
        'self.assertRaises(RuntimeError, lambda: x.new(device="cuda"))\n    if TEST_CUDA:\n        x.cuda()',
        'with torch.autocast(device_type="cuda"):\n        run()',
    ],
)
def test_a_test_that_passes_without_cuda_is_not_changed_there(body):
    assert adapted(f"def test_a():\n    {body}")[0].content is None


def test_gates_can_be_dropped():
    result, code = adapted(
        """
        @requires_cuda
        def test_a():
            if not torch.cuda.is_available():
                return
            torch.ones(1).cuda()
        """,
        drop_gates=True,
    )
    assert code == "def test_a():\n    torch.ones(1).to(device_type)\n"
    assert b"requires_cuda" not in result.content


def test_only_what_the_release_offers_is_emitted():
    code = "@onlyCUDA\ndef test_a(device): ..."
    assert b"accelerator_utils import onlyAccelerator" in adapted(code, version=(2, 8))[0].content
    assert b" onlyAccelerator, " in adapted(code, version=(2, 13))[0].content


def test_a_helper_moves_only_with_all_of_its_callers():
    code = """
        def data():
            return torch.ones(2)

        def test_a():
            data() + torch.ones(2)

        def test_b():
            assert data().device.type == "cpu"

        def test_c():
            torch.zeros(1)
    """
    result, _ = adapted(code, moved=("",))
    assert result.moved == ["test_c"]
    assert [site.test for site in result.left] == ["test_a", "test_b"]


def test_selection_and_exclusion_go_by_test():
    code = "def test_a():\n    x.cuda()\ndef test_b():\n    x.cuda()"
    assert adapted(code, tests=("test_b",))[0].freed == ["test_b"]
    assert adapted(code, excluded=("test_b",))[0].freed == ["test_a"]


def test_a_test_behind_a_gate_under_main_is_never_moved():
    result, _ = adapted(
        """
        class TestA(TestCase):
            def test_a(self):
                torch.ones(1).cuda()

            def test_b(self):
                torch.ones(1)

        if __name__ == "__main__":
            if torch.cuda.is_available():
                run_tests()
        """,
        moved=("",),
    )
    assert "TestA.test_a" in result.freed
    assert result.moved == []


@pytest.mark.parametrize(
    ("rest", "devices"),
    [
        ("", 'sorted({"cpu", device_type})'),
        ("for name in NAMES: add_tests(name, DEVICES)", '["cpu", "cuda"]'),
    ],
)
def test_a_files_list_of_devices_never_names_the_cpu_twice(rest, devices):
    _, code = adapted(f"""
        DEVICES = ["cpu", "cuda"]

        class TestA(TestCase):
            @requires_cuda
            @parametrize("device", DEVICES)
            def test_a(self, device):
                torch.ones(1, device=device)

        {rest}
    """)
    assert f"DEVICES = {devices}" in code
