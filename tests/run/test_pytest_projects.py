"""A test means what it means under pytest."""

import subprocess
import xml.etree.ElementTree as ET

from support import as_json, outcomes, torchgraft, write

PROJECT = {
    "pyproject.toml": """
        [tool.pytest.ini_options]
        addopts = "--strict-markers -x -v --ff"
        filterwarnings = ["error::UserWarning"]
        xfail_strict = true
        pythonpath = ["src"]
        python_functions = ["test_*", "check_*"]
    """,
    "src/library.py": "",
    "conftest.py": """
        import os, pytest
        def pytest_configure(config):
            os.environ["CONFIGURED"] = "1"
        @pytest.fixture
        def size():
            return 2
    """,
    "test/conftest.py": """
        import pytest
        collect_ignore = ["test_ignored.py"]
        @pytest.fixture(autouse=True)
        def no_leak(request):
            yield
            assert "leaks" not in request.node.name
        def pytest_generate_tests(metafunc):
            if "dtype" in metafunc.fixturenames:
                metafunc.parametrize("dtype", ["half", "float"])
    """,
    "test/test_ignored.py": "def test_ignored(): assert False",
    "test/test_a.py": """
        import os, warnings, pytest, library
        assert os.environ["CONFIGURED"]
        def test_fixture(size): assert size == 2
        def test_leaks(): pass
        def test_dtype(dtype): assert dtype == "float"
        def test_warns(): warnings.warn("slow")
        @pytest.mark.filterwarnings("ignore:slow")
        def test_may_warn(): warnings.warn("slow")
        @pytest.mark.xfail
        def test_fixed(): pass
        def check_named(cache): cache.set("a/b", 1)
    """,
}
WARNS = "import warnings, pytest\ndef test_warns(): warnings.warn('slow')\n"
PYTORCHS = """
    def pytest_addoption(parser):
        parser.addini("junit_logging_reruns", "")
    def pytest_pycollect_makemodule(no_such_argument): pass
"""


def run(folder, python, tree=".", status=1):
    flags = ("--tree", tree, "--out", "out", "--python", python, "--backend", "cpu", "-j", "1")
    return as_json("run", *flags, cwd=folder, status=status)


def test_a_projects_verdicts_are_those_of_pytest(tmp_path, python):
    write(tmp_path, PROJECT)
    command = [python, "-m", "pytest", "--maxfail=99", "--junitxml=own.xml", "test"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    words = {"failure": "failed", "error": "error"}
    expected = {
        case.get("name"): next((words[each.tag] for each in case if each.tag in words), "passed")
        for case in ET.parse(tmp_path / "own.xml").iter("testcase")
    }
    assert sorted(expected.values()) == ["error", *["failed"] * 3, *["passed"] * 4]
    expected["test/test_ignored.py"] = "skipped"
    assert outcomes(run(tmp_path, python)) == expected

    # An adapted tree takes the settings along, and follows them.
    (tmp_path / "patches").mkdir()
    write(tmp_path, {"up/test/test_w.py": WARNS, "up/tox.ini": "[pytest]\n"})
    torchgraft("apply", "--upstream", "up", "--patches", "patches", "--out", "tree", cwd=tmp_path)
    write(tmp_path, {"up/tox.ini": "[pytest]\nfilterwarnings = error\n"})
    assert outcomes(run(tmp_path, python, "tree")) == {"test_warns": "failed"}


def test_marks_hold_with_no_settings_and_pytorchs_own_stay_out(tmp_path, python):
    strict = "@pytest.mark.filterwarnings('error')\ndef test_strict(): warnings.warn('slow')\n"
    write(tmp_path, {
        "pytest.ini": "[pytest]\nfilterwarnings = error\n",  # of a project around the tree
        "tree/pytest.ini": "[pytest]\njunit_logging_reruns = all\nfilterwarnings = error\n",
        "tree/test/conftest.py": PYTORCHS,
        "tree/test/test_w.py": WARNS + strict,
        "tree/test/own/conftest.py": "import pytest\n@pytest.fixture\ndef size(): return 2\n",
        "tree/test/own/test_o.py": "def test_own(size): assert size == 2\n",
        "tree/test/added/conftest.py": PYTORCHS + "    import pytest\n    @pytest.fixture\n    def more(): pass\n",
        "tree/test/added/test_m.py": "def test_added(more): pass\n",
    })  # fmt: skip
    passed = dict.fromkeys(("test_warns", "test_own", "test_added"), "passed")
    assert outcomes(run(tmp_path, python, "tree")) == passed | {"test_strict": "failed"}


def test_a_conftest_that_fails_is_never_passed_over(tmp_path, python):
    write(tmp_path / "test", {
        "broken/conftest.py": "import no_such_module",
        "broken/test_a.py": "def test_a(): pass",
        "late/conftest.py": "def pytest_sessionfinish(session): session.exitstatus = 1",
        "late/test_b.py": "def test_b(): pass",
    })  # fmt: skip
    report = run(tmp_path, python)
    errors = {"test/broken/test_a.py": "error", "test/late/test_b.py": "error"}
    assert outcomes(report) == errors | {"test_b": "passed"}
    assert "no_such_module" in report["tests"][0]["message"]
