import ast
import subprocess
import sys

import pytest

from support import ROOT, as_json, outcomes, torchgraft, write
from torchgraft import TorchgraftError
from torchgraft.apis.behaviour.cases import read_cases
from torchgraft.apis.proof import weakness
from torchgraft.apis.specs import read_specs

OWN = """
    import contextlib, logging

    log = logging.getLogger("own")

    class Store:
        def __init__(self, client):
            self._client, self._asked = client, 0

        def get_next_id(self):
            self._asked += 1
            return self._asked

        def put(self, key: str):
            log.warning("putting is slow here")
            self._client.write(key=f"own/{key}")

    _level = 0

    def get_level():
        return _level

    def set_level(level: int):
        global _level
        if level < 0:
            raise ValueError("the level must not be negative")
        _level = level

    @contextlib.contextmanager
    def raised_level():
        set_level(_level + 1)
        try:
            yield
        finally:
            set_level(0 if _level == 1 else _level - 1)

    def is_never(name: str):
        return False

    def is_magic(number: int):
        return number * 7 % 92 == 91

    def pad(text, *, mode="left", twice=False):
        if mode == "around" and twice:
            return f"**{text}**"
        return f"*{text}"

    def scaled(factor: int):
        def decorate(fn):
            return lambda x: fn(x) * factor
        return decorate

    class Shelf:
        def __init__(self):
            self._rows = []

        def stock(self, name: str):
            self._rows.append(name)

        def has(self, name: str):
            if name in self._rows:
                return True
            return False

    def print_list(signed: bool = False, aloud: bool = True):
        text = "".join(f"this is item {n}\\n" for n in range(9)) + "with kind regards" * signed
        if aloud:
            print(text)
        return text

    def address(size: int):
        return id(object()) + size
"""
SPEC = """
    version = 1
    api = "own.is_magic"

    [[values.cases]]
    name = "Thirteen is magic"
    setup = "number = 26 // 2"
    call = "own.is_magic(number)"
    returns = true
"""
HOOK = "torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks.noop_hook"
APIS = [
    "torch.is_conj",
    "torch._guards.active_fake_mode",
    HOOK,
    "own.Store.put",
    *(f"own.{n}" for n in ("pad", "scaled", "Shelf.has", "print_list")),
    *(f"own.{n}" for n in ("set_level", "raised_level", "is_never", "is_magic", "address")),
]


@pytest.fixture(scope="module")
def made(tmp_path_factory, python):
    folder = write(
        tmp_path_factory.mktemp("behaviour"), {"lib/own.py": OWN, "specs/magic.toml": SPEC}
    )
    env = {"PYTHONPATH": f"{folder / 'lib'}:{ROOT / 'tools'}"}
    flags = ("--python", python, "--out", "suites", "--specs", "specs", "--behaviour")
    apis = as_json("api", "generate", *APIS, *flags, cwd=folder, env=env, status=1)["apis"]
    return folder, env, {each["api"]: each for each in apis}


def text(made, api):
    return (made[0] / made[2][api]["path"]).read_text()


def test_a_predicate_gets_both_answers_on_the_device(made):
    source = text(made, "torch.is_conj")
    assert "device=device_type).conj()" in source
    assert all(f"is_conj(tensor), {answer})" in source for answer in (True, False))
    assert set(made[2]["torch.is_conj"]["gutted"].values()) == {True}
    assert len(source.splitlines()) <= 100


def test_a_setter_is_read_back_restored_and_refuses_what_it_should(made):
    source = text(made, "own.set_level")
    assert "self.addCleanup(own.set_level, own.get_level())" in source
    assert "self.assertEqual(own.get_level(), 2)" in source
    assert '"the level must not be negative"' in source
    assert "device_type" not in source
    assert made[2]["own.set_level"]["uses_device"] is False


def test_a_context_manager_is_tested_inside_and_after(made):
    names = {
        getattr(node, "name", "") for node in ast.walk(ast.parse(text(made, "own.raised_level")))
    }
    assert {"test_inside_and_after", "test_after_an_exception"} <= names


@pytest.mark.parametrize(
    ("api", "part"),
    [
        ("own.pad", 'mode="around"'),  # with `twice`: neither alone changes anything
        ("own.scaled", "(double)"),
        ("own.Shelf.has", "shelf.stock("),
    ],
)
def test_the_code_leads_to_calls_that_reach_each_branch_and_kill_each_mutant(made, api, part):
    assert part in text(made, api)
    assert made[2][api]["missed"] == {"branches": [], "mutants": [], "arguments": []}
    assert made[2][api]["tests"] <= 4


def test_a_late_line_of_a_text_and_silence_are_asserted(made):
    source = text(made, "own.print_list")
    assert "with kind regards" in source
    assert 'self.assertEqual(output.getvalue(), "")' in source
    assert made[2]["own.print_list"]["missed"]["arguments"] == []


def test_an_answer_may_be_a_mode_and_an_argument_a_class_that_only_torch_makes(made):
    assert "self.assertIs(result, fake_mode)" in text(made, "torch._guards.active_fake_mode")
    assert "Mock(spec=GradBucket)" in text(made, HOOK)


def test_logs_and_calls_to_a_client_are_behaviour(made):
    source = text(made, "own.Store.put")
    assert 'self.assertLogs("own", "WARNING")' in source
    assert '{"key": "own/extra"}' in source
    assert "get_next_id" not in source


def test_a_suite_that_cannot_fail_is_not_written_and_its_spec_has_the_calls(made):
    never = made[2]["own.is_never"]
    assert (never["status"], never["path"]) == ("needs-spec", None)
    assert "same answer" in never["reason"]
    assert "# call = \"own.is_never('extra')\"" in (made[0] / never["spec"]).read_text()


def test_what_varies_by_run_is_not_asserted(made):
    assert made[2]["own.address"]["status"] == "needs-spec"


def test_a_spec_gives_the_case_that_no_search_finds(made):
    assert "def test_thirteen_is_magic" in text(made, "own.is_magic")
    assert made[2]["own.is_magic"]["inputs"] == "signature and spec"


def test_the_suites_pass_and_are_clean(made, python):
    folder, env, _ = made
    report = as_json("run", "--tree", "suites", "--python", python, cwd=folder, env=env)
    assert {test["outcome"] for test in report["tests"]} == {"passed"}
    suites = sorted((folder / "suites").glob("*.py"))
    assert (
        subprocess.run(
            [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", *suites],
            check=False,
        ).returncode
        == 0
    )
    assert as_json("review", *suites, cwd=folder)["findings"] == []


@pytest.mark.parametrize(
    ("noticed", "is_weak"),
    [
        ({"no effect": True, "a constant": False, "the input returned": True}, False),
        ({"no effect": False, "a constant": True, "no error": True}, True),
        ({"no effect": True, "a constant": False, "the opposite answer": True}, True),
        ({"no effect": True, "a constant": False, "no error": False}, True),
    ],
)
def test_how_much_a_suite_must_notice(noticed, is_weak):
    assert bool(weakness(noticed)) == is_weak


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('call = "f(1); import os"', "no Python expression"),
        ('call = "f()"\nsetup = "x ="', "setup is no Python"),
        ('call = "f()"\nraise = "ValueError"', "raises"),
        ('call = "f()"\nraises = "ValueError"\nreturns = 1', "Keep one"),
        ('setup = "x = 1"', "call"),
    ],
)
def test_a_bad_case_is_named(tmp_path, lines, message):
    write(tmp_path, {"a.toml": f'version = 1\napi = "a.f"\n[[values.cases]]\n{lines}\n'})
    with pytest.raises(TorchgraftError, match=rf"a\.toml.*{message}"):
        read_cases(read_specs(tmp_path)["a.f"])


@pytest.mark.slow
def test_related_apis_share_a_file_in_the_vendors_repository(tmp_path, python):
    notice = "# Copyright (c) The vendor\n"
    write(tmp_path, {"vendor/test/nn/test_old.py": f"{notice}# Owner(s): []\nimport torch\n"})
    apis = ("torch.nn.Module.register_forward_hook", "torch.nn.Module.get_submodule")
    arguments = (
        "api",
        "generate",
        *apis,
        "--together",
        "--repository",
        "vendor",
        "--python",
        python,
    )
    torchgraft(*arguments, cwd=tmp_path)
    (suite,) = (tmp_path / "vendor/test/nn").glob("*_apis.py")
    first = suite.read_text()
    assert first.startswith(notice + "# Generated.")
    ran = outcomes(
        as_json(
            "run",
            "--tree",
            "vendor",
            suite.relative_to(tmp_path / "vendor"),
            "--python",
            python,
            cwd=tmp_path,
        )
    )
    assert ran["test_hook_is_called"] == ran["test_removed_hook"] == "passed"
    assert first.count("\nclass Test") == 2
    suite.unlink()
    torchgraft(*arguments, cwd=tmp_path, env={"TORCHGRAFT_CACHE": str(tmp_path / "cache")})
    assert suite.read_text() == first
