from dataclasses import replace

import pytest

from support import write
from torchgraft import Project
from torchgraft.errors import TorchgraftError
from torchgraft.simulator import launch
from torchgraft.simulator.build import build_simulator
from torchgraft.upstream import environments
from torchgraft.upstream.interpreters import present_python
from torchgraft.upstream.target import inspect_target
from torchgraft.workspace.layout import Workspace

FAILING_COMPILER = """
    #!/bin/sh
    case "$*" in *-fsyntax-only*) exit 0 ;; esac
    cat >&2 <<END
    In file included from /usr/include/error.h:3,
        9 |   throw std::runtime_error("error: quoted");
    a.h:7:1: error: the cause
    a.h:8:1: error: what follows from it
    END
    exit 1
"""


@pytest.fixture
def empty_cache(python, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHGRAFT_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def backend_check(python):
    (found,) = (
        each for each in Project().doctor(python=python).checks if each.name == "backend sim"
    )
    return found


def test_doctor_shows_the_first_real_error_of_a_build(python, tmp_path, monkeypatch, empty_cache):
    write(tmp_path, {"cxx": FAILING_COMPILER})
    monkeypatch.setenv("CXX", f"sh {tmp_path / 'cxx'}")
    found = backend_check(python)
    assert found.status == "missing"
    assert found.detail.splitlines()[1:-1] == ["a.h:7:1: error: the cause"]
    assert "C++20" not in found.detail


def test_doctor_shows_why_a_library_does_not_load(python, tmp_path, monkeypatch):
    built = build_simulator(inspect_target(python))
    (info,) = built.glob("*.dist-info")
    (tmp_path / info.name).symlink_to(info)
    write(tmp_path, {"libtorchgraft_sim.so": "not a library"})
    monkeypatch.setattr(launch, "build_simulator", lambda target, for_xpu: tmp_path)
    monkeypatch.chdir(tmp_path)
    found = backend_check(python)
    assert found.status == "missing"
    assert f"OSError: {tmp_path / 'libtorchgraft_sim.so'}" in found.detail


def test_headers_are_found_beside_the_real_libraries(python, tmp_path, request):
    """As in a virtual environment on top of conda's. A stub shows which header was reached."""
    target = inspect_target(python)
    request.getfixturevalue("empty_cache")
    stub = "#error found beside the libraries\n#include <the end>\n"
    api = "conda/include/torch/csrc/api/include"
    write(tmp_path, {"conda/lib/libc10.so": "", "torch/lib/.keep": ""})
    write(tmp_path, {f"{api}/c10/util/SmallVector.h": stub})  # the first that the build reads
    (tmp_path / "torch/lib/libc10.so").symlink_to(tmp_path / "conda/lib/libc10.so")
    with pytest.raises(TorchgraftError, match="found beside the libraries"):
        build_simulator(replace(target, torch_folder=tmp_path / "torch", prefix=tmp_path / "venv"))


def test_inductor_is_told_of_the_conda_environment_under_a_virtual_one(python, tmp_path):
    (tmp_path / "conda/conda-meta").mkdir(parents=True)
    torch = tmp_path / "conda/lib/python3.11/site-packages/torch"
    target = replace(inspect_target(python), torch_folder=torch, prefix=tmp_path / "venv")
    assert target.conda_prefix == tmp_path / "conda"


def test_a_release_from_a_folder_can_take_its_torch_from_conda(tmp_path, monkeypatch):
    config = '[releases."2.14.1"]\nsource = "tests"\npython = "conda-forge"\n'
    release = Workspace.require(write(tmp_path, {"torchgraft.toml": config})).release("2.14.1")
    monkeypatch.setattr(environments, "conda_python", lambda *build, may_build: build)
    version, build = present_python(release)
    assert (version, build[:4]) == ("2.14.1", "cpu_")
