import pytest

from support import as_json, write

TESTS = """
    import torch
    import torch.nn.functional as F
    from torch import sinh as hyperbolic
    from torch.nn.modules.linear import Linear

    def helper(x):
        return torch.sinh(x)

    class TestA(TestCase):
        def test_helped(self):
            helper(1)

        def test_method(self, device):
            x.sinh()

        @unittest.skipIf(not TEST_CUDA, "needs CUDA")
        def test_alias(self):
            hyperbolic(1)

        def test_other(self, hyperbolic):
            hyperbolic(F.linear(Linear(1, 1)))

        @ops(op_db)
        def test_table(self, device, op): ...
"""


@pytest.fixture
def find(tmp_path):
    write(tmp_path, {"up/test/test_a.py": TESTS})
    return lambda *arguments: as_json("api", "find", "--upstream", "up", *arguments, cwd=tmp_path)


def rows(report):
    return [(t["id"].rpartition("::")[2], t["via"], t["runs_on"]) for t in report["tests"]]


def test_each_way_of_use_is_found_and_ranked(find, python):
    assert rows(find("torch.sinh", "--python", python)) == [
        ("test_alias", "direct", "cuda-gated"),
        ("test_method", "method", "device"),
        ("test_helped", "helper", "cpu-only"),
        ("test_table", "opinfo", "device"),
    ]


def test_a_reexport_is_the_same_api_and_a_changed_file_is_read_again(find, tmp_path):
    assert rows(find("torch.nn.Linear")) == [("test_other", "direct", "cpu-only")]
    write(tmp_path, {"up/test/test_a.py": TESTS.replace("Linear(1, 1)", "1")})
    assert rows(find("torch.nn.Linear")) == []


def test_only_files_that_name_the_api_are_parsed_whatever_was_searched_before(find, tmp_path):
    write(tmp_path, {"up/test/test_broken.py": "def test_a(: torch.cosh"})

    def names_the_broken_file(api):
        return any("test_broken.py is not searched" in each for each in find(api)["warnings"])

    assert not names_the_broken_file("torch.sinh")
    assert names_the_broken_file("torch.cosh")
    assert not names_the_broken_file("torch.sinh")


def test_a_misspelt_name_gets_near_ones(find):
    assert "Did you mean torch.nn.Linear" in find("torch.nn.Lineer")["warnings"][-1]


METHODS = """
    import torch
    from torch import fx, nn

    class Net(nn.Module): ...

    class TestB(TestCase):
        def setUp(self):
            self.stepper = torch.optim.SGD([], lr=1)

        def test_attribute(self):
            self.stepper.zero_grad()

        def test_parameter(self, optim_cls):
            optimizer = optim_cls([])
            optimizer.zero_grad()

        def test_module(self):
            opt = Net().to("cpu")
            opt.zero_grad()

        def test_graph(self):
            for each in fx.symbolic_trace(Net()).graph.nodes:
                each.prepend(None)
"""


@pytest.mark.parametrize(
    ("api", "tests"),
    [
        ("torch.optim.Optimizer.zero_grad", {"test_attribute", "test_parameter"}),
        ("torch.optim.sgd.SGD.zero_grad", {"test_attribute"}),
        ("torch.nn.Module.zero_grad", {"test_module"}),
        ("torch.fx.Node.prepend", {"test_graph"}),
    ],
)
def test_a_method_is_found_by_the_class_of_its_receiver(find, tmp_path, api, tests):
    write(tmp_path, {"up/test/test_b.py": METHODS})
    assert {name for name, _, _ in rows(find(api))} == tests
