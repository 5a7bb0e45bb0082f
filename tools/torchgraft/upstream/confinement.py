"""Keeps code that nobody has vouched for away from the user's secrets, files and network."""

import fnmatch
import functools
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchgraft.backends.profile import Profile
from torchgraft.errors import TorchgraftError, last_words

MORE_VARIABLES = "TORCHGRAFT_PASS_VARIABLES"
_PLAIN = ("PATH", "HOME", "TMPDIR", "USER", "LOGNAME", "LANG", "LC_*", "TZ", "PYTHONHASHSEED")
# The files and folders that these name can be read too.
_NAMING_FILES = (
    *("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "LD_PRELOAD", "CC", "CXX"),
    *("OMP_NUM_THREADS", "TORCHGRAFT_SIM_*"),
)
_SECRET = re.compile("TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH")
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/sys", "/nix/store")
_SETTINGS = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "os-release"),
    *("passwd", "group", "hosts", "nsswitch.conf"),
)
_ISOLATION = (
    "--unshare-all --hostname localhost --cap-drop ALL --die-with-parent --new-session "
    "--proc /proc --tmpfs /tmp --dir /tmp/home --setenv HOME /tmp/home --setenv TMPDIR /tmp"
)
# An editable install may keep its packages in a finder's table, and not on the path.
_INSTALLED = """
import json, os, sys
finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
editable = [path for finder in finders for path in getattr(finder, "MAPPING", {}).values()]
folders = [sys.prefix, sys.base_prefix, *sys.path, *editable]
print(json.dumps([sys.executable, folders, dict(os.environ)]))
"""


def _with_links(path: Path) -> Iterator[Path]:
    """Yields the path, and each path that it leads to through links."""
    while path.exists():
        yield from (path, path.resolve())
        if not path.is_symlink():
            return
        path = Path(os.path.normpath(path.parent.resolve() / path.readlink()))


def _read_only(paths: Iterable[str | Path]) -> list[str]:
    """Returns bubblewrap's flags that show these paths, but never the home folder or its parents."""
    named = (Path(os.path.normpath(path)) for path in paths if Path(path).is_absolute())
    home, shown = Path.home().resolve(), list[Path]()
    for path in sorted({linked for each in named for linked in _with_links(each)}):
        if not (home.is_relative_to(path.resolve()) or any(map(path.is_relative_to, shown))):
            shown.append(path)
    return [word for path in map(str, shown) for word in ("--ro-bind", path, path)]


@functools.cache
def sandbox_problem() -> str:
    """Returns why this system cannot confine a process, or nothing if it can."""
    if not (bwrap := shutil.which("bwrap")):
        return "bubblewrap (bwrap) is not on PATH"
    command = [bwrap, *_ISOLATION.split(), *_read_only(_SYSTEM), "true"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    return f"bubblewrap does not work here: {last_words(done.stderr)}" if done.returncode else ""


def _as_started(python: Path, given: Mapping[str, str]) -> tuple[str, list[str], dict[str, str]]:
    """Returns the interpreter, its folders and its variables.

    `python` may be a script that sets them up.
    """
    command = [str(python), "-c", _INSTALLED]
    done = subprocess.run(command, env=given, cwd="/", capture_output=True, check=False)
    answers = [line for line in done.stdout.splitlines() if line.startswith(b"[")]
    if done.returncode or not answers:
        cause = last_words(done.stderr.decode(errors="replace"))
        raise TorchgraftError(
            f"{python} does not start with a short list of variables:\n{cause}\n"
            f"Name those that it needs in {MORE_VARIABLES}."
        )
    program, folders, variables = json.loads(answers[-1])
    kept = {n: value for n, value in variables.items() if n in given or not _SECRET.search(n)}
    return program, folders, kept


def _matching(patterns: Sequence[str]) -> dict[str, str]:
    return {n: os.environ[n] for pattern in patterns for n in fnmatch.filter(os.environ, pattern)}


@dataclass(frozen=True)
class Confinement:
    """How a process is confined: few variables, and in a `sandbox` no network and few files."""

    sandbox: bool
    driver_variables: tuple[str, ...] = ()  # patterns; only real hardware has them
    readable: tuple[Path, ...] = ()

    @classmethod
    def where_possible(
        cls, profile: Profile | None = None, *, unconfined: bool = False
    ) -> "Confinement":
        """Uses a sandbox if the system has one, and lets a real device's driver keep its variables."""
        sandbox = not (unconfined or sandbox_problem())
        if not (profile and profile.is_hardware):
            return cls(sandbox)
        names = (profile.device_type, profile.collectives, profile.vendor_import)
        starts = (*names, f"PYTORCH_{names[0]}", (profile.visible_devices or "").partition("_")[0])
        return cls(sandbox, tuple(f"{start.upper()}_*" for start in starts if start))

    def _inherited(self) -> dict[str, str]:
        drivers = {
            n: v for n, v in _matching(self.driver_variables).items() if not _SECRET.search(n)
        }
        named = os.environ.get(MORE_VARIABLES, "").replace(",", " ").split()
        return drivers | _matching([*_NAMING_FILES, *named])

    def _system(self) -> tuple[list[str], list[str]]:
        """Returns the system's paths that are shown, and the flags for its devices."""
        if self.driver_variables:
            return [*_SYSTEM, "/etc", "/opt"], ["--dev-bind", "/dev", "/dev", "--tmpfs", "/dev/shm"]
        return [*_SYSTEM, *(f"/etc/{name}" for name in _SETTINGS)], ["--dev", "/dev"]

    def launch(
        self, python: Path, variables: Mapping[str, str], folder: Path, writable: Sequence[Path]
    ) -> tuple[list[str], dict[str, str]]:
        """Returns the command that starts `python` in `folder`, and its whole environment."""
        plain = _matching(_PLAIN)
        environment = plain | self._inherited() | dict(variables)
        if not self.sandbox:
            return [str(python)], environment
        program, installed, environment = _as_started(python, environment)
        system, devices = self._system()
        values = (value for name, value in environment.items() if name not in plain)
        named = (path for value in values for path in value.split(os.pathsep))
        shown = _read_only([*system, program, *installed, *named, *self.readable])
        own = ["--ro-bind", str(folder), str(folder)]
        own += (word for path in map(str, writable) for word in ("--bind", path, path))
        flags = [*_ISOLATION.split(), *devices, *shown, *own, "--chdir", str(folder)]
        return [shutil.which("bwrap") or "bwrap", *flags, "--", program], environment
