"""Builds target interpreters in the cache."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.upstream.conda_source import cpu_build, install_build
from torchgraft.workspace.cache import cache_folder, cache_key
from torchgraft.workspace.locking import locked
from torchgraft.workspace.machine import cores

# What upstream's test files import besides torch.
_TEST_PACKAGES = ("pytest", "numpy", "scipy", "psutil", "pyyaml")
# With a later Hypothesis, upstream cannot turn its deadline off, and the quantization tests fail on import.
_PIP_ONLY_PACKAGES = ("expecttest", "parameterized", "hypothesis<6.131")
_CPU_WHEELS = "https://download.pytorch.org/whl/cpu"


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        tail = "\n".join((done.stderr or done.stdout).strip().splitlines()[-4:])
        raise TorchgraftError(
            f"The target interpreter cannot be built. `{' '.join(map(str, command[1:]))}` said:\n"
            f"{tail}\nTo use an interpreter that has torch already, pass --python."
        )


def _pip_install(prefix: Path, *arguments: str) -> None:
    _run(prefix / "bin/python", "-I", "-m", "pip", "install", "--quiet", "--no-compile", *arguments)


class NotBuilt(Exception):
    """The cache lacks an interpreter, and it was not to be built."""


def _cached(name: str, build: Callable[[Path], None] | None) -> Path:
    # Built in place, as an environment cannot be moved; the marker says that it is whole.
    prefix = cache_folder("envs") / f"{name}-{cache_key(_TEST_PACKAGES, _PIP_ONLY_PACKAGES)[:6]}"
    marker, python = prefix / ".complete", prefix / "bin/python"
    if not (build or marker.exists()):
        raise NotBuilt
    with locked(prefix):
        if build and not (marker.exists() and python.exists()):
            shutil.rmtree(prefix, ignore_errors=True)
            build(prefix)
            marker.touch()
    if build:
        _compile_once(python)
    return python


def _compile_once(python: Path) -> None:
    """Compiles an environment's packages to bytecode, without which imports take twice as long."""
    prefix = python.parent.parent
    with locked(prefix), contextlib.suppress(OSError):  # a read-only cache only stays slow
        if not (marker := prefix / ".compiled").exists() and os.access(prefix, os.W_OK):
            options = ("-qq", "-j", str(cores()), "-x", "/(tests?|pip|idlelib|setuptools)/")
            folders = {folder.resolve() for folder in prefix.glob("lib/python3*")}
            # Some files are templates, or for another Python, so the status says nothing.
            subprocess.run(
                [python, "-I", "-m", "compileall", *options, *folders],
                capture_output=True,
                check=False,
            )
            marker.touch()


def conda_python(version: str, build: str, *, may_build: bool = True) -> Path:
    def create(prefix: Path) -> None:
        install_build(version, build, prefix, ("pip", *_TEST_PACKAGES))
        _pip_install(prefix, *_PIP_ONLY_PACKAGES)

    return _cached(f"conda-{version}-{cache_key(build)[:6]}", create if may_build else None)


def conda_cpu_python(version: str, *, may_build: bool = True) -> Path:
    """Returns an interpreter with conda-forge's CPU build of torch, which need not carry tests."""
    return conda_python(version, cpu_build(version), may_build=may_build)


def python_with(base: Path, package: str) -> Path:
    """Returns a virtual environment that adds a package to those of `base`, which is none itself."""

    def create(prefix: Path) -> None:
        _run(base, "-m", "venv", "--system-site-packages", prefix)
        _pip_install(prefix, package)

    return _cached(f"with-{cache_key(str(base), package)}", create)


def wheel_python(version: str, *, may_build: bool = True) -> Path:
    """Returns a virtual environment with that version's CPU wheel."""

    def create(prefix: Path) -> None:
        _run(sys.executable, "-m", "venv", prefix)
        # On Linux the plain name is a CUDA build of several gigabytes.
        wheel = f"torch=={version}+cpu" if sys.platform == "linux" else f"torch=={version}"
        try:
            _pip_install(prefix, wheel)  # the user's own index or wheel folder may have it
        except TorchgraftError:
            _pip_install(prefix, wheel, "--index-url", _CPU_WHEELS)
        _pip_install(prefix, *_TEST_PACKAGES, *_PIP_ONLY_PACKAGES)

    return _cached(f"wheel-{version}-py{sys.version_info.minor}", create if may_build else None)
