"""Compiles the simulator, once for each build of torch."""

import os
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.upstream.target import Target
from torchgraft.workspace.atomic import replacing_folder
from torchgraft.workspace.cache import cache_folder, cache_key, locked

LIBRARY_NAME = "libtorchgraft_sim.so"
_SOURCES = Path(__file__).parent / "native"
# Nothing but templates: optimising it would triple the build and gain nothing.
_UNOPTIMISED = "autocast.cpp"
# torch finds these wherever the folder is on the path, so nothing has to be installed.
_DISTRIBUTION = {
    "METADATA": "Metadata-Version: 2.1\nName: torchgraft-sim\nVersion: 1\n",
    "entry_points.txt": (
        "[torch.backends]\ntorchgraft_sim = torchgraft_sim:autoload\n\n"
        "[torch_dynamo_backends]\nnpugraphs = torchgraft_sim.compilation:npugraphs\n"
    ),
}


def find_compiler() -> list[str] | None:
    named = shlex.split(os.environ.get("CXX", ""))
    for command in [named] if named else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    return None


def missing_compiler() -> str:
    named = os.environ.get("CXX")
    return f"CXX names {named}, which is not on PATH" if named else "none is on PATH"


def _run(command: list[str], target: Target) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        lines = done.stderr.strip().splitlines()
        cause = "\n".join([line for line in lines if "error" in line][:6] or lines[-6:])
        raise TorchgraftError(
            f"The simulated NPU does not compile with {command[0]} for torch "
            f"{target.torch_version}:\n{cause}\nIt needs C++20. Set CXX to another compiler, "
            "or run on the CPU with --backend cpu."
        )


def _compile(target: Target, folder: Path) -> None:
    compiler = find_compiler()
    if not compiler:
        raise TorchgraftError(
            f"The simulated NPU needs a C++ compiler, and {missing_compiler()}. "
            "Install g++ or clang++, or run on the CPU with --backend cpu."
        )
    headers = target.torch_folder / "include"
    flags = ["-std=c++20", "-fPIC", "-w", "-fvisibility=hidden", "-DNDEBUG"]
    flags.append(f"-D_GLIBCXX_USE_CXX11_ABI={int(target.cxx11_abi)}")
    for path in (headers, headers / "torch/csrc/api/include", target.prefix / "include"):
        flags += ["-isystem", str(path)]
    # One unit, so that torch's headers are read once.
    names = sorted(path.name for path in _SOURCES.glob("*.cpp") if path.name != _UNOPTIMISED)
    unit = folder / "all.cpp"
    unit.write_text("".join(f'#include "{name}"\n' for name in names))
    units = {unit: "-O2", _SOURCES / _UNOPTIMISED: "-O0"}
    objects = [str(folder / f"{source.stem}.o") for source in units]
    commands = [
        [*compiler, *flags, f"-I{_SOURCES}", level, "-c", str(source), "-o", output]
        for (source, level), output in zip(units.items(), objects, strict=True)
    ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda command: _run(command, target), commands))
    libraries = [f"-L{target.torch_folder / 'lib'}", "-lc10", "-ltorch_cpu"]
    _run([*compiler, "-shared", *objects, *libraries, "-o", str(folder / LIBRARY_NAME)], target)
    for leftover in (str(unit), *objects):
        Path(leftover).unlink()


def build_simulator(target: Target) -> Path:
    """The folder that holds the compiled library and its entry points."""
    sources = [path.read_bytes() for path in sorted(_SOURCES.iterdir())]
    key = cache_key(target.build_id, sources, _DISTRIBUTION)
    folder = cache_folder("simulators") / f"{target.torch_version}-{key}"
    with locked(folder):
        if not (folder / LIBRARY_NAME).is_file():
            with replacing_folder(folder) as draft:
                _compile(target, draft)
                (draft / "torchgraft_sim-1.dist-info").mkdir()
                for name, text in _DISTRIBUTION.items():
                    (draft / "torchgraft_sim-1.dist-info" / name).write_text(text)
    return folder
