"""What runs for a test without its calling it: pytest's fixtures, and set-up functions."""

import pytest

from small_trees import FILE, adapt_tree

TEST = "@MARK\ndef test_a({}):\n    assert torch.ones(1).cuda()\n"
METHOD = "    @GATE\n    def test_a(self):\n        assert torch.ones(1).cuda()\n"
# Each reaches USE in another way.
WAYS = {
    "argument": "@pytest.fixture\ndef x():\n    return USE\n" + TEST.format("x"),
    "named": "@pytest.fixture(name='x')\ndef make():\n    return USE\n" + TEST.format("x"),
    "named like a test": "@pytest.fixture\ndef test_x():\n    return USE\n" + TEST.format("test_x"),
    "chained": "@pytest.fixture\ndef y():\n    yield USE\n@pytest.fixture\ndef x(y): ...\n"
    + TEST.format("x"),
    "autouse": "@pytest.fixture(autouse=True)\ndef x():\n    USE\n" + TEST.format(""),
    "usefixtures": "@pytest.fixture\ndef x():\n    USE\n@pytest.mark.usefixtures('x')\n"
    + TEST.format(""),
    "pytestmark": "pytestmark = pytest.mark.usefixtures('x')\n@pytest.fixture\ndef x():\n    USE\n"
    + TEST.format(""),
    "indirect": "@pytest.fixture\ndef x(request):\n    USE\n"
    "@pytest.mark.parametrize('x', [1], indirect=True)\n" + TEST.format("x"),
    "looked up": "@pytest.fixture\ndef x():\n    USE\n"
    + TEST.format("request, name")
    + "    request.getfixturevalue(name)\n",
    "in the class": "class TestA:\n    @pytest.fixture(autouse=True)\n    def x(self):\n        USE\n"
    + METHOD,
    "a registry": "CASES = []\ndef case(f):\n    CASES.append(f)\n@case\ndef one():\n    USE\n"
    + TEST.format("")
    + "    CASES[0]()\n",
    **{
        name: f"class TestA(Base):\n    async def {name}(self):\n        USE\n{METHOD}"
        for name in ("asyncSetUp", "asyncTearDown", "setup_class", "teardown_method")
    },
    **{
        name: f"def {name}(given):\n    USE\n" + TEST.format("")
        for name in ("setup_module", "setup_function", "teardown_module", "pytest_generate_tests")
    },
}


@pytest.mark.parametrize("way", WAYS)
def test_set_up_is_rewritten_with_its_test(tmp_path, way):
    result = adapt_tree(tmp_path, WAYS[way].replace("USE", "torch.ones(2).cuda()"))
    assert len(result.freed) == 1
    assert "torch.ones(2).to(device_type)" in result.text


@pytest.mark.parametrize("way", WAYS)
def test_set_up_that_needs_cuda_keeps_its_test(tmp_path, way):
    result = adapt_tree(tmp_path, WAYS[way].replace("USE", "torch.cuda.CUDAGraph()"))
    assert not result.text
    assert "CUDAGraph" in result.reasons


def test_an_argument_that_parametrize_fills_is_no_fixture(tmp_path):
    code = "@pytest.fixture\ndef x():\n    torch.cuda.CUDAGraph()\n"
    code += "@pytest.mark.parametrize('x', [1])\n" + TEST.format("x")
    assert adapt_tree(tmp_path, code).freed == ["test_a"]


def test_a_moved_test_takes_its_fixture_along(tmp_path):
    code = "@pytest.fixture\ndef x():\n    return torch.ones(2)\ndef test_a(x):\n    x + torch.ones(1)\n"
    assert "torch.ones(2, device=device_type)" in adapt_tree(tmp_path, code, move=True).text


@pytest.mark.parametrize(("options", "argument"), [("", "x"), ("autouse=True", "")])
@pytest.mark.parametrize("home", ["test/conftest.py", "test/shared.py"])
def test_a_fixture_of_another_file_is_followed(tmp_path, home, options, argument):
    fixture = f"@pytest.fixture({options})\ndef x():\n    return {{}}\n"
    code = "from shared import x\n" * ("shared" in home) + TEST.format(argument)
    others = {home: fixture.format("torch.ones(2).cuda()")}
    result = adapt_tree(tmp_path / "frees", code, others, selectors=FILE)
    assert "torch.ones(2).to(device_type)" in result.texts[home]
    others = {home: fixture.format("torch.cuda.CUDAGraph()")}
    assert "CUDAGraph" in adapt_tree(tmp_path / "stays", code, others).reasons
    code = code.replace("@MARK\n", "").replace(".cuda()", "")
    result = adapt_tree(tmp_path / "cpu", code, {home: fixture.format("torch.ones(2)")}, move=True)
    assert "makes CPU tensors" in result.reasons


@pytest.mark.parametrize(
    "gate",
    [
        'pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no")',
        'card = pytest.mark.skipif(not torch.cuda.is_available(), reason="no")\npytestmark = [card]',
        "@pytest.fixture(autouse=True)\ndef card():\n"
        "    if not torch.cuda.is_available():\n        pytest.skip()",
        "def setup_module():\n    if not torch.cuda.is_available():\n        pytest.skip()",
    ],
)
def test_pytests_shared_gates_open_and_a_test_that_stays_gets_a_mark(tmp_path, gate):
    tests = "def test_a():\n    torch.ones(1).cuda()\ndef test_b():\n    torch.cuda.CUDAGraph()\n"
    result = adapt_tree(tmp_path, f"{gate}\n{tests}")
    assert result.freed == ["test_a"]
    above, _, below = result.text.partition("def test_a")
    assert "not torch.accelerator.is_available()" in above
    assert "@card\n" in below or "@pytest.mark.skipif(not torch.cuda.is_available()" in below


def test_a_fixture_for_both_devices_names_the_cpu_once(tmp_path):
    code = """
        @pytest.fixture(params=["cpu", "cuda"])
        def device(request):
            if request.param == "cuda" and not torch.cuda.is_available():
                pytest.skip()
            return request.param
        def test_a(device):
            torch.ones(1, device=device)
    """
    assert 'params=sorted({"cpu", device_type})' in adapt_tree(tmp_path, code).text


def test_a_helpers_patch_names_the_other_files_that_it_changes(tmp_path):
    others = {
        "test/shared.py": "def ones():\n    return torch.ones(2).cuda()\n",
        "test/test_b.py": "import shared\n",
        "test/test_c.py": "",
    }
    code = "from shared import ones\n" + TEST.format("") + "    ones()\n"
    (warning,) = adapt_tree(tmp_path, code, others, selectors=FILE).warnings
    assert "test/shared.py" in warning
    assert "selected: test/test_b.py." in warning
