"""The target interpreters of the tests. As a script, it builds them ahead of the tests."""

from support import ROOT
from torchgraft.run.native import build_recorder
from torchgraft.simulator.build import build_simulator
from torchgraft.upstream.environments import conda_cpu_python, python_with, wheel_python
from torchgraft.upstream.interpreters import release_target
from torchgraft.upstream.target import inspect_target
from torchgraft.workspace.layout import Workspace


def of_release(name):
    return release_target(Workspace.require(ROOT).release(name)).python


def oldest():
    return of_release("2.7.1")


def newest():
    return conda_cpu_python("2.14.1")


def newest_wheel():
    """A wheel keeps its headers and libraries in other places than conda does."""
    return wheel_python("2.13.0")


def with_xla():
    """torch-xla from PyPI, in a virtual environment on top of torch 2.8.0."""
    return python_with(of_release("2.8.0"), "torch-xla==2.8.1")


if __name__ == "__main__":
    with_xla()
    for interpreter in (newest_wheel, oldest, newest):
        target = inspect_target(interpreter())
        build_simulator(target)
        build_recorder(target)
