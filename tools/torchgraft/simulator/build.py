"""Compiles the simulator, once for each build of torch."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.upstream.target import Target
from torchgraft.workspace.atomic import replacing_folder
from torchgraft.workspace.cache import cache_folder, cache_key
from torchgraft.workspace.locking import locked

LIBRARY_NAME = "libtorchgraft_sim.so"
_SOURCES = Path(__file__).parent / "native"
# Nothing but templates: optimising it would triple the build and gain nothing.
_UNOPTIMISED = "autocast.cpp"
# A plug-in may take any name but one of torch's own. XPU has its own keys and hooks, and torch
# names them as it does a plug-in's, so the same sources serve. They are replaced in this order.
_XPU_SPELLING = {
    "at::PrivateUse1HooksInterface": "at::SimulatedXPUHooks",
    "PrivateUse1": "XPU",
    "current_device": "current_index",  # a method of the hooks would hide that variable
    "NPU": "XPU",
    "ASCEND_RT_VISIBLE_DEVICES": "ZE_AFFINITY_MASK",
}
_XPU_HEADER = Path(__file__).with_name("xpu.h")
# Of the compiler or the linker. A path or a quoted line of source may hold the bare word.
_ERROR = re.compile(r"^\S.*(\berror: |undefined reference|cannot find -l)|^error: ")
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


def compiles_cxx20(compiler: list[str]) -> bool:
    command = [*compiler, "-std=c++20", "-fsyntax-only", "-x", "c++", "-"]
    source = b"#include <concepts>\nstatic_assert(std::integral<int>);\n"
    return not subprocess.run(command, input=source, capture_output=True, check=False).returncode


def first_error(output: str) -> str:
    """Returns the compiler's first error, from which the others mostly follow."""
    lines = output.strip().splitlines()
    return next((line for line in lines if _ERROR.search(line)), "\n".join(lines[-6:]))


class BuildError(TorchgraftError):
    """Native code could not be compiled for a target."""


@dataclass(frozen=True)
class Toolchain:
    """Compiles code against a target's torch."""

    compiler: list[str]
    target: Target
    subject: str  # what is built, as the start of a sentence
    way_out: str = ""  # the end of every piece of advice

    @classmethod
    def find(cls, target: Target, subject: str, way_out: str = "") -> "Toolchain":
        if not (compiler := find_compiler()):
            raise BuildError(
                f"{subject} needs a C++ compiler, and {missing_compiler()}. "
                f"Install g++ or clang++{way_out}."
            )
        return cls(compiler, target, subject, way_out)

    def compile(self, source: Path, output: Path, *options: str) -> None:
        # As torch is built: some of its classes have other members without NDEBUG.
        flags = ["-std=c++20", "-fPIC", "-w", "-fvisibility=hidden", "-DNDEBUG"]
        flags.append(f"-D_GLIBCXX_USE_CXX11_ABI={int(self.target.cxx11_abi)}")
        for path in _header_folders(self.target):
            flags += ["-isystem", str(path)]
        self._run([*flags, *options, "-c", str(source), "-o", str(output)])

    def link(self, objects: Iterable[Path], output: Path) -> None:
        libraries = [f"-L{self.target.torch_folder / 'lib'}", "-lc10", "-ltorch_cpu"]
        self._run(["-shared", *map(str, objects), *libraries, "-o", str(output)])

    def _run(self, arguments: list[str]) -> None:
        done = subprocess.run(
            [*self.compiler, *arguments],
            env=os.environ | {"LC_ALL": "C"},  # a translated error would not be found
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if not done.returncode:
            return
        if not compiles_cxx20(self.compiler):
            advice = "It needs C++20. Set CXX to another compiler"
        elif not any((folder / "ATen").is_dir() for folder in _header_folders(self.target)):
            advice = "This torch comes without its C++ headers. Pass another --python"
        else:
            advice = "Try another compiler in CXX or another --python"
        cause = first_error(done.stderr) or f"it ended with status {done.returncode}"
        raise BuildError(
            f"{self.subject} does not compile with {self.compiler[0]} for torch "
            f"{self.target.torch_version}:\n{cause}\n{advice}{self.way_out}."
        )


def _header_folders(target: Target) -> list[Path]:
    # A wheel has its headers inside the package. conda has them beside the real libraries.
    libraries = sorted((target.torch_folder / "lib").glob("libc10.*"))
    roots = [target.torch_folder, *(path.resolve().parent.parent for path in libraries)]
    folders = [root / "include" for root in dict.fromkeys([*roots, target.prefix])]
    return [path for folder in folders for path in (folder, folder / "torch/csrc/api/include")]


def _respelt_for_xpu(source: str) -> str:
    for plugin, xpu in _XPU_SPELLING.items():
        source = source.replace(plugin, xpu)
    return source


def _units(folder: Path, for_xpu: bool) -> dict[Path, str]:
    """Writes the sources to compile into `folder`. Returns each unit with its optimisation."""
    # One unit, so that torch's headers are read once.
    names = sorted(path.name for path in _SOURCES.glob("*.cpp") if path.name != _UNOPTIMISED)
    unit = folder / "all.cpp"
    includes = "".join(f'#include "{name}"\n' for name in names)
    if not for_xpu:
        unit.write_text(includes)
        return {unit: "-O2", _SOURCES / _UNOPTIMISED: "-O0"}
    for path in _SOURCES.iterdir():
        (folder / path.name).write_text(_respelt_for_xpu(path.read_text()))
    unit.write_text(_XPU_HEADER.read_text() + includes)
    return {unit: "-O0"}  # it runs only a few tests. torch has XPU's autocast already


def _compile(target: Target, folder: Path, for_xpu: bool) -> None:
    subject = f"The simulated {'XPU' if for_xpu else 'NPU'}"
    toolchain = Toolchain.find(target, subject, ", or run on the CPU with --backend cpu")
    units = _units(folder, for_xpu)
    objects = {source: folder / f"{source.stem}.o" for source in units}

    def compile_unit(source: Path) -> None:
        toolchain.compile(source, objects[source], f"-I{_SOURCES}", units[source])

    with ThreadPoolExecutor() as pool:
        list(pool.map(compile_unit, units))
    toolchain.link(objects.values(), folder / LIBRARY_NAME)
    for leftover in set(folder.iterdir()) - {folder / LIBRARY_NAME}:
        leftover.unlink()


def build_simulator(target: Target, *, for_xpu: bool = False) -> Path:
    """Returns the folder that holds the compiled library and its entry points."""
    sources = [path.read_bytes() for path in sorted(_SOURCES.iterdir())]
    if for_xpu:
        sources += [_XPU_HEADER.read_bytes(), repr(_XPU_SPELLING).encode()]
    key = cache_key(target.build_id, sources, _DISTRIBUTION)
    folder = cache_folder("simulators") / f"{target.torch_version}-{key}"
    with locked(folder):
        if not (folder / LIBRARY_NAME).is_file():
            with replacing_folder(folder) as draft:
                _compile(target, draft, for_xpu)
                (draft / "torchgraft_sim-1.dist-info").mkdir()
                for name, text in _DISTRIBUTION.items():
                    (draft / "torchgraft_sim-1.dist-info" / name).write_text(text)
    return folder
