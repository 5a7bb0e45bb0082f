"""Compiles the native parts of the worker, once for each build of torch."""

import functools
from pathlib import Path

from torchgraft.simulator.build import BuildError, Toolchain
from torchgraft.upstream.target import TARGET_CODE, Target
from torchgraft.workspace.atomic import replacing_folder
from torchgraft.workspace.cache import cache_folder, cache_key
from torchgraft.workspace.locking import locked

_SOURCES = TARGET_CODE / "torchgraft_target/native"


def _build(target: Target, name: str, subject: str, optimisation: str) -> Path:
    source = _SOURCES / f"{name}.cpp"
    key = cache_key(target.build_id, source.read_bytes())
    folder = cache_folder(f"{name}s") / f"{target.torch_version}-{key}"
    library = folder / f"libtorchgraft_{name}.so"
    with locked(folder):
        if not library.is_file():
            toolchain = Toolchain.find(target, subject)
            with replacing_folder(folder) as draft:
                compiled = draft / f"{name}.o"
                toolchain.compile(source, compiled, optimisation)
                toolchain.link([compiled], draft / library.name)
                compiled.unlink()
    return library


def build_recorder(target: Target) -> Path:
    """Returns the library that notes each test's ops. Raises `BuildError` if it cannot be built."""
    return _build(target, "recorder", "The recorder of ops", "-O2")


@functools.cache
def recorder_or_problem(target: Target) -> tuple[Path | None, str]:
    """Builds the recorder, or says why not, once in each process. A run goes on without it."""
    try:
        return build_recorder(target), ""
    except (BuildError, OSError) as error:
        return None, " ".join(str(error).splitlines())


def build_interceptor(target: Target) -> Path:
    """Returns the library through which ops are compared with the CPU, or sent to it."""
    return _build(target, "interceptor", "The comparison of ops with the CPU", "-O1")
