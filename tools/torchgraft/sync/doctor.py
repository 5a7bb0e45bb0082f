"""`doctor`: what this machine and this workspace lack, and how to get it. It fetches nothing."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

from torchgraft import flags
from torchgraft.adapt.catalogue import all_rules
from torchgraft.adapt.settings.adapters import own_rule_files, read_adapters
from torchgraft.apis.specs import read_specs
from torchgraft.apis.values import read_values
from torchgraft.backends.profile import Profile
from torchgraft.errors import TorchgraftError, explained
from torchgraft.run.expectation_files import read_lists
from torchgraft.run.preparing import choose_profile, expectation_files
from torchgraft.simulator.build import compiles_cxx20, find_compiler, missing_compiler
from torchgraft.simulator.launch import backend_variables, load_simulator
from torchgraft.sync.backend_checkup import check_backend
from torchgraft.sync.diagnosis import Diagnosis, Health
from torchgraft.upstream.interpreters import present_python, tests_version
from torchgraft.upstream.lock import read_lock
from torchgraft.upstream.target import Target, ask, find_python, inspect_target, mismatch_warnings
from torchgraft.workspace.cache import cache_folder
from torchgraft.workspace.context import Context
from torchgraft.workspace.layout import Release
from torchgraft.workspace.upstream_layout import test_folders

_ROOM_GB = 4
# By import name, with the name to install.
_NEEDED = {"pytest": "pytest", "numpy": "numpy", "expecttest": "expecttest"}
_WANTED = {"scipy": "scipy", "hypothesis": "hypothesis", "psutil": "psutil", "yaml": "pyyaml"}
_LACKING = """
import json, sys
from importlib.util import find_spec
print(json.dumps({"lacking": [name for name in sys.argv[1:] if not find_spec(name)]}))
"""


@dataclass(frozen=True, kw_only=True)
class DoctorOptions:
    release: flags.Release = None
    python: flags.Python = None
    backend: flags.Backend = None


@dataclass(frozen=True)
class Checkup:
    checks: list[Diagnosis]

    @property
    def ok(self) -> bool:
        return all(each.status != Health.MISSING for each in self.checks)

    def as_json(self) -> dict[str, Any]:
        return {"ok": self.ok, "checks": [vars(each) for each in self.checks]}


def _git() -> Diagnosis:
    if git := shutil.which("git"):
        return Diagnosis("git", Health.OK, git)
    return Diagnosis("git", Health.MISSING, "not on PATH", "Install it, as with: apt install git")


def _compiler(is_needed: bool) -> Diagnosis:
    compiler, detail = find_compiler(), f"{missing_compiler()}, and the simulator needs one"
    if compiler:
        if compiles_cxx20(compiler):
            return Diagnosis("C++ compiler", Health.OK, " ".join(compiler))
        detail = f"{compiler[0]} does not compile C++20, which the simulator needs"
    fix = (
        "Install g++ 10 or newer, as with `apt install g++`, or set CXX. --backend cpu needs none."
    )
    return Diagnosis("C++ compiler", Health.MISSING if is_needed else Health.NOTE, detail, fix)


def _cache() -> Iterator[Diagnosis]:
    fix = "Set TORCHGRAFT_CACHE to another folder."
    try:
        folder = cache_folder("locks").parent
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        yield Diagnosis("cache", Health.MISSING, explained(error), fix)
        return
    free = shutil.disk_usage(folder).free / 2**30
    if free < _ROOM_GB:
        detail = f"{folder} has {free:.1f} GB free, and an interpreter takes up to {_ROOM_GB}"
        yield Diagnosis("cache", Health.NOTE, detail, fix)
    else:
        yield Diagnosis("cache", Health.OK, str(folder))


def _files(release: Release) -> Iterator[Diagnosis]:
    workspace = release.workspace

    def adapters() -> None:
        rules = [rule.name for rule in all_rules(own_rule_files(workspace.adapters))]
        read_adapters(workspace.adapters, release.name, rules)

    readers: list[Callable[[], object]] = [
        adapters,
        lambda: [read_values(s) for s in read_specs(workspace.api_specs).values() if s.compares],
        lambda: read_lock(release.lock),
        *(partial(read_lists, [file]) for file in expectation_files(release)),
    ]
    problems = []
    for read in readers:
        try:
            read()
        except (TorchgraftError, OSError) as error:
            problems.append(Diagnosis("workspace", Health.MISSING, explained(error)))
    yield from problems or [
        Diagnosis("workspace", Health.OK, f"the files in {workspace.root} can be read")
    ]


def _tests(release: Release) -> Diagnosis:
    name = f"tests of {release.name}"
    if test_folders(release.upstream):
        return Diagnosis(name, Health.OK, str(release.upstream))
    return Diagnosis(name, Health.NOTE, "not fetched", f"torchgraft fetch {release.name}")


def _packages(target: Target) -> Iterator[Diagnosis]:
    lacking = ask(target.python, _LACKING, *_NEEDED, *_WANTED)["lacking"]
    for group, status, who in ((_NEEDED, Health.MISSING, "all"), (_WANTED, Health.NOTE, "some")):
        if names := [package for name, package in group.items() if name in lacking]:
            detail = f"{who} of upstream's tests need {', '.join(names)}"
            yield Diagnosis(
                "packages", status, detail, f"{target.python} -m pip install {' '.join(names)}"
            )


def _simulator(found: Callable[..., Diagnosis], target: Target, profile: Profile) -> Diagnosis:
    if target.has_torch_npu:
        detail = f"{target.python} has a real torch_npu, which the simulator never replaces"
        return found(Health.MISSING, detail, "Use --backend npu, or a --python without it.")
    try:
        count = load_simulator(target, backend_variables(target, profile))
    except TorchgraftError as error:
        return found(Health.MISSING, str(error))
    return found(Health.OK, f"the simulator builds and loads; simulated devices: {count}")


def _device(target: Target, profile: Profile) -> list[Diagnosis]:
    if profile.is_hardware:
        return check_backend(target, profile)
    found, vendor = partial(Diagnosis, f"backend {profile.name}"), profile.vendor_import
    if profile.simulated:
        return [_simulator(found, target, profile)]
    if vendor and ask(target.python, _LACKING, vendor)["lacking"]:
        return [found(Health.MISSING, f"{target.python} has no {vendor}", "Install it there.")]
    return [found(Health.OK, "it needs no hardware")]


def _interpreter(
    release: Release | None, python: str | None, profile: Profile
) -> Iterator[Diagnosis]:
    found = partial(Diagnosis, "interpreter")
    path = find_python(python) if python else present_python(release) if release else None
    if not path and profile.is_hardware:
        detail = f"none is named, and one that torchgraft builds has no {profile.device_type}"
        yield found(Health.MISSING, detail, "Pass --python, or set `python` for the release.")
    elif not path and release:
        yield found(
            Health.NOTE, "not built, which takes the network", f"torchgraft fetch {release.name}"
        )
    elif not path:
        yield found(Health.NOTE, "none is named", "Pass --python to check one.")
    else:
        target = inspect_target(path)
        yield found(Health.OK, f"{path} has torch {target.torch_version}")
        for warning in mismatch_warnings(tests_version(release) if release else None, target):
            yield found(Health.NOTE, warning, "Pass --python with the tests' own torch.")
        yield from _packages(target)
        yield from _device(target, profile)


def _diagnose(options: DoctorOptions, context: Context) -> list[Diagnosis]:
    found = [_git(), *_cache()]
    try:
        workspace = context.workspace
        chosen = workspace.release(options.release) if workspace else None
    except TorchgraftError as error:
        return [*found, Diagnosis("workspace", Health.MISSING, str(error))]
    profile = choose_profile(workspace, options.backend)
    found.append(_compiler(profile.simulated))
    if chosen:
        found += [*_files(chosen), _tests(chosen)]
    else:
        found.append(Diagnosis("workspace", Health.NOTE, "none is here", "torchgraft init"))
    try:
        found += _interpreter(chosen, options.python, profile)
    except (TorchgraftError, OSError) as error:
        found.append(Diagnosis("interpreter", Health.MISSING, explained(error)))
    if not find_spec("ray"):
        fix = 'In a clone of torchgraft: pip install ".[ray]"'
        found.append(Diagnosis("Ray", Health.NOTE, "only `run --executor ray` needs it", fix))
    return found


def doctor(options: DoctorOptions, context: Context) -> Checkup:
    with context.listener.working("checking"):
        return Checkup(_diagnose(options, context))
