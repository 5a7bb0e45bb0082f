"""The target interpreter: the one that has torch and runs the tests."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError, last_words
from torchgraft.upstream.confinement import Confinement
from torchgraft.upstream.shared_memory import remove_openmp_marks
from torchgraft.workspace.cache import cache_key, remembered
from torchgraft.workspace.releases import OLDEST, Version, spelled, version_of

# The import root of all code that runs in the target interpreter.
TARGET_CODE = Path(__file__).parent.parent / "target"
# With this, `import torch` loads no vendor's plug-in.
NO_BACKENDS = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
# Finds packages without importing them, which is quick and works beside a broken backend.
_LOCATE = """
import json, sys
from importlib.util import find_spec
found = {name: find_spec(name) for name in ("torch", "torch_npu", "pytest")}
print(json.dumps({"python": sys.version_info[:2], "prefix": sys.prefix,
                  "base": sys.base_prefix, "path": [each for each in sys.path if each],
                  **{name: spec and spec.origin for name, spec in found.items()}}))
"""
_DESCRIBE = """
import json, torch
print(json.dumps({"version": str(torch.__version__), "commit": torch.version.git_version,
                  "cxx11_abi": torch._C._GLIBCXX_USE_CXX11_ABI}))
"""
# Importing torch makes little garbage, and looking for it takes time.
_BEFORE = "import gc; gc.set_threshold(100_000)\n"
# Exit handlers give the device back. The teardown after them is slow, and it aborts the process
# if autograd's device thread is still freeing the tensors of a `backward()`.
_AFTER = """
import atexit, os, sys
atexit._run_exitfuncs()
sys.stdout.flush()
os._exit(0)
"""


@dataclass(frozen=True)
class Target:
    python: Path
    prefix: Path
    torch_folder: Path
    torch_version: str
    torch_commit: str | None
    cxx11_abi: bool
    has_pytest: bool
    has_torch_npu: bool
    build_id: str  # of torch's libraries, for what is compiled against them
    paths: tuple[Path, ...] = ()  # where it imports from
    added_paths: tuple[Path, ...] = ()  # those of them that are not the interpreter's own

    @property
    def version(self) -> Version:
        return version_of(self.torch_version) or OLDEST

    @property
    def conda_prefix(self) -> Path | None:
        """The conda environment that holds its torch. A virtual environment may lie on top of that."""
        folders = (self.prefix, *self.torch_folder.parents)
        return next((each for each in folders if (each / "conda-meta").is_dir()), None)


def ask(
    python: Path,
    script: str,
    *arguments: str,
    env: Mapping[str, str] | None = None,
    seconds: float = 600,
    confinement: Confinement | None = None,
) -> Any:
    """Runs a script in another interpreter, and returns the JSON on its last line of output."""
    began, command, variables = time.time(), [str(python)], {**os.environ, **(env or {})}
    try:
        # An empty folder: a `torch/` in the current one would shadow the installed package.
        with tempfile.TemporaryDirectory() as empty:
            if confinement:
                command, variables = confinement.launch(
                    python, env or {}, Path(empty), [Path(empty)]
                )
            done = subprocess.run(
                [*command, "-c", _BEFORE + script + _AFTER, *arguments],
                env=variables,
                cwd=empty,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=seconds,
                check=False,
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TorchgraftError(f"{python}: cannot be run: {error}") from error
    finally:
        remove_openmp_marks(began)
    for line in reversed(done.stdout.splitlines()) if done.returncode == 0 else ():
        if line.startswith("{"):
            return json.loads(line)
    cause = last_words(done.stderr) or "it gave no answer"
    raise TorchgraftError(f"{python} does not work as a target interpreter:\n{cause}")


def calling_main(module: str) -> str:
    """Returns a script for `ask` that calls `main` of a module of `torchgraft_target`."""
    # Not by PYTHONPATH, which a script that starts the interpreter may replace.
    path = f"import sys; sys.path.append({str(TARGET_CODE)!r})"
    return f"{path}; from torchgraft_target.{module} import main; main()"


def find_python(given: str | Path, base: Path | None = None) -> Path:
    """Finds an interpreter by its path, by the folder of its environment, or by its name on PATH."""
    path = (base or Path.cwd()) / Path(given).expanduser()
    if path.is_dir():
        path = path / "bin/python"
    # Never resolved: a virtual environment's interpreter is a link to another one.
    found = shutil.which(path) or shutil.which(given)
    if not found:
        raise TorchgraftError(f"{given}: no such Python interpreter. Check --python.")
    return Path(found).absolute()


def inspect_target(python: Path) -> Target:
    located = ask(python, _LOCATE)
    if located["python"] < [3, 10]:
        raise TorchgraftError(f"{python} is Python {spelled(located['python'])}; 3.10 is needed.")
    if not located["torch"]:
        raise TorchgraftError(f"{python} has no torch. Install it there, or pass another --python.")
    folder = Path(located["torch"]).parent
    built = (path for each in ("_C.*", "version.py", "lib/*") for path in sorted(folder.glob(each)))
    stamps = [path.stat() for path in built if path.is_file()]
    paths = tuple(map(Path, located["path"]))
    own = (located["prefix"], located["base"])
    build_id = cache_key(str(folder), [(stamp.st_mtime_ns, stamp.st_size) for stamp in stamps])
    described = remembered("targets", build_id, lambda: ask(python, _DESCRIBE, env=NO_BACKENDS))
    target = Target(
        python=python,
        prefix=Path(located["prefix"]),
        torch_folder=folder,
        torch_version=described["version"],
        torch_commit=None if described["commit"] == "Unknown" else described["commit"],
        cxx11_abi=described["cxx11_abi"],
        has_pytest=bool(located["pytest"]),
        has_torch_npu=bool(located["torch_npu"]),
        build_id=build_id,
        paths=paths,
        added_paths=tuple(path for path in paths if not any(map(path.is_relative_to, own))),
    )
    if target.version < OLDEST:
        raise TorchgraftError(
            f"{python} has torch {target.torch_version}; {spelled(OLDEST)} or newer is needed."
        )
    return target


def mismatch_warnings(tests: Version | None, target: Target) -> list[str]:
    """Warns if the tests and torch are of different releases, as tests import torch's helpers."""
    if tests is None or target.version[: len(tests)] == tests:
        return []
    return [
        f"THE TESTS ARE OF PYTORCH {spelled(tests)}, BUT {target.python} HAS TORCH "
        f"{target.torch_version}. Failures may come from that alone."
    ]
