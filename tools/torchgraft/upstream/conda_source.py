"""Upstream's tests, and the matching torch, from a conda-forge build. No conda is needed."""

import asyncio
import platform
import sys
from collections.abc import Sequence
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.workspace.cache import cache_folder

CONDA_FORGE = "conda-forge"
# Only some builds carry `test/`, and none from 2.9 on. These are for Linux on x86-64.
BUILDS_WITH_TESTS = {
    "2.7.1": "cpu_mkl_py311_h7bde0a3_103",
    "2.8.0": "cpu_generic_py311_h63106fc_0",
}
# The builds that torchgraft is checked with.
_CHECKED_BUILDS = {**BUILDS_WITH_TESTS, "2.14.1": "cpu_mkl_py313_h7b4a8e5_100"}


def _is_linux_x86_64() -> bool:
    return (sys.platform, platform.machine()) == ("linux", "x86_64")


def cpu_build(version: str) -> str:
    """Returns a build for the CPU, or a pattern that leaves the choice to the solver."""
    return _CHECKED_BUILDS.get(version, "cpu_*") if _is_linux_x86_64() else "cpu_*"


def build_with_tests(release: str) -> str:
    if release not in BUILDS_WITH_TESTS or not _is_linux_x86_64():
        raise TorchgraftError(
            f"No conda-forge build of PyTorch {release} for this machine is known to carry the "
            f"tests (known on Linux x86-64: {', '.join(BUILDS_WITH_TESTS)}). Fetch from git, or "
            "set `build` for the release in torchgraft.toml."
        )
    return BUILDS_WITH_TESTS[release]


def install_build(version: str, build: str, prefix: Path, also: Sequence[str] = ()) -> None:
    """Installs a build of PyTorch, with all that it needs, into `prefix`."""
    import rattler  # slow to import, and only this source needs it

    async def solve_and_install() -> None:
        records = await rattler.solve(
            [CONDA_FORGE],
            [f"pytorch =={version} {build}", *also],
            gateway=rattler.Gateway(cache_dir=cache_folder("conda") / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=_packages(), show_progress=False)

    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # rattler's errors have no common base
        raise TorchgraftError(
            f"conda-forge: pytorch {version} {build} cannot be installed: {error}"
        ) from error


def _packages() -> Path:
    return cache_folder("conda") / "packages"


def package_folder(version: str, build: str) -> Path:
    return _packages() / f"pytorch-{version}-{build}"


def folder_with_tests(version: str, build: str, scratch: Path) -> Path:
    """Returns the folder of the unpacked package that holds `test/`."""
    package = package_folder(version, build)
    if not package.is_dir():
        install_build(version, build, scratch)
    if not (package / "info/test/test").is_dir():
        raise TorchgraftError(f"conda-forge: pytorch {version} {build} carries no tests.")
    return package / "info/test"
