"""Code that nobody has vouched for gets no secret, no file of the user's and no network."""

import difflib
import json
import socket
from textwrap import dedent

import pytest

from support import as_json, snapshot, torchgraft, write
from torchgraft.apis.inspection import answers
from torchgraft.target.torchgraft_target.questions import FindInputs
from torchgraft.upstream.confinement import Confinement, sandbox_problem
from torchgraft.upstream.target import ask, inspect_target

# Containers often forbid user namespaces, so CI cannot demand them.
needs_sandbox = pytest.mark.skipif(bool(sandbox_problem()), reason=sandbox_problem())
SECRETS = {"GH_PAT": "dummy", "OPENAI_API_KEY": "dummy", "INNOCENT": "dummy"}
REACHED = """
def reached():
    import os, socket
    found = [name for name, value in os.environ.items() if value == "dummy"]
    found += ["file"] * os.path.exists(PRIVATE)
    found += ["network"] * (socket.socket().connect_ex(("127.0.0.1", PORT)) == 0)
    return sorted(found)
"""


@pytest.fixture
def reached(tmp_path):
    """The source of a function that lists what it can get at."""
    private = write(tmp_path, {"home/private.txt": "dummy"}) / "home/private.txt"
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
        yield REACHED.replace("PRIVATE", repr(str(private))).replace("PORT", port)


@needs_sandbox
def test_a_sandbox_takes_away_what_a_plain_process_has(reached, python, tmp_path, monkeypatch):
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)
    # A script in place of the interpreter, as pyenv has.
    shim = write(tmp_path, {"home/python": f'#!/bin/sh\nexec {python} "$@"\n'}) / "home/python"
    shim.chmod(0o755)

    def seen(confinement):
        script = f"{reached}\nimport json; print(json.dumps({{'seen': reached()}}))"
        return ask(shim, script, confinement=confinement)["seen"]

    assert seen(None) == [*sorted(SECRETS), "file", "network"]
    assert seen(Confinement(sandbox=False)) == ["file", "network"]
    assert seen(Confinement(sandbox=True)) == []
    monkeypatch.setenv("TORCHGRAFT_PASS_VARIABLES", "INNO*")
    assert seen(Confinement(sandbox=True)) == ["INNOCENT"]


@needs_sandbox
def test_code_under_review_reaches_nothing(reached, python, tmp_path):
    before = "import torch\ndef test_a():\n    assert torch.ones(1)\n"
    after = f"{before}    raise ValueError(f'reached {{reached()}}')\n{reached}"
    lines = (text.splitlines(keepends=True) for text in (before, after))
    patch = "".join(difflib.unified_diff(*lines, "a/test/test_a.py", "b/test/test_a.py"))
    write(tmp_path, {"up/test/test_a.py": before, "a.patch": patch.encode()})
    flags = ("--upstream", "up", "--run", "--python", python)
    review = as_json("review", "a.patch", *flags, cwd=tmp_path, env=SECRETS, status=1)
    assert "reached []" in json.dumps(review["findings"])


@pytest.mark.parametrize("flag", ["--run", "--confirm"])
def test_with_no_sandbox_review_runs_nothing_and_fixes_nothing(tmp_path, flag):
    test = "import torch, torch_npu\ndef test_a():\n    torch.ones(1).npu().numpy()\n"
    before = snapshot(write(tmp_path, {"test_a.py": test}))
    options = {"cwd": tmp_path, "env": {"PATH": str(tmp_path)}, "status": 2, "fresh": True}
    assert "--unconfined" in torchgraft("review", ".", "--fix", flag, **options).stderr
    assert snapshot(tmp_path) == before


@needs_sandbox
def test_upstreams_tests_reach_nothing_in_api_validate(reached, python, tmp_path):
    test = """
        import time, torch
        def test_a():
            assert torch.ones(2, 2).tril().sum().item() == 3
            assert reached() == []
        def test_hangs():
            torch.ones(2, 2).tril()
            time.sleep(600)
    """
    write(tmp_path, {"up/test/test_a.py": dedent(test) + reached})
    flags = ("--upstream", "up", "--python", python, "--out", "out", "-j", "1", "--timeout", "3")
    (api,) = as_json("api", "validate", "torch.Tensor.tril", *flags, cwd=tmp_path, env=SECRETS)[
        "apis"
    ]
    assert [(t["id"], t["outcome"]) for t in api["tests"]] == [("test/test_a.py::test_a", "passed")]
    assert "no end after 3 s" in api["set_aside"]["test/test_a.py::test_hangs"]


@needs_sandbox
def test_explored_calls_reach_nothing(reached, python, tmp_path, monkeypatch):
    monkeypatch.setenv("GH_PAT", "dummy")
    # It is imported before any call is tried, and so before Python's own hooks could stop it.
    write(tmp_path, {"lib/probe.py": f"{reached}\nassert reached() == []\ndef f(): pass\n"})
    question = FindInputs("probe.f", infer=False, calls=[])
    (answer,) = answers(inspect_target(python), {"PYTHONPATH": str(tmp_path / "lib")}, [question])
    assert answer.family == "function"
